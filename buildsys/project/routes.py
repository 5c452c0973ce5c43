"""Follows a variant's model through its formats, as far as they can be told before any tool starts."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from buildsys.project.sources import source_suffix
from toolchains.driver import Driver, Variant
from toolchains.options import Options
from toolchains.registry import exporter_for, load_driver
from toolchains.routes import Hop, hops_from, route
from toolchains.samples.select import suffix_of


class Leg(NamedTuple):
    """How the model gets from the stage before to the driver of this one."""

    stage: str
    given: str | None
    """The suffix of the model that arrives, or None if only the build will show it."""
    reader: Driver | None
    """The exporter that checks the model first, since a wrapped tool has written it."""
    hops: list[Hop] | None
    """The conversions that it may need, or None if there is no route."""


def legs(variant: Variant, stages: Mapping[str, tuple[Driver, Options]]) -> Iterator[Leg]:
    suffix: str | None = source_suffix(variant.root, variant.origin)
    unchecked, before = True, None
    for stage, (driver, options) in stages.items():
        if stage == "export":
            unchecked = not driver.describe and not driver.writes
            suffix = suffix if not driver.suffixes or exporter_for(suffix or "") else None
        elif (driver.environments or driver.takes) and driver is not before:  # One driver may do two stages.
            name = exporter_for(suffix) if suffix and unchecked else None
            reader = load_driver(name) if name else None
            suffix, unchecked = _after_reading(reader, suffix), False
            hops = _hops(suffix, driver) if stage != "validate" else []
            yield Leg(stage, suffix, reader, hops)
            suffix = hops[-1].gives if hops and suffix and driver.takes else suffix
        if output := getattr(options, "output", None):
            suffix, unchecked = suffix_of(output), True
        suffix, before = driver.writes or suffix, driver


def _after_reading(reader: Driver | None, suffix: str | None) -> str | None:
    if reader and not reader.describe:  # It is an archive, which may hold any model.
        return None
    return (reader and reader.writes) or suffix


def _hops(suffix: str | None, driver: Driver) -> list[Hop] | None:
    if not suffix:
        return []
    return route(suffix, driver.takes) if driver.takes else hops_from(suffix)


def no_route(leg: Leg, name: str, driver: Driver) -> str:
    wanted = " or ".join(driver.takes)
    return (
        f'the driver "{name}" reads {wanted}, and nothing converts the {leg.given} model of the stage before to that.\n'
        f"Fix: have that stage write a file whose name ends in {wanted}, or set another driver here"
    )
