"""Amends a variant's manifest with what a board made of it. The limits are applied afresh, as they are on the host."""

from collections.abc import Iterator

from buildsys.manifest.document import Device, HostVerdict, Manifest, Part, Placement
from buildsys.project.layout import BOARD_LOG
from buildsys.verdict import advice, limits
from toolchains.metrics.table import PLACEMENT


class BoardRun(Part):
    """What one board made of a deliverable. It is kept with the project, and never in a cache."""

    digest: str
    """The digest of the deliverable."""
    device: str
    log: str
    fault: str | None = None
    """Explains why the run failed, if it did."""
    placement: Placement = Placement.model_construct()
    """Only the fields that are set replace the build's."""
    latency_ms: float | None = None
    errors: dict[str, float | None] | None = None
    """The error in each output, if they were compared. None stands for an error that is beyond measure."""
    tolerances: dict[str, float] = {}
    summary: str = ""
    runtime: str | None = None
    contradictions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def wrong_outputs(self) -> dict[str, float | None]:
        errors = (self.errors or {}).items()
        return {name: error for name, error in errors if error is None or error > self.tolerances[name]}


def amended(built: Manifest, run: BoardRun) -> Manifest:
    """`Manifest.as_built` undoes this."""
    findings = [*_findings(built, run), *((False, text) for text in (*run.contradictions, *run.warnings))]
    failures, warnings = (
        [f"on {run.device}, {text}" for fails, text in findings if fails is kind] for kind in (True, False)
    )
    if not failures and (causes := advice.causes(run.placement.refusals)) and run.contradictions:
        warnings.append(f"on {run.device}, these ran on the CPU\n{causes}")
    host = built.model_dump(include=set(HostVerdict.model_fields), exclude_unset=True)
    device = Device(
        format=1,
        name=run.device,
        output_errors=run.errors,
        log=BOARD_LOG,
        host=HostVerdict(**host, latency_ms=built.metrics.get("latency_ms")),
        **run.model_dump(include={"summary", "runtime", "latency_ms", "tolerances", "contradictions"}),
    )
    return built.changed(
        passed=not failures,
        failures=failures,
        warnings=[*built.warnings, *warnings],
        metrics=built.metrics | run.model_dump(include={"latency_ms"}, exclude_none=True),
        placement=Placement(**built.placement.to_json() | run.placement.to_json()),
        device=device,
        **({} if run.errors is None else {"measured_on": "device", "measured_in": None}),
    )


def _findings(built: Manifest, run: BoardRun) -> Iterator[tuple[bool, str]]:
    """For each finding, gives whether it fails the variant, and its text."""
    if run.fault:
        yield True, run.fault
        return
    for name, error in run.wrong_outputs.items():
        how = "has another size, or NaN"
        fix = "check that the board's runtime is the release that it was built for, and try another precision"
        if error is not None:
            how = f"is off by {error:.3g} of its spread, and the tolerance is {run.tolerances[name]:g}"
            fix += f". If the difference is harmless, set tolerance in [device.{run.device}]"
        yield True, f'the output "{name}" is not the host\'s: it {how}.\nFix: {fix}'
    on_board = built.changed(metrics={"latency_ms": run.latency_ms}, placement=run.placement)
    for judged in limits.judged_in(on_board):
        name, metric = judged.limit.name, judged.limit.metric
        if metric not in (*PLACEMENT, "latency_ms"):
            continue
        if judged.value is None and name not in built.default_limits:
            yield False, f"{name} was not checked, since the log does not give {metric}"
        elif judged.missed:
            causes = advice.causes(run.placement.refusals) if metric in PLACEMENT else ""
            see_log = f"Fix: see {BOARD_LOG}, where `modelmake diagnose` tells what took the time; or change the limit"
            yield True, f"{judged.statement}\n{causes or see_log}"
