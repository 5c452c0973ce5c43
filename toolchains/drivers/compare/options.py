"""The keys of `[validate]` that say what to measure."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from toolchains.driver import Variant
from toolchains.options import AnyCase, Function, Options, Paths, ProjectPath, Requirements
from toolchains.steps import code

Task = Literal["classification", "detection", "pose", "segmentation", "embedding", "custom", "generic"]
Decoder = Literal["yolo", "yolov5", "ssd", "postprocessed", "end-to-end"]


class CompareOptions(Options):
    task: Annotated[Task, AnyCase] | None = Field(None, description="What the outputs mean. By default it is guessed.")
    output: str | None = Field(None, description="The output that the task reads, if several would suit.")
    decoder: Annotated[Decoder, AnyCase] | None = Field(None, description="How a detector lays out its outputs.")
    keypoints: int | None = Field(None, gt=0, description="The keypoints of each object, in a YOLO pose head.")
    anchors: ProjectPath | None = Field(None, description="An .npy file of an SSD's anchors, if it gives offsets.")
    layer_errors: bool = Field(True, description="Measure the error after each layer, for the report.")
    function: Function | None = Field(None, description='Your own metric, as "FILE.py:NAME".')
    inputs: Paths | None = Field(None, description="The other files that your functions read or import.")
    requirements: Requirements = Field([], description="The packages that they need besides NumPy and Pillow.")

    @property
    def stated_task(self) -> str | None:
        implied = {"pose": self.keypoints, "detection": self.decoder or self.anchors}
        return self.task or next((task for task, option in implied.items() if option), None)


def check(stage: str, variant: Variant, options: CompareOptions) -> Iterator[tuple[str, str]]:
    if options.function:
        yield from (
            ("function", each) for each in code.faults(variant.root, options.function, options.inputs or (), "function")
        )
    elif options.task == "custom":
        yield "task", 'task = "custom" needs a function.\nFix: add function = "tools/metric.py:score"'
    elif not (variant.validation and variant.validation.reader):
        for key in (each for each in ("inputs", "requirements") if getattr(options, each)):
            yield key, f"{key} in [validate] is for a function.\nFix: name one with python or function, or use files"
    if options.anchors and not (variant.root / options.anchors).is_file():
        yield "anchors", f'anchors: "{options.anchors}" is not a file.\nFix: write the path from the project\'s folder'
    suits = {"keypoints": ("pose", "detection"), **dict.fromkeys(("decoder", "anchors"), ("detection", "pose"))}
    for key, tasks in suits.items():
        if getattr(options, key) and options.stated_task not in tasks:
            yield key, f"{key} is for the task {tasks[0]}, not {options.stated_task}.\nFix: remove one of the two"
