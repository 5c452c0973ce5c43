"""Makes every call into `mtk_converter`. It runs under the Python that has that package."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolchains.errors import Mistake, ToolFailure, brief

if TYPE_CHECKING:
    from toolchains.formats.tflite.runner import Array, Axes

    Tensor = Mapping[str, Any]
    Edges = Sequence[Tensor]

_OWN_ENVIRONMENT = "point at its wheel, which is then installed with the versions that it needs"


def _package() -> Any:
    try:
        import mtk_converter  # type: ignore[import-not-found]
    except ImportError as error:
        raise Mistake(
            f"mtk_converter cannot be imported: {brief(error)}\nFix: if that names a shared library, install it "
            f"(libc++ is Debian's libc++1). Otherwise {_OWN_ENVIRONMENT}"
        ) from None
    return mtk_converter


def _require_old_onnx() -> None:
    try:
        from onnx import __version__ as found
    except ImportError:
        found = ""
    if not found or [int(part) for part in found.split(".")[:2]] >= [1, 14]:
        raise Mistake(
            f"mtk_converter needs onnx below 1.14, and its Python has {found or 'none'}.\n"
            f"Fix: install onnx==1.13.1 there, or {_OWN_ENVIRONMENT}"
        )


def convert(
    inputs: Edges, outputs: Edges, input_axes: Axes, attributes: Mapping[str, object], export_spec: str
) -> dict[str, object]:
    package = _package()
    _require_old_onnx()
    from toolchains.samples import stream  # after those checks, since it needs NumPy

    def samples() -> Iterator[list[Array]]:
        for sample in stream.read("samples.bin"):
            pairs = zip(sample, input_axes, strict=True)
            yield [each if axes is None else each.transpose(axes).copy() for each, axes in pairs]

    settings = {**attributes, **({"calibration_data_gen": samples} if attributes.get("quantize") else {})}
    try:
        converter = package.OnnxConverter.from_model_proto_file(
            "model.onnx",
            input_names=[each["name"] for each in inputs],
            input_shapes=[tuple(each["shape"]) for each in inputs],
            output_names=[each["name"] for each in outputs],
        )
        for name, value in settings.items():
            # Python would take an attribute that this version never reads.
            if not hasattr(converter, name):
                raise Mistake(f"mtk_converter {package.__version__} has no {name}.\nFix: use 8.13 or later")
            setattr(converter, name, value)
        converter.convert_to_tflite(output_file="converted.tflite", tflite_op_export_spec=export_spec)
    except Mistake:
        raise
    except Exception as error:  # It raises its own errors, and fails assertions.
        print(traceback.format_exc().partition("\n")[2])
        raise ToolFailure(
            f"mtk_converter cannot convert the model: {brief(error)}\n"
            'Fix: replace the operator at fault in the source model, or try driver = "ai-edge-quantizer" in [converter]'
        ) from None
    if not Path("converted.tflite").is_file():
        raise ToolFailure("mtk_converter raised no error, but wrote no model")
    return {"tool_version": str(package.__version__)}


def infer(inputs: Edges, outputs: Edges) -> dict[str, object]:
    package = _package()
    import numpy as np

    from toolchains.samples import stream
    from toolchains.scales import decode, encode

    def stored(values: Array, tensor: Tensor) -> Array:
        moved = values if tensor["axes"] is None else values.transpose(tensor["axes"])
        return encode(moved, tensor["dtype"], tensor["scale"], tensor["zero_point"]).reshape(tensor["shape"])

    def real(result: Array, tensor: Tensor) -> Array:
        values = decode(result.reshape(tensor["shape"]), tensor["scale"], tensor["zero_point"])
        return values if tensor["axes"] is None else values.transpose(np.argsort(tensor["axes"]))

    def run(executor: Any, sample: Sequence[Array]) -> list[Array]:
        results = executor.run(list(map(stored, sample, inputs)), [each["name"] for each in outputs])
        return [real(results[index], tensor) for index, tensor in enumerate(outputs)]

    try:
        executor = package.TFLiteExecutor("model.tflite")
        results = (run(executor, sample) for sample in stream.read("samples.bin"))
        stream.write("outputs.bin", results, [{"name": str(index)} for index in range(len(outputs))])
    except Exception as error:  # What it raises is not documented.
        raise ToolFailure(
            f"neither LiteRT nor mtk_converter's TFLiteExecutor runs the quantized model: {brief(error)}\n"
            'Fix: try export_spec = "builtin_ignore_version" in [converter]'
        ) from None
    return {"tool_version": str(package.__version__)}
