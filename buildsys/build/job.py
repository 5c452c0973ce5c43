"""Carries a driver's step through one stage of one variant."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from buildsys.execute.keys import Facts
from buildsys.execute.sealing import unsealed
from buildsys.project.file_queries import Files, Look
from buildsys.project.plan import Plan
from cache.entry import Entry
from toolchains.action import Action, Product, Program, Result
from toolchains.driver import Model, Variant, drivers, exporter_for, load_driver
from toolchains.errors import Mistake
from toolchains.samples.select import Selection


@dataclass(frozen=True)
class Done:
    action: Action
    facts: Facts
    entry: Entry


Perform = Callable[[Action], Done]
Expect = Callable[[Callable[[], Action]], None]


@dataclass(frozen=True)
class Outcome:
    """What a stage leaves."""

    model: Model
    actions: tuple[Done, ...]
    warnings: tuple[str, ...]
    looks: tuple[Look, ...] = ()


class StageJob:
    """The `Job` that drivers see. `perform` runs an action, or only looks up what it gave last time."""

    def __init__(
        self,
        plan: Plan,
        variant: Variant,
        earlier: Mapping[str, Outcome],
        perform: Perform,
        expect: Expect | None = None,
    ) -> None:
        self.variant = variant
        self._plan = plan
        self._earlier = earlier
        self._perform = perform
        self._expect = expect
        self._actions: list[Done] = []
        self._warnings: list[str] = []
        self._looks: list[Look] = []

    def outcome(self, model: Model) -> Outcome:
        return Outcome(model, tuple(self._actions), tuple(self._warnings), tuple(self._looks))

    def after(self, stage: str) -> Model:
        return self._earlier[stage].model

    def run(self, action: Action) -> Result:
        if isinstance(action.tool, Program) and not action.shareable:  # it is known by where PATH leads
            for name in (action.tool.name, *([action.tool.file.path] if action.tool.file else ())):
                self._looks.append(name)
                self._plan.looks.which(name)
        done = self._perform(action)
        self._actions.append(done)
        self._warnings += map(str, done.entry.data.get("warnings", ()))
        outputs = done.entry.outputs.items()
        return Result(
            {name: Product(blob.digest, blob.size, action.name) for name, blob in outputs},
            unsealed(action, done.entry.data),
        )

    def expect(self, describe: Callable[[], Action]) -> None:
        if self._expect:
            self._expect(describe)

    def read(self, model: Model, suffix: str | None = None) -> Model:
        if model.opaque and (exporter := exporter_for(model.suffix)):
            driver = load_driver(exporter)
            model = replace(driver.steps["export"](self, model, driver.options()), name=model.name)
        if suffix is None or (model.suffix == suffix and not model.opaque):
            return model
        for _, driver in drivers():
            if convert := driver.converts.get((model.suffix, suffix)):
                return convert(self, model)
        raise Mistake(
            f"this stage needs a {suffix} model, and no driver makes one from {model.suffix or 'this file'}.\n"
            f"Fix: have the stage before it write a file whose name ends in .onnx or {suffix}"
        )

    def files(self, selection: Selection, suffixes: Collection[str] | None = None) -> tuple[str, ...]:
        self._looks.append(Files.of(selection, suffixes))
        return self._plan.files(selection, suffixes)

    def warn(self, message: str) -> None:
        self._warnings.append(message)
