"""Runs `model.kmodel` on every sample in nncase's simulator. That uses one core, so each core gets a share of them."""

import importlib
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path

import numpy as np

from toolchains import parallel, progress
from toolchains.errors import ToolFailure
from toolchains.samples import stream

from . import children
from .pixels import Scaling, as_given

_BYTES_EACH = 70_000_000


def infer(scalings: Sequence[Scaling]) -> None:
    Path("scalings.json").write_text(json.dumps(scalings))
    count = stream.count("samples.bin", parallel.threads_for(_BYTES_EACH))
    folders = [Path(f"share-{index}") for index in range(count)]  # It writes files of fixed names where it runs.
    with ExitStack() as stack:
        running = []
        for index, folder in enumerate(folders):
            folder.mkdir()
            log = stack.enter_context((folder / "log").open("wb"))
            reports_to = [str(progress.file)] if progress.file and not index else []  # One share speaks for all.
            running.append(children.start(__name__, str(index), str(count), *reports_to, log=log, folder=folder))
            stack.callback(running[-1].kill)
        for child, folder in zip(running, folders, strict=True):
            require_success(child.wait(), (folder / "log").read_text(errors="replace"))
    rounds = zip_longest(*(stream.read(f"{folder}/outputs.bin") for folder in folders))
    results = (each for one_round in rounds for each in one_round if each is not None)
    stream.write("outputs.bin", results, stream.tensors_of(f"{folders[0]}/outputs.bin"))


def require_success(status: int, printed: str) -> None:
    print(printed[-3000:], end="")
    if status:
        raise ToolFailure(
            "nncase's simulator could not run the compiled model.\n"
            "Fix: if it ended with a bus error, give /dev/shm more room, as docker's --shm-size=1g does. "
            "Otherwise replace the operator that it names, or cut it off with outputs in [export]"
        )


def _run_share(share: int, shares: int) -> None:
    native = importlib.import_module("_nncase")  # The package around it would start .NET, which only compiling needs.
    scalings, content = json.loads(Path("../scalings.json").read_text()), Path("../model.kmodel").read_bytes()
    simulator = native.Simulator()
    simulator.load_model(content)
    outputs = range(simulator.outputs_size)

    def results() -> Iterator[list[stream.Array]]:
        for sample in stream.read("../samples.bin", share, shares):
            given = [
                np.ascontiguousarray(values, simulator.get_input_desc(index).dtype)
                for index, values in enumerate(map(as_given, sample, scalings))
            ]
            for index, values in enumerate(given):
                tensor = native.RuntimeTensor.from_numpy(values.reshape(simulator.get_input_shape(index)))
                simulator.set_input_tensor(index, tensor)
            simulator.run()
            yield [simulator.get_output_tensor(index).to_numpy() for index in outputs]

    stream.write("outputs.bin", results(), [{"name": str(index)} for index in outputs])


if __name__ == "__main__":
    progress.file = Path(sys.argv[3]) if sys.argv[3:] else None
    _run_share(int(sys.argv[1]), int(sys.argv[2]))
