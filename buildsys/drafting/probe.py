"""Runs tools on a model that is in no recipe yet. The results are cached, so the first build reuses them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from buildsys.build.actions import Actions, StageJob, StageResult
from buildsys.build.sources import source_model
from buildsys.execute import locking
from buildsys.execute.executor import Executor
from buildsys.execute.keys import KeyParts
from buildsys.execute.workspace import ActionFailed, InputChanged
from buildsys.project.lockfile import Unlocked
from buildsys.project.preflight import source_fault
from buildsys.project.recipe import Preprocess
from buildsys.project.sources import exporter_of, unknown_kind
from cache.entry import Entry
from cache.store import Lost
from toolchains.action import Action
from toolchains.driver import Model, Origin, Tensor, Variant
from toolchains.errors import Mistake, ToolFailure
from toolchains.formats import formats
from toolchains.formats.kinds import ARCHIVE
from toolchains.options import Options
from toolchains.registry import exporter_for, load_driver
from toolchains.samples.metadata import Metadata
from toolchains.samples.select import Selection
from toolchains.steps import trials

T = TypeVar("T")


class Description(Metadata, total=False):
    """What a driver's `describe` may say of a source."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    precision: str
    usual_shapes: Mapping[str, Sequence[int]]
    """Shapes for open inputs, which count where the samples do not fix them."""
    size_option: str
    """The key of [export] that takes a height and a width, if the driver takes no `shapes`."""
    joins_boxes: bool
    cut: Mapping[str, Any] | None
    part: str | None
    """The `part` to export, of a model that cannot be exported whole."""


class _Actions(Actions):
    """Shows one line for each thing that is being found out, however many tools that takes."""

    def __init__(self, task: str, executor: Executor) -> None:
        super().__init__(task, executor.keys)
        self.doing = ""
        self._shown: set[str] = set()
        self._executor = executor

    def result(self, action: Action, parts: KeyParts, timeout: float) -> Entry:
        def announce(delay: str | None) -> None:
            if (line := delay or self.doing) not in self._shown:
                self._shown.add(line)
                self._executor.listener.working(self.task, line)

        return self._executor.result(self.task, action, parts, timeout, announce).entry

    def lock(self, missing: Unlocked, timeout: float) -> None:
        locking.add(self._executor, self.task, missing, timeout)


class Probe:
    def __init__(self, executor: Executor, origin: Origin, name: str) -> None:
        """Fetches the source, and has its driver describe it."""
        self._plan = plan = executor.keys.plan
        self._actions = _Actions(name, executor)
        self._variant = Variant(plan.root, origin, "", "", Preprocess().model_dump(), None, None, plan.sdk_names)
        if origin.kind == "path" and (fault := source_fault(plan, origin.name)):
            raise Mistake(f"{origin.name} {fault}")
        if not exporter_of(plan.root, origin):
            raise Mistake(f"{origin.name} {unknown_kind(plan.root, origin.name)}")
        try:
            self._source = self._run("fetching it", lambda: source_model(plan, self._job()))
        except Mistake as mistake:  # There is no recipe yet in which to follow that advice.
            advice = re.sub(r"(set|with) file in \[source\]", r"\1 --file", str(mistake))
            raise Mistake(advice.replace("url in [source]", "the URL").replace(" in [source]", "")) from None
        if self._source.suffix == ARCHIVE or not (exporter := exporter_for(self._source.suffix)):
            raise Mistake(f"no driver reads what {origin.name} gives.\nFix: name the model's own file")
        self._driver = load_driver(exporter)
        describe = self._driver.describe or (lambda job, source: {})
        self.description = cast(Description, self._run("reading it", lambda: describe(self._job(), self._source)))

    @property
    def usual_layout(self) -> str:
        kind = formats().get(self._driver.writes or self._source.suffix)
        return kind.layout if kind else "nhwc"

    def survey(self, selection: Selection) -> Mapping[str, Any]:
        return self._run("looking at the samples", lambda: trials.survey(self._job(), selection))

    def export(self, options: Mapping[str, object]) -> Model:
        """`options` are the keys of [export]."""
        step, settings = self._driver.steps["export"], self._driver.options.model_validate(options)
        return self._run("running it", lambda: step(self._job(), self._source, settings))

    def rank(
        self, exported: Model, selection: Selection, tables: Sequence[Mapping[str, object]]
    ) -> Mapping[str, Any] | None:
        """Measures the model with each of those [preprocess] tables."""
        whole = (Preprocess.model_validate(each).model_dump() for each in tables)
        jobs = [self._job(exported, preprocess=each, scaling_from="recipe") for each in whole]
        if not self._run("looking for labels", lambda: trials.can_rank(jobs[0], exported, selection)):
            return None
        return self._run("trying the usual scalings", lambda: trials.rank(jobs, exported, selection))

    def _job(self, exported: Model | None = None, **changes: Any) -> StageJob:
        earlier = {"export": StageResult(exported, (), ())} if exported else {}
        return StageJob(replace(self._variant, **changes), earlier, self._actions, Options().timeout)

    def _run(self, doing: str, step: Callable[[], T]) -> T:
        self._actions.doing = doing
        losses: set[str] = set()
        while True:
            try:
                try:
                    return step()
                except Unlocked as missing:
                    self._actions.lock(missing, Options().timeout)
            except ActionFailed as failure:
                raise failure.plain() from None
            except InputChanged as path:
                raise Mistake(f"{path} changed while it was read.\nFix: try again") from None
            except Lost as lost:
                if str(lost) in losses:
                    raise ToolFailure("the cache keeps losing files.\nFix: try again") from None
                losses.add(str(lost))
                self._actions.finished.clear()
