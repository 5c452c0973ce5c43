"""Takes out of a manifest whatever points at one of the user's samples."""

import posixpath
from collections.abc import Mapping
from typing import Any

from buildsys.project.plan import Plan
from buildsys.project.variants import PlannedVariant
from toolchains.samples.select import SAMPLE_SUFFIXES, SOUND_SUFFIXES, Selection

_FREE_TEXT = ("warnings", "checks", "metrics", "built_from")
"""A user's own function or validator may write anything there, and an option may name any file."""


def _files(plan: Plan, selection: Selection, opaque: bool) -> tuple[str, ...]:
    return plan.files(selection, None if opaque or selection.reader else (*SAMPLE_SUFFIXES, *SOUND_SUFFIXES))


def without_samples(plan: Plan, planned: PlannedVariant, manifest: Mapping[str, Any]) -> dict[str, Any]:
    opaque = any(choice.driver.opaque for choice in planned.choices.values())
    selections = filter(None, (planned.variant.calibration, planned.variant.validation))
    paths = {path for each in selections for path in _files(plan, each, opaque)}
    names = [*sorted(paths, key=_longest_first), *sorted(set(map(posixpath.basename, paths)), key=_longest_first)]

    def scrubbed(value: Any) -> Any:
        if isinstance(value, str):
            for name in names:
                value = value.replace(name, "(a sample)")
        elif isinstance(value, Mapping):
            return {scrubbed(key): scrubbed(each) for key, each in value.items() if key != "worst_samples"}
        return list(map(scrubbed, value)) if isinstance(value, list | tuple) else value

    return {**manifest, **{key: scrubbed(manifest[key]) for key in _FREE_TEXT}}


def _longest_first(name: str) -> tuple[int, str]:
    return -len(name), name
