"""Compiles a quantized TFLite model for NXP's Neutron NPU, with the converter that the user installed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from pydantic import Field

from toolchains.action import Action, Sdk, Worker
from toolchains.driver import Driver, Job, Model, Placement, Variant
from toolchains.formats.tflite.schema import OPERATORS
from toolchains.options import Options
from toolchains.precisions import require_integer

SDK = Sdk(
    "neutron",
    "from NXP, as the eIQ Neutron SDK of the board's BSP",
    packages=("eiq_neutron_sdk", "neutron_converter_SDK_??_??"),
)


_OTHER_RELEASE = 'With another release\'s driver, the board stops at "Microcode version mismatch!" or hangs'


class NeutronOptions(Options):
    timeout: float = Field(1200, gt=0, description="Seconds that the converter may take. It can hang.")
    memory_mb: int = Field(16000, ge=100, description="The address space that it may take. It can want 48 GB.")
    npu: Literal["imx95", "imx943", "imx952", "s32n79", "mcxn54x", "mcxn94x", "imxrt700", "s32k5"] = Field(
        description="The converter's name for the chip. The target sets it."
    )
    sdk: str = Field(SDK.name, description='Another SDK of modelmake.toml, such as "neutron-3.1".')
    sdk_version: str | None = Field(None, description="The release that the board has. A target's bsp sets it.")
    optimization_level: Literal["OFast", "OOpt"] | None = Field(
        None, description="A heuristic, or a slow exact solver."
    )
    exclude_operator_types: list[str] = Field([], description="Operators to keep on the CPU.")


def check(stage: str, variant: Variant, options: NeutronOptions) -> Iterator[tuple[str, str]]:
    for op in options.exclude_operator_types:
        if op not in OPERATORS:
            yield "exclude_operator_types", f'"{op}" is no TFLite operator.\nFix: use names such as "TRANSPOSE_CONV"'


def compile_model(job: Job, model: Model, options: NeutronOptions) -> Model:
    model = job.read(model, ".tflite")
    require_integer(model.precision, "Neutron")
    settings = options.model_dump(include={"npu", "optimization_level", "exclude_operator_types"})
    action = Action(
        "compile",
        replace(SDK, name=options.sdk).program("neutron-converter"),
        Worker(f"{__name__}.worker", "compile_model", needs=(f"{__name__}.library",)),
        {"model.tflite": model.file},
        ("result.tflite",),
        {**settings, "bsp": job.variant.bsp},
        constants={"MEMORY_MB": str(options.memory_mb)},
    )
    result = job.run(action)
    version = result.data["tool_version"]
    placement, wanted = Placement.from_json(result.data["placement"]), options.sdk_version
    board = (
        f"BSP {job.variant.bsp}" if job.variant.bsp else job.variant.runtime and f"the runtime {job.variant.runtime}"
    )
    if wanted and version.partition("+")[0] != wanted.partition("+")[0]:
        reason = f"the Neutron SDK is {version}, but {board or 'the board'} has {wanted}. {_OTHER_RELEASE}"
        fix = f"point at SDK {wanted}. If you have put {version} on the board, set sdk_version to that in [compiler]"
        placement = replace(placement, loads=False, errors=(*placement.errors, {"reason": reason, "fix": fix}))
    elif board and not wanted:
        job.warn(f"no Neutron SDK is known to match {board}; this one is {version}. {_OTHER_RELEASE}")
    return replace(
        model,
        file=result.outputs["result.tflite"],
        infer=None,
        placement=placement,
        metrics=result.data["metrics"],
        needs_runtime=f"the Neutron driver, firmware and delegate of SDK {version}",
    )


DRIVER = Driver(
    NeutronOptions, steps={"compile": compile_model}, check=check, takes=(".tflite",), board_only=True, sdks=(SDK,)
)
