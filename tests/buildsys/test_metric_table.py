"""The table of metrics agrees with what the scorers measure, and the limits derive from it."""

import numpy as np
import pytest

from buildsys.project.recipe import further_limits, validation_with
from buildsys.verdict.limits import FLOORS, GOALS
from tests.outputs import measure
from tests.project import ROOT
from toolchains.metrics import table


def test_every_metric_takes_a_limit():
    fields = validation_with().model_fields
    for name, metric in table.metrics().items():
        keys = [f"{side}_{name}" for side in ("min", "max") if metric.limit in (side, "either")]
        assert all(key in fields or further_limits({key: 1}, ()) == [key] for key in keys), name


@pytest.mark.parametrize("key", ["max_top1_agreement", "min_source_top1_drop", "min_no_such_metric"])
def test_a_limit_that_makes_no_sense_is_no_key(key):
    assert key not in validation_with().model_fields and not further_limits({key: 1}, ())


@pytest.mark.parametrize("name", table.TASKS)
def test_a_tasks_headlines_and_default_limits_are_metrics_of_the_table(name):
    task = table.TASKS[name]
    assert {task.against_source.metric, task.against_labels.metric, task.drop} <= task.metrics.keys()
    assert next(iter(FLOORS[name])) == f"min_{task.against_source.metric}"
    assert {limit[4:] for limit in FLOORS[name] | GOALS[name]} <= table.ACCURACIES.keys()


def test_all_that_a_classifier_is_measured_by_is_in_the_table():
    scores = np.eye(10) * 9
    measured = {name for name, value in measure(scores, scores)["metrics"].items() if isinstance(value, int | float)}
    assert "top1_agreement" in measured and measured - {"nonfinite_values"} <= table.metrics().keys()


def test_the_manual_names_every_metric_of_a_task():
    page = (ROOT / "docs/metrics.md").read_text()
    assert [name for task in table.TASKS.values() for name in task.metrics if f"`{name}`" not in page] == []
