"""`modelmake inspect` says what a model is, and what each target will make of it."""

import json

from buildsys.inspection import text
from buildsys.inspection.models import open_model
from buildsys.inspection.verdicts import verdict
from buildsys.project.layout import find_root
from buildsys.project.problems import Problems
from buildsys.project.targets import Targets
from toolchains.errors import Mistake


def run(file: str, target: str | None, as_json: bool) -> str:
    problems = Problems()
    targets = Targets(find_root(), problems)
    if target is not None and (fault := targets.fault(target)):
        raise Mistake(fault)
    chosen = list(filter(None, map(targets.get, [target] if target else targets.buildable)))
    problems.raise_any()

    model = open_model(file)
    verdicts = [verdict(model, each, try_rewrites=bool(target)) for each in chosen]
    if not as_json:
        return text.report(model.facts, verdicts, detailed=bool(target))
    if target:
        (only,) = verdicts
        return json.dumps(model.facts | only | {"warnings": model.facts["warnings"] + only["warnings"]}, indent=2)
    return json.dumps(
        model.facts | {"placement": None, "targets": {each["target"]: each for each in verdicts}}, indent=2
    )
