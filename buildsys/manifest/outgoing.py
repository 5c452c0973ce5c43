"""Filters the files that a build makes for others: manifests, packages, CI's files, the report and `diff`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

from buildsys.manifest import redaction
from buildsys.manifest.document import Manifest, Values
from buildsys.manifest.redaction import HIDDEN, names_hidden, parts_of, words_replaced
from buildsys.project.plan import Plan
from toolchains.errors import Mistake
from toolchains.registry import is_built_in
from toolchains.samples.select import SAMPLE_SUFFIXES, SOUND_SUFFIXES, Selection, may_be_sample

_QUOTED_LOG = re.compile(r"\n *\| .*")
_RAISED = re.compile(r"(\.py:\w+: \w+(?: on sample \d+)?): .*")
"""This is how `toolchains.user_code` tells of an exception in a user's function."""
_LISTED = re.compile(r'".*"(?= names no sample)')
_CHANGED_FILES = re.compile(r"(\d+ files? (?:changed|added|removed)) \(")
_INPUTS = "inputs"
_OUR_METRICS = ("samples", "labelled_samples", "samples_from", "worst_samples", "outputs", "intervals")


def without_log(message: str) -> str:
    return _QUOTED_LOG.sub("", message)


class Outgoing:
    """Removes the builder's paths from everything, and the samples from what is `public` or, with `private_samples`,
    from everything.

    Each `recipe` says whose samples a text may speak of. A name that the plan lacks stands for all the recipes.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._paths = redaction.paths_hidden(plan)
        self._of_recipe = cache(self._samples_of)
        self._of_selections = cache(partial(_Samples, plan))

    def text(self, recipe: str, text: str, public: bool) -> str:
        if self._hides_samples(public):
            text = self._of_recipe(recipe).hidden(text)
        return self._paths(text)

    def value(self, recipe: str, value: Any, public: bool) -> Any:
        return redaction.everywhere(value, lambda text: self.text(recipe, text, public))

    def reason(self, recipe: str, reason: str, public: bool) -> str:
        """Filters the reason why a task is stale. The files that it names may be gone, so only their numbers stay."""
        if self._hides_samples(public) and (found := list(_CHANGED_FILES.finditer(reason))):
            reason = reason[: found[0].start()] + ", ".join(each[1] for each in found)
        return self.text(recipe, reason, public)

    def manifest(self, manifest: Manifest, public: bool) -> Manifest:
        filtered = partial(self.value, manifest.recipe, public=public)
        manifest = manifest.changed(failures=filtered(manifest.failures), warnings=filtered(manifest.warnings))
        if built_from := manifest.built_from:
            stages = {name: stage.changed(options=filtered(stage.options)) for name, stage in built_from.stages.items()}
            source = built_from.source.changed(name=self._paths(built_from.source.name))
            manifest = manifest.changed(built_from=built_from.changed(source=source, stages=stages))
        return self._with_metrics_hidden(manifest) if self._hides_samples(public) else manifest

    def earlier(self, before: Manifest, after: Manifest, public: bool) -> Manifest:
        """A metric that a user's validator has since dropped may be named after a sample that is no longer listed."""
        if before.task or not self._hides_samples(public):
            return before
        kept = {*after.metrics, *(limit[4:] for limit in before.limits)}
        return before.changed(metrics={name: each for name, each in before.metrics.items() if name in kept})

    def _hides_samples(self, public: bool) -> bool:
        return public or self._plan.settings.private_samples

    def _with_metrics_hidden(self, manifest: Manifest) -> Manifest:
        """A user's validator may name a metric after a file."""
        recipe, metrics = manifest.recipe, manifest.metrics
        names: dict[str, str] = {}
        for name in dict.fromkeys([*metrics, *(limit[4:] for limit in manifest.limits)]):
            if name not in _OUR_METRICS and (hidden := self._of_recipe(recipe).metric(name)) != name:
                names[name] = f"{hidden} {len(names) + 1}" if hidden in names.values() else hidden

        def renamed(by_metric: Values) -> Values:
            return {names.get(name, name): each for name, each in by_metric.items()}

        if self._plan.settings.private_samples:
            metrics = {name: each for name, each in metrics.items() if name != "worst_samples"}
        if not manifest.task:
            metrics = {name: self.value(recipe, each, True) for name, each in metrics.items()}
        elif "intervals" in metrics:
            metrics = {**metrics, "intervals": renamed(metrics["intervals"])}
        limits = {name[:4] + names.get(name[4:], name[4:]): bound for name, bound in manifest.limits.items()}
        headline = manifest.headline and names.get(manifest.headline, manifest.headline)
        return manifest.changed(metrics=renamed(metrics), limits=limits, headline=headline)

    def _samples_of(self, recipe: str) -> "_Samples":
        recipes = [self._plan.recipes[recipe]] if recipe in self._plan.recipes else list(self._plan.recipes.values())
        variants = [planned for each in recipes for planned in each.variants]
        stated = (each.recipe.calibration.selection("calibration") for each in recipes)
        choices = [choice for planned in variants for choice in planned.choices.values()]
        given = dict.fromkeys(
            tuple(getattr(each.options, "inputs", None) or ()) for each in choices if each.driver.opaque
        )
        named = (*stated, *(each.variant.validation for each in variants), *map(self._among_inputs, given))
        selections = tuple(dict.fromkeys(filter(None, named)))
        own_code = any(each.reader for each in selections) or any(
            each.driver.opaque or not is_built_in(each.name) or getattr(each.options, "function", None)
            for each in choices
        )
        return self._of_selections(selections, bool(selections and own_code))

    def _among_inputs(self, patterns: tuple[str, ...]) -> Selection | None:
        """A wrapped tool's `inputs`, if they may hold a sample."""
        selection = Selection(_INPUTS, patterns, hidden=True)
        with suppress(Mistake):
            return selection if patterns and any(map(may_be_sample, self._plan.files(selection))) else None
        return None


