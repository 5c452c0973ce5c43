"""The driver for a stage with nothing to do, such as compiling for a CPU."""

from dataclasses import replace

from toolchains.driver import Driver, Job, Model, Placement
from toolchains.options import Options


def keep(job: Job, model: Model, options: Options) -> Model:
    return model


def leave_on_cpu(job: Job, model: Model, options: Options) -> Model:
    if model.opaque:
        return model
    if job.variant.accelerator.get("name"):
        job.warn(
            f"nothing has checked that TFLite {job.variant.runtime} loads it, or computes it correctly.\n"
            "Fix: remove driver from [compiler]"
        )
        return model
    loads = True if model.infer and model.suffix == ".tflite" and not job.variant.runtime else None
    return replace(model, placement=Placement("predicted", loads, 0, model.operators.count, partitions=0))


DRIVER = Driver(steps={"export": keep, "quantize": keep, "compile": leave_on_cpu})
