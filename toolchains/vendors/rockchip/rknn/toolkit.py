"""Makes every call to rknn-toolkit2. It is a program of its own, since the toolkit may crash, and logs from C.

It reads `settings.json`, `model.onnx` and perhaps `calibration.bin`, and writes `result.rknn`.
Given `samples.bin`, it also writes the simulator's `outputs.bin`.
"""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolchains.samples import stream
from toolchains.samples.stream import Array
from toolchains.vendors.rockchip.rknn.adapt import adapted

Tensors = Sequence[Mapping[str, Any]]
_ALGORITHMS = {"minmax": "normal", "histogram": "kl_divergence", "mmse": "mmse"}
_OUTWARD = ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")


def stay_inside(event: str, arguments: tuple[Any, ...]) -> None:
    """This audit hook keeps the toolkit from installing or downloading anything."""
    if event in _OUTWARD:
        # This is an OSError, since `platform.architecture` tries to run `file`, and copes with that.
        raise PermissionError(f"modelmake lets rknn-toolkit2 start no program and use no network ({event})")


def _call(rknn: Any, method: str, **arguments: Any) -> Any:
    result = getattr(rknn, method)(**arguments)
    if isinstance(result, int) and result != 0:
        sys.exit(f"E {method}: it returned {result}")
    return result


def _for_toolkit(values: Array, tensor: Mapping[str, Any]) -> Array:
    """Samples are ready for the source, and the toolkit applies an image's mean and std itself."""
    if "layout" not in tensor:
        return values
    if tensor["layout"] == "nhwc":
        values = values.transpose(0, 3, 1, 2)
    mean, std = (np.reshape(tensor[key], (-1, 1, 1)) for key in ("mean", "std"))
    return np.ascontiguousarray(values * std + mean, np.float32)


def _samples(path: str, inputs: Tensors) -> Iterator[list[Array]]:
    for sample in stream.read(path):
        yield [_for_toolkit(values, tensor) for values, tensor in zip(sample, inputs, strict=True)]


def _dataset(inputs: Tensors) -> str:
    with open("dataset.txt", "w") as listing:
        for index, sample in enumerate(_samples("calibration.bin", inputs)):
            names = [f"sample-{index}-{place}.npy" for place in range(len(sample))]
            for name, values in zip(names, sample, strict=True):
                np.save(name, values)
            print(*names, file=listing)
    return listing.name


def _config(settings: Mapping[str, Any]) -> dict[str, object]:
    config = {key: settings[key] for key in ("optimization_level", "remove_reshape")}
    config["target_platform"] = settings["chip"]
    if any("layout" in each for each in settings["inputs"]):
        config |= {f"{key}_values": [each.get(key) for each in settings["inputs"]] for key in ("mean", "std")}
    if "calibration_method" in settings:
        config["quantized_algorithm"] = _ALGORITHMS[settings["calibration_method"]]
        config["quantized_method"] = "channel" if settings["per_channel"] else "layer"
    if settings["disable_rules"]:
        config["disable_rules"] = settings["disable_rules"]
    return config


def _simulated(rknn: Any, inputs: Tensors, outputs: Tensors) -> Iterator[list[Array]]:
    _call(rknn, "init_runtime")
    for sample in _samples("samples.bin", inputs):
        results = _call(rknn, "inference", inputs=sample, data_format=["nchw"] * len(sample))
        if results is None:
            sys.exit("E inference: it returned nothing")
        yield [np.reshape(values, tensor["shape"]) for values, tensor in zip(results, outputs, strict=True)]


def main() -> None:
    sys.addaudithook(stay_inside)
    from rknn.api import RKNN  # type: ignore[import-not-found]

    settings = json.loads(Path("settings.json").read_text())
    inputs, outputs, calibrating = settings["inputs"], settings["outputs"], Path("calibration.bin").exists()
    rknn = RKNN(verbose=True)  # only then does it print the table of layers
    _call(rknn, "config", **_config(settings))
    _call(rknn, "load_onnx", model=adapted("model.onnx", inputs))
    _call(rknn, "build", do_quantization=calibrating, dataset=_dataset(inputs) if calibrating else None)
    _call(rknn, "export_rknn", export_path="result.rknn")
    if Path("samples.bin").exists():
        stream.write("outputs.bin", _simulated(rknn, inputs, outputs), outputs)


if __name__ == "__main__":
    main()
