"""The action that runs a model on prepared samples, whatever its format."""

from collections.abc import Mapping
from typing import Any

from toolchains.action import Action, Input, Product, Program, Worker
from toolchains.driver import Infer, Job
from toolchains.envs.pins import Environment


def inference(tool: Environment | Program, worker: Worker, model: Mapping[str, Input], **options: Any) -> Infer:
    """The worker reads the files of `model` and `samples.bin`, and writes `outputs.bin`."""

    def infer(job: Job, name: str, samples: Product) -> Product:
        # Private, since what a model makes of a picture may be much like the picture.
        outputs = ("outputs.bin",)
        action = Action(name, tool, worker, {**model, "samples.bin": samples}, outputs, options, private=outputs)
        return job.run(action).outputs["outputs.bin"]

    return infer
