"""The keys of `[validate]` that judge a build. Changing one runs no tool."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from buildsys.text import parse_size
from toolchains.options import AnyCase, Table

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]
Bytes = Annotated[
    Count,
    BeforeValidator(lambda value: parse_size(value) if isinstance(value, str) else value),
    WithJsonSchema({"type": ["integer", "string"]}),
]
CheckName = Literal[
    "constant-output", "non-finite", "absurd-scale", "wrong-precision", "range-mismatch",
    "near-chance", "wrong-scaling", "sample-range", "unsupported-operator", "lost-signatures",
    "clipping", "few-samples", "identical-samples",
    "default-accuracy", "npu-share",
]  # fmt: skip
BOUNDS = ("min_", "max_")

OTHER_METRICS = """
    samples labelled_samples accelerator_ops rewrite_sqnr_db npu_cycles npu_time_ms npu_macs sram_bytes dram_bytes
    on_chip_flash_bytes off_chip_flash_bytes neutron_ops_imported neutron_ops_optimized neutron_ops_converted
    neutron_graphs
"""


class Limits(Table):
    min_top1_agreement: Share | None = Field(
        None, description="The share of samples for which both models pick the same class."
    )
    min_top5_agreement: Share | None = Field(
        None, description="The share whose class in the source is among the best five."
    )
    min_top1_accuracy: Share | None = Field(
        None, description="The share of labelled samples that the model gets right."
    )
    min_top5_accuracy: Share | None = Field(None, description="The share whose label is among the model's best five.")
    max_top1_drop: Share | None = Field(None, description="Top-1 accuracy lost against the source.")
    max_top5_drop: Share | None = Field(None, description="Top-5 accuracy lost against the source.")
    min_score_sqnr_db: float | None = Field(
        None, description="The SQNR of class scores, less each sample's mean score."
    )
    min_detection_agreement: Share | None = Field(None, description="The share of objects that both models find.")
    min_map_agreement: Share | None = Field(None, description="mAP, with the source's boxes as the labels.")
    min_map50_agreement: Share | None = Field(None, description="mAP at an overlap of 0.5, against the source's boxes.")
    min_map: Share | None = Field(None, description="COCO's mAP against the labels.")
    min_map50: Share | None = Field(None, description="mAP at an overlap of 0.5, against the labels.")
    max_map_drop: Share | None = Field(None, description="mAP lost against the source.")
    max_map50_drop: Share | None = Field(None, description="mAP at an overlap of 0.5, lost against the source.")
    min_oks_agreement: Share | None = Field(None, description="Keypoint similarity to the source's poses.")
    min_oks: Share | None = Field(None, description="Keypoint similarity to the labelled poses.")
    max_oks_drop: Share | None = Field(None, description="Keypoint similarity lost against the source.")
    min_pixel_agreement: Share | None = Field(None, description="The share of pixels that both models give one class.")
    min_foreground_agreement: Share | None = Field(None, description="Pixel agreement, without the shared background.")
    min_miou_agreement: Share | None = Field(None, description="mIoU, with the source's classes as the labels.")
    min_pixel_accuracy: Share | None = Field(
        None, description="The share of labelled pixels that the model gets right."
    )
    min_miou: Share | None = Field(None, description="Mean intersection over union against the labels.")
    max_pixel_drop: Share | None = Field(None, description="Pixel accuracy lost against the source.")
    max_miou_drop: Share | None = Field(None, description="mIoU lost against the source.")
    min_embedding_cosine: Share | None = Field(None, description="The mean cosine between the two models' vectors.")
    min_neighbour_agreement: Share | None = Field(
        None, description="The share of samples that keep their nearest neighbour."
    )
    min_neighbour_accuracy: Share | None = Field(None, description="The share whose nearest neighbour has their label.")
    max_neighbour_drop: Share | None = Field(None, description="Neighbour accuracy lost against the source.")
    min_cosine: Share | None = Field(None, description="The cosine between the worst output and the source's.")
    min_sqnr_db: float | None = Field(None, description="The signal-to-quantization-noise ratio of the worst output.")
    max_cpu_ops: Count | None = Field(None, description="The number of operators left to the CPU.")
    max_partitions: Count | None = Field(None, description="The number of separate stretches of the graph on the NPU.")
    min_mac_share: Share | None = Field(None, description="The NPU's share of the multiply-accumulates.")
    max_size: Bytes | None = Field(None, description='The size of the deliverable: bytes, or as in "2 MB".')
    max_arena_bytes: Bytes | None = Field(None, description='Working memory: bytes, or as in "256 KiB".')
    max_latency_ms: float | None = Field(None, gt=0, description="Vela's estimate, which covers only the NPU's work.")
    waive: list[Annotated[CheckName, AnyCase]] = Field([], description="Checks and default limits to leave out.")

    @property
    def stated(self) -> dict[str, float]:
        return {name: limit for name, limit in self if name.startswith(BOUNDS) and limit is not None}


def further_limits(written: Mapping[str, Any], options: Collection[str]) -> list[str]:
    """The keys of a [validate] table that are limits on a metric with no field above. `options` are its driver's."""
    # What a user's own function or validator reports is known only once it has run.
    any_name = "function" in written or written.get("driver", "compare") != "compare"
    known = {*OTHER_METRICS.split(), *(f"source_{name[4:]}" for name in Limits.model_fields if name[:4] == "min_")}
    others = (key for key in written if key not in Limits.model_fields and key not in options)
    return [key for key in others if key.startswith(BOUNDS) and (any_name or key[4:] in known)]
