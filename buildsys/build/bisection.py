"""Finds the layer on which a converter or a compiler has failed, and a cure, by building parts of the source.

Each trial goes through the same drivers as the build, on a few samples, up to the end of the compile stage. So the
layer is one of the source, whatever the tools have made of it, and a cure is named only once it has compiled.
"""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from buildsys.build.actions import StageResult
from buildsys.build.stages import Stages, Task, tasks_of
from buildsys.build.trial_actions import Budget, OutOfTime, TrialActions
from buildsys.execute.workspace import InputChanged
from buildsys.project.changes import replanned
from buildsys.project.variants import PlannedVariant
from buildsys.verdict import advice, cuts
from cache.store import Lost
from toolchains.errors import Mistake, ToolFailure
from toolchains.formats.layers import Layer, find, from_on, shown
from toolchains.steps import layers

_SECONDS = 180
_SAMPLES = 4


def _kind(error: Exception) -> str:
    """Two failures are the same if they differ only in names, and in numbers other than a signal's."""
    return re.sub(r""""[^"]*"|'[^']*'|(?<!signal )(?<!\d)-?\d[\d.]*""", "", str(error).partition("\n")[0])


class Bisection:
    def __init__(self, budget: Budget, stages: Stages, task: Task, failure: Exception) -> None:
        self.is_sure = False
        """True once it has found the layer at fault."""
        self._budget = budget
        self._plan = budget.executor.keys.plan
        self._task = task
        self._planned = task.variants[0]
        self._failure = failure
        self._exported = stages.results(task.chain[0], self._planned)["export"].model
        self._job = stages.job(task.chain[0], self._planned, TrialActions(task.name, budget), "export")
        self._layers: list[Layer] = []
        self._tried: dict[tuple[object, ...], Exception | None] = {}

    def advice(self) -> str | None:
        """Gives the lines that name the layer and the fix, or None if the failure cannot be laid to the graph."""
        self._budget.deadline = time.monotonic() + _SECONDS
        try:
            with suppress(Mistake, ToolFailure, Lost, InputChanged):
                self._layers = layers.listed(self._job, self._exported)
                if self._layers and (place := self._culprit()) is not None:
                    return self._worded(place)
        except OutOfTime:
            return "The search for the layer at fault has run out of time. The next build goes on with it."
        return None

    def _culprit(self) -> int | None:
        count = len(self._layers)
        sound, faulty = 0, count  # These count the layers of the longest part that builds, and the shortest that fails.
        named = find(self._layers, re.findall(r'"([^"]+)"', str(self._failure).partition("\n")[0]))
        guesses = [place + more for place in named[:1] if place is not None for more in (0, 1)]
        while faulty - sound > 1:
            middle = next((each for each in guesses if sound < each < faulty), (sound + faulty) // 2)
            sound, faulty = (sound, middle) if self._fails(range(middle, count)) else (middle, faulty)
        return faulty - 1 if faulty < count or self._fails(()) else None

    def _worded(self, place: int) -> str:
        layer, cures = shown(self._layers[place]), list[str]()
        last = f"replace that {self._layers[place]['op']} in the source"
        with suppress(OutOfTime):
            cures += self._setting()
            cures += self._cut(place)
        if not place and not cures:  # Nothing has built, so the cause may lie outside the model.
            doubt = "That layer is the cause, unless the tool fails on every model"
            fix = "" if "\nFix: " in str(self._failure) else f"\nFix: {last}"
            return f"It fails even on the source's first layer alone, {layer}. {doubt}.{fix}"
        cures.append(last)
        self.is_sure = True
        return f"Building parts of the graph shows that it fails at the source's {layer}.\nFix: {'; or '.join(cures)}"

    def _setting(self) -> Iterator[str]:
        """Gives the first line with which the whole model compiles, if there is one."""
        planned = self._planned
        for table, key, value in advice.settings_to_try(planned):
            other = replanned(self._plan, planned, {f"{table}.{key}".lstrip("."): value})
            if other and not self._trial(other, ()):
                yield planned.setting(key, value, table) + ", if the board can have that" * (key == "bsp")
                return

    def _cut(self, place: int) -> Iterator[str]:
        """Gives the line that keeps most of the graph. Layers beside the faulty one may have the same fault."""
        count = len(self._layers)
        for dropped in (from_on(self._layers, [place]), range(place, count)):
            outputs = self._outputs(dropped)
            if (line := cuts.line(self._planned, self._exported, outputs)) and not self._trial(self._planned, outputs):
                yield f"{line}, which leaves {len(dropped)} of the {count} layers to your application"
                return

    def _outputs(self, dropped: Collection[int]) -> list[str]:
        return cuts.outputs_without(self._layers, dropped, self._exported)

    def _fails(self, dropped: Collection[int]) -> bool:
        """A part may fail in a way of its own, as when it is too small to have anything for the NPU."""
        outputs = self._outputs(dropped) if dropped else []
        error = self._trial(self._planned, outputs) if outputs or not dropped else None
        return error is not None and _kind(error) == _kind(self._failure)

    def _trial(self, planned: PlannedVariant, outputs: Sequence[str]) -> Exception | None:
        """Builds the graph up to `outputs`, or else all of it. Gives what went wrong."""
        if (key := (planned, *outputs)) not in self._tried:
            news = f"looking for the layer at fault and a cure, trial {len(self._tried) + 1}"
            try:
                self._build(planned, outputs, news)
                self._tried[key] = None
            except (Mistake, ToolFailure) as error:
                self._tried[key] = error
        return self._tried[key]

    def _build(self, planned: PlannedVariant, outputs: Sequence[str], news: str) -> None:
        if given := planned.variant.calibration:
            few = replace(given, limit=min(given.limit or _SAMPLES, _SAMPLES), holdout=None)
            planned = replace(planned, variant=replace(planned.variant, calibration=few))
        recipe = replace(self._plan.recipes[planned.recipe], variants=(planned,))
        export, *later, _ = tasks_of(replace(self._plan, recipes={"": recipe})).values()
        stages, model = (
            Stages(self._plan),
            layers.cut(self._job, self._exported, outputs) if outputs else self._exported,
        )
        stages.finished[export] = {planned: StageResult(model, (), ())}
        for task in later:
            stages.finished[task] = stages.run(task, TrialActions(self._task.name, self._budget, news))
        if errors := stages.finished[later[-1]][planned].model.placement.errors:
            raise Mistake(errors[0]["reason"])
