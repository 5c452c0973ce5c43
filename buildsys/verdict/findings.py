"""What checks and limits look at, and what they say."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from buildsys.build.job import Outcome
from buildsys.project.limits import CheckName
from buildsys.project.variants import PlannedVariant
from toolchains.driver import Model
from toolchains.steps.calibration import CALIBRATED

PLACEMENT = ("cpu_ops", "partitions", "mac_share", "accelerator_ops")


def of_accuracy(metric: str) -> bool:
    costs = metric in ("size", "latency_ms") or metric.startswith(("npu_", "neutron_")) or metric.endswith("_bytes")
    return not costs and metric not in PLACEMENT


def value_of(metric: str, metrics: Mapping[str, Any], placement: Mapping[str, Any], size: int | None) -> float | None:
    """What a limit on that metric is held to: in a build, on a board, in a search and in the report."""
    found = metrics.get(metric, size if metric == "size" else placement.get(metric))
    if metric == "mac_share" and found is None:  # with all operators on one side, none need be counted
        found = 0 if placement.get("accelerator_ops") == 0 else 1 if placement.get("cpu_ops") == 0 else None
    return found if isinstance(found, int | float) and not isinstance(found, bool) else None


def value_in(manifest: Mapping[str, Any], metric: str) -> float | None:
    return value_of(metric, manifest["metrics"], manifest["placement"], manifest["size"])


@dataclass(frozen=True)
class Finding:
    check: CheckName | None
    """The name by which it can be waived, if it can."""
    fails: bool
    message: str
    tensor: str | None = None
    of_accuracy: bool = True


@dataclass(frozen=True)
class Build:
    """A variant that has been through every stage."""

    planned: PlannedVariant
    outcomes: Mapping[str, Outcome]
    size: int | None

    @property
    def model(self) -> Model:
        return self.outcomes["validate"].model

    @cached_property
    def calibration(self) -> Mapping[str, Any] | None:
        """The survey of the samples that it was calibrated on, if we prepared any."""
        surveys = (done.entry.data for done in self.outcomes["quantize"].actions)
        return next((each for each in surveys if "distinct" in each), None)

    @property
    def passed_through(self) -> bool:
        return self.outcomes["export"].model.precision in (*CALIBRATED, "dynamic-int8")

    def value(self, metric: str) -> float | None:
        return value_of(metric, self.model.metrics, vars(self.model.placement), self.size)

    def interval(self, metric: str) -> Mapping[str, Any]:
        """A wrapped validator has no task, and what it calls intervals may be anything."""
        return dict(self.model.metrics.get("intervals", {}).get(metric, {})) if self.model.measurement.task else {}
