"""Leaves a receipt for each recipe that a run has read."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from buildsys.build.builder import Builder
from buildsys.build.contents import digest_of
from buildsys.build.job import Outcome
from buildsys.build.receipts import Receipt, Receipts
from buildsys.build.stages import Task, action_names
from buildsys.console.summary import row_of
from buildsys.project.documents import Document, read_text
from buildsys.project.file_queries import Files, Look
from buildsys.project.plan import PlannedRecipe
from buildsys.project.preflight import named_samples
from buildsys.project.problems import Problems
from buildsys.project.variants import PlannedVariant
from toolchains.action import Program, sdk_of
from toolchains.driver import is_built_in, target_folders
from toolchains.errors import Mistake
from toolchains.targets import profile_files


class _Unsure(Exception):
    """It rests on something that a receipt cannot hold."""


def issue(receipts: Receipts, builder: Builder) -> None:
    if builder.plan.newly_locked or builder.plan.settings.push:  # the next run has those to see to as well
        return
    if receipts.settings_changed():
        return
    receipts.keep(dict(_Issuer(receipts, builder).every()))


class _Issuer:
    def __init__(self, receipts: Receipts, builder: Builder) -> None:
        self._receipts = receipts
        self._builder = builder
        self._plan = builder.plan
        self._last = {task.variants[0]: task for task in builder.finished if task.stage == "validate"}
        self._foreign_targets = {f"built-in {path.name}" for path in profile_files(*target_folders()).values()}
        self._answer = cache(lambda look: self._plan.looks.answer(look, builder.keys.keyed))
        self._covered = cache(self._covered_by)

    def every(self) -> Iterator[tuple[str, Receipt]]:
        for file, layers in self._plan.read.items():
            recipe = self._plan.recipes.get(Path(file).stem)
            with suppress(_Unsure, Mistake):
                if recipe and not all(map(self._is_built_in, recipe.variants)):
                    continue
                documents = {layer.document.name: self._digest_of(layer.document) for layer in layers.layers}
                receipt = Receipt(self._receipts.stamp, documents, bool(recipe and recipe.recipe.manual))
                if not self._receipts.checked(file):
                    yield file, receipt
                if recipe and all(map(self._has_passed, recipe.variants)):
                    yield file, self._passed(receipt, recipe)

    def _has_passed(self, planned: PlannedVariant) -> bool:
        """A board may have failed it since it was validated."""
        return planned in self._last and self._builder.manifests[planned]["passed"]

    def _is_built_in(self, planned: PlannedVariant) -> bool:
        """Nothing tells what a plug-in looks at, or when it is edited."""
        profiles = {layer.document.name for layer in planned.target.layers.layers}
        return not profiles & self._foreign_targets and all(is_built_in(each.name) for each in planned.choices.values())

    def _digest_of(self, document: Document) -> str:
        digest = self._receipts.hashed(document.name)
        same_text = read_text(self._plan.root / document.name, document.name, Problems()) == document.text
        if not (digest and same_text and digest == self._builder.keys.current(document.name)):
            raise _Unsure  # it was edited during the run
        return digest

    def _passed(self, receipt: Receipt, recipe: PlannedRecipe) -> Receipt:
        builder = self._builder
        files: dict[str, str] = {}
        tasks = dict.fromkeys(task for planned in recipe.variants for task in self._last[planned].chain)
        outcomes = [outcome for task in tasks for outcome in builder.finished[task].values()]
        named = (look for _, look, _ in named_samples(recipe))  # they must be there, even if no action reads them
        looks = tuple(dict.fromkeys([*(look for outcome in outcomes for look in outcome.looks), *named]))
        for outcome in outcomes:
            files |= self._inputs(outcome, self._covered(looks))
        for task in tasks:
            files |= self._outputs(task) if task.stage in ("export", "validate") else {}
        return receipt._replace(
            rows=[row_of(planned, builder.manifests[planned], builder.outgoing) for planned in recipe.variants],
            actions=[(task.name, name) for task in tasks for name in action_names(builder.finished[task])],
            files=files,
            looks=[(look, self._answer(look)) for look in looks],
            programs=any(isinstance(done.action.tool, Program) for outcome in outcomes for done in outcome.actions),
        )

    def _covered_by(self, looks: tuple[Look, ...]) -> set[str]:
        return {path for look in looks if isinstance(look, Files) for path in self._plan.looks.found(look).paths}

    def _inputs(self, outcome: Outcome, covered: set[str]) -> Mapping[str, str]:
        files: dict[str, str] = {}
        keys = self._builder.keys
        for done in outcome.actions:
            # An SDK with no path is known by the lock alone. One that is here must be held to the lock in every run.
            sdk = sdk_of(done.action)
            if (sdk and self._plan.settings.sdk_path(sdk)) or not done.action.worker.module.startswith("toolchains."):
                raise _Unsure
            for group in done.facts.files.values():
                # A look's answer has the digests that the run ended with, and the action may have read others.
                if any(path in group and group[path] != keys.keyed(path) for path in keys.changed):
                    raise _Unsure
                files |= {path: group[path] for path in sorted(group.keys() - covered)}
        return files

    def _outputs(self, task: Task) -> Mapping[str, str]:
        return {f"{task.folder}/{name}": digest_of(content) for name, content in self._builder.published[task].items()}