class _Samples:
    """The samples of some selections. They are listed only when a text may name one."""

    def __init__(self, plan: Plan, selections: tuple[Selection, ...], own_code: bool) -> None:
        """With `own_code`, a program of the user's reads them, and may say anything about them."""
        self._plan = plan
        self._selections = selections
        self._own_code = own_code

    def hidden(self, text: str) -> str:
        if self._own_code:
            text = _RAISED.sub(r"\1", without_log(text))
        return self._hide(_LISTED.sub(f'"{HIDDEN}"', text))

    def metric(self, name: str) -> str:
        return self._hide(words_replaced(name, self._parts, lambda part: HIDDEN)) if self._own_code else name

    @cached_property
    def _sets(self) -> list[set[str]]:
        return [
            {path for path in self._listed(each) if each.label != _INPUTS or may_be_sample(path)}
            for each in self._selections
        ]

    @cached_property
    def _parts(self) -> set[str]:
        """The words that may stand for a sample. Very short ones are left out, since "top_1" has a "1" in it."""
        return {part for paths in self._sets for part in parts_of(paths) if len(part) > 2}

    @cached_property
    def _hide(self) -> redaction.Hide:
        # A file that is a whole set has a name such as "calibration", which is a word in our messages.
        loose = {path for paths in self._sets if self._own_code and len(paths) > 1 for path in paths}
        return cache(names_hidden(set().union(*self._sets), loose))

    def _listed(self, selection: Selection) -> Iterator[str]:
        """Lists the files one pattern at a time, since the build may have failed on one of the patterns."""
        for pattern in selection.patterns:
            whole, found = replace(selection, patterns=(pattern,), limit=None, holdout=None), False
            with suppress(Mistake):
                yield from self._plan.files(whole, (*SAMPLE_SUFFIXES, *SOUND_SUFFIXES))
                found = True
            if self._own_code or not found:
                with suppress(Mistake):
                    yield from self._plan.files(whole)
