"""Compiles a TFLite model to a DLA file for MediaTek's MDLA, with the Neuron SDK's `ncc-tflite`."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from toolchains.action import Action, Sdk, Worker
from toolchains.driver import Driver, Job, Model, Placement, Tensor, Variant
from toolchains.errors import Mistake
from toolchains.options import AnyCase, Options

SDK = Sdk(
    "neuropilot",
    "from neuropilot.mediatek.com (the Neuron SDK: NeuroPilot 6 for a Genio 510, 700 or 1200, and 8 for a 520 or 720)",
)
_GENERATIONS = (6, 7, 8)

_INEXACT = ("opt-accuracy", "opt-aggressive")

Switch = Literal[
    "opt-accuracy", "opt-aggressive", "opt-bw", "opt-footprint", "opt-size",
    "fc-to-conv", "reshape-to-4d", "use-sw-deconv", "use-sw-dilated-conv",
]  # fmt: skip
_ROW_BYTES = 16
"""The MDLA starts each row at a multiple of this (hhlqwq/mtk_models: tools/runtime.py, on a Genio 720)."""


def _architectures(text: str) -> str:
    if not re.fullmatch(r"mdla\d+\.\d+(,(mdla|m?vpu|edma|edpa)[\d.]*)*", text):
        raise ValueError('is not an MDLA such as "mdla3.0", or one with other accelerators, such as "mdla3.0,vpu"')
    return text


class NccOptions(Options):
    arch: Annotated[str, AnyCase, AfterValidator(_architectures)] = Field(description="The MDLA. The target sets it.")
    sdk: str | None = Field(None, description='Which SDK. By default "neuropilot-6" or the like, else "neuropilot".')
    opt: int | None = Field(None, ge=0, le=3, description="The level of optimization.")
    switches: list[Switch] = Field([], description="More of the compiler's flags, without their dashes.")
    num_mdla: int | None = Field(None, ge=1, description="The MDLA cores to use.")
    l1_size_kb: int | None = Field(None, ge=0, description="The size of the MDLA's own memory.")
    disallow_bridge: bool = Field(False, description="Fail if data would have to be converted on the way in or out.")
    suppress_input: bool | None = Field(None, description="Inputs are in the MDLA's own padded layout.")
    suppress_output: bool = Field(False, description="Outputs are in the MDLA's own padded layout.")
    missing_units: list[str] = Field([], description="Units that the board lacks. A plan that uses one fails.")


def _generation(variant: Variant) -> int | None:
    return int(variant.runtime.partition(".")[0]) if variant.runtime else None


def _sdk(variant: Variant, options: NccOptions) -> str:
    own = f"{SDK.name}-{_generation(variant)}"
    return options.sdk or (own if own in variant.sdks else SDK.name)


def check(stage: str, variant: Variant, options: NccOptions) -> Iterator[tuple[str, str]]:
    if _generation(variant) not in (None, *_GENERATIONS):
        yield (
            "targets",
            f"no ncc-tflite is known for {variant.target} with the Neuron runtime {variant.runtime}.\n"
            'Fix: set runtime to what `neuronrt -v` prints on the board, such as "6.3.3" or "8.2.16"',
        )
    if options.sdk not in (None, SDK.name, *variant.sdks):
        yield "sdk", f'there is no SDK "{options.sdk}".\nFix: add [sdk.{options.sdk}] with its path to modelmake.toml'


def compile_model(job: Job, model: Model, options: NccOptions) -> Model:
    model = job.read(model, ".tflite")
    if model.precision == "dynamic-int8":
        raise Mistake(
            "the model is dynamic-int8 (read from its tensors), which the MDLA does not run.\n"
            "Fix: start from the float model, and give it [calibration] files"
        )
    native_inputs = options.suppress_input
    if native_inputs is None:
        native_inputs = options.disallow_bridge and any(map(_needs_bridge, model.inputs))
    settings = {
        "arch": options.arch,
        "flags": _flags(options, native_inputs),
        "generation": _generation(job.variant),
    }
    tool = replace(SDK, name=_sdk(job.variant, options)).program("ncc-tflite")
    worker = Worker(f"{__name__}.worker", "run")
    result = job.run(Action("compile", tool, worker, {"model.tflite": model.file}, ("model.dla",), settings))
    data = result.data
    model = replace(
        model,
        infer=None,
        rewrites=(*model.rewrites, *data["rewrites"]),
        needs_runtime=f"the Neuron runtime of NeuroPilot {data['tool_version'].partition('.')[0]}, on {options.arch}",
    )
    if data["refusals"]:
        job.warn("no DLA was written, since the compiler refused an operator")
        return replace(model, name=f"quantized{model.suffix}", placement=_refused(data["refusals"], data["operators"]))

    if inexact := [name for name in _INEXACT if name in options.switches]:
        job.warn(f"the DLA's numbers change with {' and '.join(inexact)}, which only a board can measure")
    inputs = tuple(_buffer(tensor, native_inputs) for tensor in model.inputs)
    outputs = tuple(_buffer(tensor, options.suppress_output) for tensor in model.outputs)
    for change in _layout_changes((*model.inputs, *model.outputs), (*inputs, *outputs)):
        job.warn(change)
    placement = _placed(data, options)
    file = result.outputs["model.dla"]
    return replace(model, file=file, suffix=".dla", inputs=inputs, outputs=outputs, placement=placement)


def _width(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(1, int(bits[0]) // 8) if bits else 1


def _buffer(tensor: Tensor, native: bool) -> Tensor:
    """Describes the buffer that an application hands to a DLA, which itself shows neither types nor scales.

    It adds `bytes`. Where the compiler converts nothing, it also gives the MDLA's own type and `padded_shape`.
    """
    dtype, shape = tensor["dtype"], tensor["shape"]
    if not native:
        return {**tensor, "bytes": math.prod(shape) * _width(dtype)}
    dtype = "float16" if dtype == "float32" else dtype
    *rows, length = shape or [1]
    step = _ROW_BYTES // _width(dtype)
    padded = [*rows, math.ceil(length / step) * step]
    return {**tensor, "dtype": dtype, "padded_shape": padded, "bytes": math.prod(padded) * _width(dtype)}


def _is_padded(buffer: Tensor) -> bool:
    return math.prod(buffer.get("padded_shape", buffer["shape"])) != math.prod(buffer["shape"])


def _layout_changes(tensors: Sequence[Tensor], buffers: Sequence[Tensor]) -> Iterator[str]:
    """Says what an application that went by the model's own shapes and types would get wrong."""
    narrowed = []
    for tensor, buffer in zip(tensors, buffers, strict=True):
        if _is_padded(buffer):
            yield (
                f'on the board, "{tensor["name"]}" is in the MDLA\'s own layout: '
                f"{buffer['dtype']} {buffer['padded_shape']}, not {tensor['dtype']} {tensor['shape']}"
            )
        elif buffer["dtype"] != tensor["dtype"]:
            narrowed.append(tensor["name"])
    if narrowed:
        others = f"and {len(narrowed) - 1} more of the inputs and outputs are" if narrowed[1:] else "is"
        yield f'on the board, "{narrowed[0]}" {others} float16, not float32'


