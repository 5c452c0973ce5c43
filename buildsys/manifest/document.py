"""A manifest read from a file, which may be old, damaged or no manifest at all."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from buildsys.project.layout import BOARD_MANIFEST
from buildsys.verdict.judge import NOT_MEASURED
from toolchains.errors import Mistake, brief

Manifest = Any
Count = Annotated[int, Field(ge=0, lt=2**63)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]

_LARGEST = 64 << 20


class Part(BaseModel):
    """Fields that a later release adds are left out."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Interval(Part):
    low: float | None
    high: float | None
    samples: Count

    @model_validator(mode="after")
    def _both_ends(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("an interval has one end")
        return self


_INTERVALS = TypeAdapter(dict[str, _Interval])


class _Tensor(Part):
    name: str
    shape: list[int | None]
    dtype: str
    scale: float | None = None
    zero_point: int | None = None
    axes: list[int] | None = None


class _Cause(Part):
    reason: str
    fix: str | None = None


class _Refusal(_Cause):
    op: str
    node: int | None = None
    output: str | None = None
    name: str | None = None


class _Placement(Part):
    evidence: str = "unknown"
    loads: bool | None = None
    accelerator_ops: Count | None = None
    cpu_ops: Count | None = None
    partitions: Count | None = None
    mac_share: float | None = None
    refusals: list[_Refusal] = []
    errors: list[_Cause] = []


class _Layer(Part):
    name: str
    op: str
    sqnr_db: float


class _LayerErrors(Part):
    samples: Count
    sqnr_db: list[Annotated[float, Field(ge=-200, le=200)] | None]
    reason: str | None = None


class _Tool(Part):
    identity: str = ""
    versions: dict[str, str] = {}


class _Source(Part):
    kind: str
    name: str
    digest: Digest | None = None
    revision: str | None = None


class _Files(Part):
    count: Count
    samples: Count | None = None
    digest: Digest


class _Stage(Part):
    driver: str
    options: dict[str, Any]
    finished: bool
    result: Digest | None = None


class _BuiltFrom(Part):
    source: _Source
    files: dict[str, _Files]
    stages: dict[str, _Stage]
    code: dict[str, str]


class _Blob(Part):
    digest: Digest
    size: Count


class _Board(Part):
    name: str
    contradictions: list[str] = []
    host: dict[str, Any] = {}
    """The fields that the board amended, as they were."""


class _Manifest(Part):
    recipe: str
    target: str
    passed: bool
    failures: list[str] = []
    warnings: list[str] = []
    bsp: str | None = None
    runtime: str | None = None
    needs_runtime: str | None = None
    delegate: str | None = None
    artifact: str | None = None
    digest: Digest | None = None
    size: Count | None = None
    precision: str | None = None
    inputs: list[_Tensor] = []
    outputs: list[_Tensor] = []
    preprocess: dict[str, Any] = {}
    task: str | None = None
    classes: Count | None = None
    headline: str | None = None
    accuracy: str = NOT_MEASURED
    metrics: dict[str, Any] = {}
    measured_on: str | None = None
    measured_in: str | None = None
    limits: dict[str, float] = {}
    default_limits: list[str] = []
    worst_layers: list[_Layer] = []
    placement: _Placement = _Placement()
    rewrites: list[str] = []
    tools: dict[str, _Tool] = {}
    built_from: _BuiltFrom | None = None
    examples: _Blob | None = None
    layer_errors: _LayerErrors | None = None
    device: _Board | None = None


def read(path: Path, shown: str) -> tuple[Manifest, Manifest | None]:
    """As the build left it, and as a board amended it. Each has every field, whichever release wrote it.

    Raises Mistake, in which the file is called `shown`.
    """
    built = _checked(_parsed(path, shown), shown)
    if board := built["device"] and built:
        host = dict(board["device"]["host"])
        metrics = board["metrics"] | {"latency_ms": host.pop("latency_ms", None)}
        built = _checked(board | host | {"metrics": metrics, "device": None}, shown)
    else:
        with suppress(Mistake):
            board = _checked(_parsed(path.with_name(BOARD_MANIFEST), shown), shown)
    if not (board and board["device"] and built["digest"] and board["digest"] == built["digest"]):
        return built, None
    if board["metrics"].get("latency_ms") == built["metrics"].get("latency_ms"):  # an estimate that it left in place
        board["metrics"].pop("latency_ms", None)
    return built, board


def _parsed(path: Path, shown: str) -> Manifest:
    try:
        with path.open("rb") as file:
            found = json.loads(file.read(_LARGEST))
    except OSError as error:
        raise Mistake(f"{shown} cannot be read: {error.strerror}.\nFix: check the path and its permissions") from None
    except (ValueError, RecursionError) as error:
        raise _not_one(shown, f"it is not JSON ({brief(error)})") from None
    if not isinstance(found, dict) or type(found.get("format")) is not int:
        raise _not_one(shown, 'it has no "format"')
    if found["format"] > 1:
        raise Mistake(f"{shown} has format {found['format']}, from a later modelmake.\nFix: upgrade modelmake")
    return found


def _checked(found: Manifest, shown: str) -> Manifest:
    within: tuple[str, ...] = ()
    try:
        checked, within = _Manifest.model_validate(found), ("metrics", "intervals")
        _INTERVALS.validate_python(checked.metrics.get("intervals", {}) if checked.task else {})
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, (*within, *first["loc"])))
        raise _not_one(shown, f'it has no "{field}"' if first["type"] == "missing" else f'"{field}" is wrong') from None
    return checked.model_dump()


def _not_one(shown: str, why: str) -> Mistake:
    return Mistake(f"{shown} is damaged, or is not a manifest: {why}.\nFix: use the manifest.json that `doit` writes")
