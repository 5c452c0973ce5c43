"""What every driver that takes an ONNX model may need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from toolchains.action import Action, Input, Result, Worker
from toolchains.driver import Job, Model, Operators, Tensor
from toolchains.envs.pins import Environment
from toolchains.steps import calibration, escalation
from toolchains.steps.inference import inference

ENVIRONMENT = Environment(
    "onnx",
    Path(__file__).with_name("pins.txt"),
    megabytes=250,
    preload=("onnx", "onnxruntime", "numpy.random"),
    memory_mb=300,
)
_OTHER_FLOATS = ("float16", "bfloat16", "float64")

UnrollRecurrent = Annotated[
    bool,
    Field(
        description="Write out the steps of GRU and LSTM layers. Those of a plain RNN always are.",
        json_schema_extra={"may_cure": True},
    ),
]


def scales_of(model: Model) -> dict[str, list[dict[str, object]]]:
    """Gives the `inputs` and `outputs` options of a worker that calls `run_samples`."""
    keys = ("name", "dtype", "scale", "zero_point")
    return {side: [{key: each[key] for key in keys} for each in getattr(model, side)] for side in ("inputs", "outputs")}


def _on_cpu(model: Model) -> Model:
    worker = Worker(f"{__name__}.worker", "infer")
    return replace(model, infer=inference(ENVIRONMENT, worker, {"model.onnx": model.file}, **scales_of(model)))


def model_from(result: Result, before: Model) -> Model:
    """Gives the model of an action that wrote `result.onnx`, and reported `casts.describe_result` and `rewrites`."""
    data = result.data
    model = Model(
        result.outputs["result.onnx"],
        ".onnx",
        opaque=False,
        precision=data["precision"],
        inputs=tuple({**tensor, "axes": None} for tensor in data["inputs"]),
        outputs=tuple({**tensor, "axes": None} for tensor in data["outputs"]),
        operators=Operators(data["operators"], tuple(data["ops"]), data["opset"], data["infinities"]),
        rewrites=(*before.rewrites, *data["rewrites"]),
    )
    return _on_cpu(model)


def within_opsets(job: Job, model: Model, lowest: int, highest: int | None) -> Model:
    """Converts the model to the nearest opset that a tool reads, and checks that its outputs stay the same."""
    now = model.operators.opset
    if now is None or (opset := max(lowest, min(now, highest or now))) == now:
        return model
    worker, inputs = Worker("toolchains.formats.onnx.opsets", "convert"), {"model.onnx": model.file}
    result = job.run(Action("opset", ENVIRONMENT, worker, inputs, ("result.onnx",), {"opset": opset}))
    file, line = result.outputs["result.onnx"], f"converted opset {now} to {opset}, and checked the outputs"
    operators = replace(model.operators, count=result.data["operators"], opset=opset)
    return _on_cpu(replace(model, file=file, operators=operators, rewrites=(*model.rewrites, line)))


def widened(job: Job, model: Model) -> Model:
    """Gives the model in float32, if it is stored in another float type or has such inputs or outputs."""
    edges = (*model.inputs, *model.outputs)
    if model.precision != "fp16" and not any(each["dtype"] in _OTHER_FLOATS for each in edges):
        return model
    worker, inputs = Worker("toolchains.formats.onnx.widening", "widen"), {"model.onnx": model.file}
    result = job.run(Action("widen", ENVIRONMENT, worker, inputs, ("result.onnx",)))

    def retyped(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple({**each, "dtype": "float32"} if each["dtype"] in _OTHER_FLOATS else each for each in tensors)

    types = result.data["types"]
    line = f"{'converted' if 'float64' in types else 'widened'} the {' and '.join(types)} tensors to float32"
    model = replace(model, inputs=retyped(model.inputs), outputs=retyped(model.outputs))
    file, precision = result.outputs["result.onnx"], result.data["precision"]
    return _on_cpu(replace(model, file=file, precision=precision, rewrites=(*model.rewrites, line)))


def unrolled(job: Job, model: Model, every_kind: bool) -> Model:
    """Writes out the steps of a float model's recurrent layers, if it has an RNN, or with `every_kind` any of them."""
    kinds = {"GRU", "LSTM", "RNN"} if every_kind else {"RNN"}
    if model.precision not in ("fp32", "fp16") or kinds.isdisjoint(model.operators.kinds):
        return model
    return _repaired(job, model, "unroll", {})


def for_quantizing(job: Job, source: Model) -> Model:
    """Gives a float model in float32, and with finite values where it had stand-ins for infinity."""
    model = widened(job, source)
    if not model.operators.infinities:
        return model
    return _repaired(job, model, "make_finite", {"samples.bin": calibration.prepared(job, source)})


def equalized(job: Job, source: Model, model: Model, worth: float = 0) -> Model | None:
    """Evens out a float model's channels. Gives None unless that spares a noise of over `worth` of the variance."""
    worker = Worker(f"{__name__}.equalizing", "equalize")
    inputs = {"model.onnx": model.file, "samples.bin": calibration.prepared(job, source)}
    result = job.run(Action("equalize", ENVIRONMENT, worker, inputs, ("result.onnx",), {"worth": worth}))
    if not (lines := result.data["rewrites"]):
        return None
    return _on_cpu(replace(model, file=result.outputs["result.onnx"], rewrites=(*model.rewrites, *lines)))


def equalizing(job: Job, source: Model, worth: float = 0) -> escalation.Step:
    """The stronger step that does so, unless the recipe wants one scale for each layer's weights."""

    def change(best: escalation.Attempt) -> escalation.Settings | None:
        wanted = getattr(best.settings.options, "per_channel", True)
        even = equalized(job, source, best.settings.float_model, worth) if wanted else None
        return best.changed(float_model=even) if even else None

    return escalation.Step("equalize", change)


def assessed(job: Job, source: Model, float_model: Model, model: Model) -> Mapping[str, Any]:
    """Measures a quantized model for the escalation."""
    inputs = {
        "float.onnx": float_model.file,
        "model.onnx": model.file,
        "samples.bin": calibration.prepared(job, source),
    }
    worker, settings = (
        Worker(f"{__name__}.assessing", "assess"),
        {"scales": scales_of(model), **escalation.reading(job, source)},
    )
    return job.run(Action("assess", ENVIRONMENT, worker, inputs, (), settings)).data


def _repaired(job: Job, model: Model, function: str, more: Mapping[str, Input]) -> Model:
    worker, inputs = Worker(f"{__name__}.repairs", function), {"model.onnx": model.file, **more}
    result = job.run(Action(function.replace("_", "-"), ENVIRONMENT, worker, inputs, ("result.onnx",)))
    rewrites = (*model.rewrites, *result.data["rewrites"])
    return _on_cpu(replace(model, file=result.outputs["result.onnx"], rewrites=rewrites))
