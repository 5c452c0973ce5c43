"""Takes the names of the user's samples out of what the report quotes. In doubt, it takes too much."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from buildsys.project.plan import Plan
from buildsys.report.variants import Variant
from buildsys.results import wording
from buildsys.results.stored import Manifest
from toolchains.errors import Mistake
from toolchains.samples.select import SAMPLE_SUFFIXES, SOUND_SUFFIXES, Selection, suffix_of

Hide = Callable[[str], str]

_HIDDEN = "(a sample)"
_SUFFIXES = (*SAMPLE_SUFFIXES, *SOUND_SUFFIXES)
_SHORTEST_STEM = 4
_CLAUSE = re.compile(r'(\n|"|: )')
_FILES = re.compile(r"(\d+ files? (?:changed|added|removed)) \(")


def without_samples(plan: Plan, variants: Sequence[Variant]) -> Iterator[Variant]:
    @cache
    def hider(selections: tuple[Selection, ...], wrapped: bool) -> Hide:
        own_code = wrapped or any(each.reader for each in selections)
        sets = [set(_paths(plan, each, own_code)) for each in selections]
        # A file that is a whole set has a name such as "calibration", which is a word in our messages.
        loose = {path for paths in sets if own_code and len(paths) > 1 for path in paths}
        return cache(_hider({path for paths in sets for path in paths}, loose))

    for each in variants:
        selections = filter(None, (each.planned.variant.calibration, each.planned.variant.validation))
        hide = hider(tuple(selections), any(choice.driver.opaque for choice in each.planned.choices.values()))
        yield replace(
            each,
            manifest=each.manifest and _manifest(each.manifest, hide),
            board=each.board and _manifest(each.board, hide),
            stale=[hide(_only_counts(reason)) for reason in each.stale],
            # A tool may print a sample's contents, or its name in any form.
            log=each.log and (each.log[0], None),
        )


def _paths(plan: Plan, selection: Selection, any_kind: bool) -> Iterator[str]:
    """Pattern by pattern, since the build may have failed on one of them."""
    for pattern in selection.patterns:
        part, found = replace(selection, patterns=(pattern,), limit=None), False
        with suppress(Mistake):
            yield from plan.files(part, _SUFFIXES)
            found = True
        if any_kind or not found:
            with suppress(Mistake):
                yield from plan.files(part)


def _hider(paths: Collection[str], loose: Collection[str]) -> Hide:
    """Our messages give a path or a file's name. A user's own code reads `loose`, and may leave out the suffix."""
    whole = _longest_first(path for path in paths if "/" in path)
    stems = tuple(map(_stem, paths))
    bare = _longest_first(each for each in map(_stem, loose) if len(each) >= _SHORTEST_STEM and not each.isdigit())
    suffixes = "|".join(map(re.escape, {*_SUFFIXES, *map(suffix_of, paths)} - {""}))
    sample = re.compile(rf"\S(?:{suffixes})\b", re.IGNORECASE)

    def clause(text: str) -> str:
        """The file may be gone by now, and its name may have spaces, so all that comes before its suffix goes."""
        ends = [found.end() for found in sample.finditer(text)]
        for label in re.finditer(r"\.txt\b", text, re.IGNORECASE):
            before = text[: label.start()]
            if "labels/" in before or before.endswith(stems):
                ends.append(label.end())
        return _HIDDEN + text[max(ends) :] if ends else text

    def hide(text: str) -> str:
        for path in whole:
            text = text.replace(path, _HIDDEN)
        text = "".join(map(clause, _CLAUSE.split(text)))
        for stem in (each for each in bare if each in text):
            text = re.sub(rf"(?<![^\W_]){re.escape(stem)}(?![^\W_])", _HIDDEN, text)
        return text

    return hide


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def _longest_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (-len(name), name))


def _only_counts(reason: str) -> str:
    """Of the files that changed."""
    found = list(_FILES.finditer(reason))
    return reason[: found[0].start()] + ", ".join(each[1] for each in found) if found else reason


def _manifest(manifest: Manifest, hide: Hide) -> Manifest:
    """A user's validator may name a metric after a file, and an option may name any file."""
    found = {key: [hide(wording.without_log(text)) for text in manifest[key]] for key in ("failures", "warnings")}
    hidden = manifest | found | {"metrics": {hide(name): each for name, each in manifest["metrics"].items()}}
    if built_from := manifest["built_from"]:
        stages = {
            name: each | {"options": _within(each["options"], hide)} for name, each in built_from["stages"].items()
        }
        hidden["built_from"] = built_from | {"stages": stages}
    return hidden


def _within(value: Any, hide: Hide) -> Any:
    if isinstance(value, dict):
        return {hide(key): _within(each, hide) for key, each in value.items()}
    if isinstance(value, list):
        return [_within(each, hide) for each in value]
    return hide(value) if isinstance(value, str) else value
