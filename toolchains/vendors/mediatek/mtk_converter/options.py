"""A recipe's words for `mtk_converter`, and the attributes that they stand for."""

from typing import Annotated, Any, Literal

from pydantic import Field

from toolchains.options import AnyCase, Options
from toolchains.steps.calibration import EdgeType

ExportSpec = Literal["builtin_first", "builtin_ignore_version", "custom_first", "npsdk_v5", "npsdk_v6", "npsdk_v7"]

SCHEMES = {"int8": "8W8A", "uint8": "8W8A", "int16x8": "8W16A", "int16": "16W16A"}
"""The bits of the weights, then of the activations."""


class MtkOptions(Options):
    """An option that is None is not set, and so is left to the converter."""

    calibration_method: Annotated[Literal["minmax", "percentile", "histogram"], AnyCase] = Field(
        "minmax", description="Cover every value, leave out the rarest, or take the range of least squared error."
    )
    percentile: float = Field(99.99, gt=50, le=100, description="The share of values to keep.")
    per_channel: bool | None = Field(None, description="A scale for each output channel of a layer's weights.")
    input_type: EdgeType | None = Field(None, description="The inputs' type, if not the precision's own.")
    output_type: EdgeType | None = Field(None, description="The outputs' type, if not the precision's own.")
    nhwc_inputs: bool = Field(True, description="Image inputs take their channels last, as a camera gives them.")
    export_spec: Annotated[ExportSpec, AnyCase] = Field("builtin_first", description="Which operators it may write.")
    decompose_silu_ops: bool | None = Field(None, description="Write SiLU as LOGISTIC and MUL.")
    decompose_grouped_conv2d_ops: bool | None = Field(None, description="Write a convolution for each group.")
    decompose_log_softmax_ops: bool | None = Field(None, description="Write LOG_SOFTMAX in simpler operators.")
    decompose_batched_matmul_ops: bool | None = Field(None, description="Write a product for each batch.")
    rewrite_batchnorm_to_dwconv_ops: bool | None = Field(None, description="Write batch norms as convolutions.")


def attributes(precision: str, options: MtkOptions) -> dict[str, Any]:
    """What to set on the converter, but for the samples."""
    stated = options.model_dump(exclude_none=True).items()
    found = {name: value for name, value in stated if name.endswith("_ops")}
    if precision == "fp16":
        found["convert_float32_weights_to_float16"] = True
    if precision not in SCHEMES:
        return found
    found |= {"quantize": True, "precision_proportion": {SCHEMES[precision]: 1.0}, **_calibration(options)}
    if options.per_channel is not None:
        found["use_per_output_channel_quantization"] = options.per_channel
    switches = {
        "use_unsigned_quantization_type": precision == "uint8",
        "prepend_input_quantize_ops": options.input_type == "float32",
        "append_output_dequantize_ops": options.output_type == "float32",
    }
    return found | {name: True for name, wanted in switches.items() if wanted}


def _calibration(options: MtkOptions) -> dict[str, Any]:
    if options.calibration_method == "percentile":
        return {"calibration_method": "Percentile", "calibration_percentile_value": options.percentile}
    if options.calibration_method == "histogram":
        return {"calibration_method": "Histogram", "calibration_histogram_loss_type": "l2_loss"}
    return {"calibration_method": "Overall"}