def _needs_bridge(tensor: Tensor) -> bool:
    return any(_layout_changes([tensor], [_buffer(tensor, native=True)]))


def _flags(options: NccOptions, native_inputs: bool) -> list[str]:
    values = options.model_dump(include={"opt", "num_mdla", "l1_size_kb"}, exclude_none=True)
    bridges = {
        "suppress-input": native_inputs,
        "suppress-output": options.suppress_output,
        "disallow-bridge": options.disallow_bridge,
    }
    return [
        *(f"--{name.replace('_', '-')}={value}" for name, value in values.items()),
        *(f"--{name}" for name in sorted(set(options.switches))),
        *(f"--{name}" for name, wanted in bridges.items() if wanted),
    ]


def _placed(data: Mapping[str, Any], options: NccOptions) -> Placement:
    """`arch` names no CPU, so a model that compiles has no operator there."""
    steps: Sequence[str] = data["steps"]
    fix = "set suppress_output and disallow_bridge to true in [compiler]"
    errors = tuple(
        {"reason": f"the DLA uses {unit}, which the board lacks", "fix": fix}
        for unit in dict.fromkeys(steps)
        if unit.startswith(tuple(name.upper() for name in options.missing_units))
    )
    working = [unit for unit in steps if not unit.startswith(("EDMA", "EDPA"))]  # those only move data
    partitions = len(working) or (None if "," in options.arch else 1)
    return Placement("compiler", not errors, data["operators"], 0, partitions, mac_share=1.0, errors=errors)


def _refused(found: Sequence[Mapping[str, Any]], operators: int) -> Placement:
    """The counts are those that the model would have if the CPU could step in."""
    from toolchains.placement.logs.rules import knowledge  # only a build that fails pays for the import

    def fix_for(refusal: Mapping[str, Any]) -> str:
        rules = knowledge().reasons_for(f"{refusal['op']}: {refusal['reason']}", ())
        known = (rule.fix for rule in rules if rule.fix and "{" not in rule.fix)
        return refusal.get("fix") or next(known, "replace it in the source model, or move it to your own code")

    cured = tuple({**refusal, "fix": fix_for(refusal)} for refusal in found)
    causes: dict[str, Counter[str]] = {}
    for each in cured:
        causes.setdefault(each["fix"], Counter())[f"{each['op']} ({each['reason']})"] += 1
    errors = tuple(
        {"reason": "ncc-tflite refuses " + ", ".join(f"{count} {cause}" for cause, count in some.items()), "fix": fix}
        for fix, some in causes.items()
    )
    return Placement("compiler", False, operators - len(cured), len(cured), refusals=cured, errors=errors)


DRIVER = Driver(
    NccOptions,
    steps={"compile": compile_model},
    check=check,
    takes=(".tflite",),
    writes=".dla",
    board_only=True,
    sdks=(SDK,),
    sdk_for=_sdk,
)
