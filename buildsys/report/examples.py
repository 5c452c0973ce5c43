"""Reads the worst samples from the local cache. They are never in a remote cache, nor in a variant's folder."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from buildsys.manifest.document import Part
from buildsys.project.layout import FOLDER
from buildsys.project.plan import Plan
from buildsys.report.variants import Variant
from cache import layout
from cache.digest import digest_bytes
from toolchains.errors import Mistake
from toolchains.samples.select import IMAGE_SUFFIXES, SAMPLE_SUFFIXES, suffix_of

_Picture = Annotated[str, Field(pattern=r"^data:image/(png|jpeg);base64,[A-Za-z0-9+/=]+$")]


class Prediction(Part):
    classes: list[tuple[int, float]] | None = None
    boxes: list[tuple[int, float, float, float, float, float]] | None = None
    """Each has a class, a score, and left, top, right and bottom as shares of the picture."""
    keypoints: list[tuple[float, float]] | None = None
    mask: _Picture | None = None
    characters: list[int] | None = None
    values: list[float] | None = None


class Example(Part):
    index: int
    label: int | None
    output: str
    sqnr_db: float
    source: Prediction
    built: Prediction
    picture: _Picture | None = None
    width: int = Field(320, gt=0)
    height: int = Field(320, gt=0)
    differs: _Picture | None = None
    differing_share: float = 0

    @property
    def curves(self) -> list[str]:
        """Draws both models' values on one scale, as points in a box of 100 by 100."""
        both = self.source.values or [], self.built.values or []
        low, high = min(both[0] + both[1], default=0), max(both[0] + both[1], default=0)
        return [
            " ".join(
                f"{100 * (x + end) / len(values):.1f},{96 - 92 * (y - low) / (high - low or 1):.1f}"
                for x, y in enumerate(values)
                for end in (0, 1)
            )
            for values in both
        ]


class _Examples(Part):
    format: Literal[1]
    samples: list[Example]


def load(plan: Plan, digest: str) -> list[Example] | None:
    """Gives None if the examples are not on this machine."""
    for store in (plan.settings.cache_dir, plan.root / FOLDER / "cache"):
        with suppress(OSError, ValidationError):
            if digest_bytes(data := (store / layout.path_of(layout.BLOBS, digest)).read_bytes()) == digest:
                return _Examples.model_validate_json(data).samples
    return None


def file_names(plan: Plan, variant: Variant) -> Sequence[str]:
    """Gives each sample's path, if each is a file of its own and the files are still those that were measured."""
    selection = variant.planned.variant.measuring
    if variant.stale or not variant.manifest or not selection or selection.reader:
        return ()
    with suppress(Mistake):
        paths = plan.files(selection, SAMPLE_SUFFIXES)
        if len(paths) == variant.manifest.metrics.get("samples") and all(
            suffix_of(each) in IMAGE_SUFFIXES for each in paths
        ):
            return paths
    return ()
