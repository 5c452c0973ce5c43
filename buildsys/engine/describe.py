"""Asks a driver about a model that is in no recipe yet."""

from collections.abc import Mapping
from typing import Any

from buildsys.engine.events import Listener
from buildsys.engine.job import Done, StageJob
from buildsys.engine.keys import Keys
from buildsys.engine.runner import Runner
from buildsys.engine.sources import source_model
from buildsys.engine.workspace import ActionFailed, InputChanged
from buildsys.project.plan import Plan
from cache.ledger import Ledger
from cache.memo import DigestMemo
from toolchains.action import Action
from toolchains.driver import Origin, Variant, load_driver
from toolchains.errors import Mistake


def describe_source(plan: Plan, source: str, exporter: str, listener: Listener) -> Mapping[str, Any]:
    """Writes nothing in the project."""
    driver = load_driver(exporter)
    if not driver.describe:
        return {}
    keys = Keys(plan, DigestMemo(Ledger(None)))
    runner = Runner(plan, keys, listener)

    def perform(action: Action) -> Done:
        def announce(delay: str | None) -> None:
            listener.working(source, delay or action.name)

        facts = keys.facts(action)
        return Done(action, facts, runner.result(source, action, facts, driver.options().timeout, announce).entry)

    job = StageJob(
        plan, Variant(plan.root, Origin("path", source), "", "", {}, None, None, plan.sdk_names), {}, perform
    )
    try:
        return driver.describe(job, source_model(plan, job))
    except ActionFailed as failure:
        raise failure.plain() from None
    except InputChanged as path:
        raise Mistake(f"{path} changed while it was read.\nFix: try again") from None
    finally:
        runner.close()
