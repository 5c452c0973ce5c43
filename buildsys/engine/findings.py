"""What checks and limits look at, and what they say."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from buildsys.engine.job import Outcome
from buildsys.project.limits import CheckName
from buildsys.project.variants import PlannedVariant
from toolchains.driver import Model
from toolchains.steps.calibration import CALIBRATED

PLACEMENT = ("cpu_ops", "partitions", "mac_share", "accelerator_ops")


def of_accuracy(metric: str) -> bool:
    costs = metric in ("size", "latency_ms") or metric.startswith(("npu_", "neutron_")) or metric.endswith("_bytes")
    return not costs and metric not in PLACEMENT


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
        placement = self.model.placement
        found = self.model.metrics.get(metric, self.size if metric == "size" else getattr(placement, metric, None))
        if metric == "mac_share" and found is None and placement.accelerator_ops == 0:
            return 0
        if metric == "mac_share" and found is None and placement.cpu_ops == 0:
            return 1
        return found if isinstance(found, int | float) and not isinstance(found, bool) else None

    def interval(self, metric: str) -> Mapping[str, Any]:
        """A wrapped validator has no task, and what it calls intervals may be anything."""
        return dict(self.model.metrics.get("intervals", {}).get(metric, {})) if self.model.task else {}
