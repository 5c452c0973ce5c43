"""Compiles a quantized TFLite model for an Ethos-U NPU, with Arm's Vela."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from toolchains.action import Action, File, Input, Worker
from toolchains.driver import Driver, Job, Model, Placement, Variant
from toolchains.envs.pins import Environment
from toolchains.options import Options, ProjectPath
from toolchains.precisions import require_integer
from toolchains.steps import litert, rules

_NEWEST = "5.2.0"
_DEFAULTS = (_NEWEST, "4.3.0")
"""Targets use these versions when a recipe names no BSP, so `pins/vela.txt` replaces them."""
_ARMS_CONFIG = "Arm/vela.ini"
_REFERENCE_SRAM = 384 << 10
"""Arm's reference systems give the NPU this much. Without a size, Vela would plan for unlimited fast memory."""
ENVIRONMENTS = {
    path.stem: Environment(
        "vela" if path.stem in _DEFAULTS else f"vela-{path.stem}",
        path,
        megabytes=90,
        preload=("ethosu.vela.vela",),
        memory_mb=300,
        edition=path.stem if path.stem in _DEFAULTS[1:] else "",
    )
    for path in sorted(Path(__file__).with_name("pins").glob("*.txt"))
}

Accelerator = Literal[
    "ethos-u55-32", "ethos-u55-64", "ethos-u55-128", "ethos-u55-256", "ethos-u65-256", "ethos-u65-512",
    "ethos-u85-128", "ethos-u85-256", "ethos-u85-512", "ethos-u85-1024", "ethos-u85-2048",
]  # fmt: skip


class VelaOptions(Options):
    version: str = Field(_NEWEST, description="Vela's version. A target's bsp sets it.")
    accelerator_config: Accelerator = Field(description="The NPU. The target sets it.")
    config: ProjectPath = Field(_ARMS_CONFIG, description="Your own .ini file of systems and memory modes.")
    system_config: str | None = Field(None, description="A System_Config section of that file.")
    memory_mode: str | None = Field(None, description="A Memory_Mode section of that file.")
    arena_cache_size: int | None = Field(
        None, ge=0, description="Bytes of SRAM that the NPU may use. For Arm's Dedicated_Sram, 384 KiB."
    )
    optimise: Literal["Performance", "Size"] = Field(
        "Performance",
        description="Aim for the least time, or the least SRAM.",
        json_schema_extra={"lowers": {"arena_bytes": "Size", "sram_bytes": "Size", "latency_ms": "Performance"}},
    )
    tensor_allocator: Literal["HillClimb", "Greedy", "LinearAlloc"] = Field(
        "HillClimb", description="How Vela places tensors in memory."
    )
    cpu_tensor_alignment: int = Field(
        16, ge=16, description="The alignment of the CPU's tensors, in bytes: a power of two."
    )


def check(stage: str, variant: Variant, options: VelaOptions) -> Iterator[tuple[str, str]]:
    if options.version not in ENVIRONMENTS:
        yield "version", f'no Vela "{options.version}" is pinned.\nFix: use one of {", ".join(ENVIRONMENTS)}'
    elif "u85" in options.accelerator_config and options.version.startswith("3."):
        yield "version", f"Vela {options.version} does not know the Ethos-U85.\nFix: remove version"
    if options.config != _ARMS_CONFIG and not (variant.root / options.config).is_file():
        yield (
            "config",
            f'config "{options.config}" is not a file.\nFix: write the path from the project\'s folder',
        )


def _adapted(job: Job, model: Model, version: tuple[int, ...]) -> Model:
    worker, inputs = Worker(f"{__name__}.adapt", "adapt"), {"model.tflite": model.file}
    settings = {"version": list(version[:2])}
    result = job.run(Action("adapt", litert.ENVIRONMENT, worker, inputs, ("result.tflite",), settings))
    return replace(model, file=result.outputs["result.tflite"], rewrites=(*model.rewrites, *result.data["rewrites"]))


def compile_model(job: Job, model: Model, options: VelaOptions) -> Model:
    model = job.read(model, ".tflite")
    require_integer(model.precision, "an Ethos-U")
    compiled = _with_the_rest_checked(job, _compiled(job, model, options, "compile"))
    if not (plain := model.quantization.plain):
        return compiled
    without = _compiled(job, plain, options, "estimate").metrics["npu_time_ms"]
    return replace(compiled, metrics={**compiled.metrics, "npu_plain_ms": without})


def _with_the_rest_checked(job: Job, model: Model) -> Model:
    if not model.placement.cpu_ops or not job.variant.accelerator:
        return model
    worker, inputs = (
        Worker(f"{__name__}.beside", "check"),
        {"model.tflite": model.file, "rules": rules.folder(job.variant)},
    )
    result = job.run(
        Action("beside", litert.ENVIRONMENT, worker, inputs, ("result.tflite",), rules.settings(job.variant))
    )
    errors, rewrites = tuple(result.data["errors"]), (*model.rewrites, *result.data["rewrites"])
    placement = replace(model.placement, loads=not errors, errors=errors)
    return replace(model, file=result.outputs["result.tflite"], placement=placement, rewrites=rewrites)


def _compiled(job: Job, model: Model, options: VelaOptions, name: str) -> Model:
    model = _adapted(job, model, tuple(map(int, options.version.split("."))))
    inputs: dict[str, Input] = {"model.tflite": model.file}
    if options.config != _ARMS_CONFIG:
        inputs["config.ini"] = File(options.config, "config")
    flags = options.model_dump(exclude={"timeout", "version", "config"})
    if (options.config, options.memory_mode, options.arena_cache_size) == (_ARMS_CONFIG, "Dedicated_Sram", None):
        flags["arena_cache_size"] = _REFERENCE_SRAM
    worker = Worker(f"{__name__}.worker", "compile_model")
    result = job.run(Action(name, ENVIRONMENTS[options.version], worker, inputs, ("result.tflite",), flags))
    return replace(
        model,
        file=result.outputs["result.tflite"],
        infer=None,
        needs_runtime=f"an Ethos-U driver and firmware that take the output of Vela {options.version}",
        rewrites=(*model.rewrites, *result.data["rewrites"]),
        placement=Placement.from_json(result.data["placement"]),
        metrics=result.data["metrics"],
    )


DRIVER = Driver(
    VelaOptions,
    tuple(ENVIRONMENTS.values()),
    {"compile": compile_model},
    check,
    takes=(".tflite",),
    board_only=True,
    needs=lambda variant, options: [ENVIRONMENTS[options.version]],
)
