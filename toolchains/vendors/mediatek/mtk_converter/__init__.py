"""Converts and quantizes an ONNX model for MediaTek's MDLA, with `mtk_converter`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from toolchains.action import Action, Input, Product, Sdk, Worker
from toolchains.driver import Driver, Job, Model, Quantization, Variant
from toolchains.envs.pins import Environment
from toolchains.errors import Mistake
from toolchains.samples.layout import image_layout
from toolchains.steps import calibration, litert, onnx, samples
from toolchains.steps.calibration import edge_types
from toolchains.steps.inference import inference
from toolchains.vendors.mediatek.mtk_converter.options import SCHEMES, MtkOptions, attributes

ENVIRONMENT = Environment(
    "mtk-converter", Path(__file__).with_name("pins.txt"), licence="MediaTek's NeuroPilot licence agreement"
)
SDK = Sdk(
    "mtk-converter",
    "from neuropilot.mediatek.com: 8.13 is public, and 8.16 is in offline_tool/ of the NeuroPilot 8 SDK",
    ("mtk_converter",),
    ENVIRONMENT,
)
_TOOL = SDK.program("mtk_converter")
_OPSETS = 11, 18
"""The oldest that it is known to have converted, and the newest of onnx 1.13, which it needs."""
_NHWC = [0, 2, 3, 1]
_OPEN_CONVERTER = '; or set driver = "ai-edge-quantizer" in [converter]'


def check(stage: str, variant: Variant, options: MtkOptions) -> Iterator[tuple[str, str]]:
    if variant.precision == "dynamic-int8":
        yield "precision", 'the MDLA has no dynamic-int8.\nFix: precision = "int8"'
    yield from calibration.check_edge_types(variant, options, edge_types(variant.precision))
    yield from onnx.check_source(variant, _OPEN_CONVERTER) or calibration.check_samples(variant)


def _worker(function: str) -> Worker:
    return Worker(f"{__name__}.worker", function, needs=(f"{__name__}.calls",))


def quantize(job: Job, source: Model, options: MtkOptions) -> Model:
    source, precision = job.read(source, ".onnx"), job.variant.precision
    if source.precision not in ("fp32", "fp16"):
        raise Mistake(
            f"the ONNX model is already quantized ({source.precision}), and is not quantized again.\n"
            f"Fix: start from the float model, and give it [calibration] files{_OPEN_CONVERTER}"
        )
    calibration.method(job, options)  # for its warning
    model = _adapted(job, onnx.within_opsets(job, source, *_OPSETS), options)
    edges = {
        side: [{"name": tensor["name"], "shape": tensor["shape"]} for tensor in tensors]
        for side, tensors in (("inputs", model.inputs), ("outputs", model.outputs))
    }
    inputs: dict[str, Input] = {"model.onnx": model.file}
    if precision in SCHEMES:
        inputs["samples.bin"] = calibration.prepared(job, source)
    settings = {
        **edges,
        "input_axes": litert.axes_of(model.inputs),
        "attributes": attributes(precision, options),
        "export_spec": options.export_spec,
    }
    converted = job.run(Action("quantize", _TOOL, _worker("convert"), inputs, ("converted.tflite",), settings))

    types = {key: getattr(options, key) or edge_types(precision)[0] for key in ("input_type", "output_type")}
    action = Action(
        "verify",
        litert.ENVIRONMENT,
        Worker(f"{__name__}.verify", "verify"),
        inputs={"converted.tflite": converted.outputs["converted.tflite"]},
        outputs=("result.tflite",),
        options={**edges, **types, "precision": precision},
    )
    checked = job.run(action)
    result = litert.model_from(checked, model)
    chosen = tuple(key for key in types if getattr(options, key) or precision == "uint8")
    result = replace(result, quantization=Quantization(chosen))
    return result if result.infer else _in_executor(result, checked.outputs["result.tflite"])


def _adapted(job: Job, model: Model, options: MtkOptions) -> Model:
    stated = job.variant.preprocess["layout"]
    images = [
        tensor["name"]
        for tensor in model.inputs
        if options.nhwc_inputs and len(tensor["shape"]) == 4 and image_layout(tensor["shape"], stated, "nchw") == "nchw"
    ]
    worker = Worker(f"{__name__}.adapt", "adapt")
    inputs = {"model.onnx": model.file}
    result = job.run(Action("adapt", onnx.ENVIRONMENT, worker, inputs, ("result.onnx",), {"images": images}))
    moved = (
        {**tensor, "shape": [tensor["shape"][axis] for axis in _NHWC], "axes": _NHWC}
        if tensor["name"] in images
        else tensor
        for tensor in model.inputs
    )
    rewrites = (*model.rewrites, *result.data["rewrites"])
    return replace(model, file=result.outputs["result.onnx"], inputs=tuple(moved), rewrites=rewrites)


def _in_executor(model: Model, file: Product) -> Model:
    """For what LiteRT cannot run: 16-bit weights, and MediaTek's own operators."""
    worker = _worker("infer")
    edges = {"inputs": list(model.inputs), "outputs": list(model.outputs)}
    return replace(model, infer=inference(_TOOL, worker, {"model.tflite": file}, **edges))


DRIVER = Driver(
    MtkOptions,
    (ENVIRONMENT, onnx.ENVIRONMENT, litert.ENVIRONMENT, samples.ENVIRONMENT),
    {"quantize": quantize},
    check,
    needs=lambda variant, options: (onnx.ENVIRONMENT, litert.ENVIRONMENT, samples.ENVIRONMENT),
    sdks=(SDK,),
)
