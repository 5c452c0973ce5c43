"""Lists and cuts the layers of the exported model, whichever of the known formats it has."""

from collections.abc import Sequence
from dataclasses import replace

from toolchains.action import Action, Worker
from toolchains.driver import Job, Model
from toolchains.formats.layers import Layer
from toolchains.steps import litert, onnx, onnx_export

_ENVIRONMENTS = {".onnx": onnx.ENVIRONMENT, ".tflite": litert.ENVIRONMENT}


def listed(job: Job, model: Model) -> list[Layer]:
    """Gives none for a model that is opaque, or of another format."""
    if model.opaque or model.suffix not in _ENVIRONMENTS:
        return []
    worker, inputs = Worker(f"toolchains.formats{model.suffix}.layers", "listing"), {f"model{model.suffix}": model.file}
    return list(job.run(Action("layers", _ENVIRONMENTS[model.suffix], worker, inputs)).data["layers"])


def cut(job: Job, model: Model, outputs: Sequence[str]) -> Model:
    """Gives the model as it would have been exported with those `outputs`."""
    if model.suffix == ".onnx":
        part = onnx_export.export(job, model, onnx_export.OnnxOptions(outputs=list(outputs)))
    else:
        part = litert.cut(job, model, outputs)
    changed = ("file", "precision", "inputs", "outputs", "operators", "infer")
    return replace(model, **{field: getattr(part, field) for field in changed})
