"""Reads what a board printed: where the model ran, what went wrong, and what to change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from toolchains.formats.tflite.kernels import first_runtime
from toolchains.placement.logs import figures
from toolchains.placement.logs.errors import Quote
from toolchains.placement.logs.figures import Refusal, Tensor
from toolchains.placement.logs.rules import Delegate, Note, Use, knowledge
from toolchains.placement.logs.scan import Evidence, Hit, scan

ANY_TARGET = "YOUR_BOARD"


@dataclass(frozen=True)
class Finding:
    line: int
    text: str


@dataclass(frozen=True)
class Run:
    """What a log says of one run. None always means that the log does not say."""

    first_line: int
    last_line: int
    tool: str
    model: str | None
    runtime: str | None
    accelerator: str | None
    npu_used: Use
    npu_proved: bool  # If this is false, `npu_used` is only the likeliest reading
    summary: str
    failed: bool
    on_accelerator: bool  # the figures are about a delegate other than the CPU's
    extent: str | None  # how much that took: all, some or none
    delegated_nodes: int | None
    total_nodes: int | None
    partitions: int | None  # those of the delegate, not counting the CPU's
    latency_ms: float | None
    cpu_ops: dict[str, int] | None  # nodes by operator, from the profiling table
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    refusals: tuple[Refusal, ...]
    proved: tuple[Finding, ...]
    likely: tuple[str, ...]
    fixes: tuple[str, ...]
    unplaced: tuple[Quote, ...]  # the error lines that no rule explains


def diagnose(lines: Iterable[str], target: str | None = None) -> tuple[Run, ...]:
    """Gives one result for each run in the log, and none for an unrelated text.

    An item of `lines` may be several whole lines, as `scan.blocks_of` gives them, which is faster.
    """
    return read(lines, target)[0]


def read(lines: Iterable[str], target: str | None = None) -> tuple[tuple[Run, ...], tuple[Quote, ...]]:
    """Gives what `diagnose` does, and the error lines of a log in which it recognises no run."""
    runs, errors = scan(lines)
    return tuple(_explain(evidence, target) for evidence in runs), errors


def _filled(sentence: str, values: Mapping[str, str]) -> str:
    try:
        return sentence.format_map(values)
    except KeyError:
        return ""


@dataclass
class _Account:
    """The sentences that have been said of a run so far."""

    tags: dict[str, int]  # each with the line that set it
    values: dict[str, str]
    proved: dict[str, int] = field(default_factory=dict)
    likely: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)

    def say(self, note: Note, line: int, values: Mapping[str, str]) -> str:
        """Returns the fix, for the caller to place."""
        if not note.holds(self.tags):
            return ""
        proved, likely, fix = (
            _filled(text, {**self.values, **values}) for text in (note.proved, note.likely, note.fix)
        )
        self.proved.setdefault(proved, line)
        self.likely.append(likely)
        return fix

    def refuse(self, found: Sequence[Refusal]) -> tuple[Refusal, ...]:
        self.proved |= _sentences(found)
        cured = []
        cures: dict[str, list[str]] = {}
        for refusal in found:
            oldest = first_runtime(refusal.op, refusal.version) if refusal.op and refusal.version else None
            values = {"op": refusal.label} | ({"first_runtime": oldest} if oldest else {})
            reasons = knowledge().reasons_for(f"{refusal.label}: {refusal.reason}", self.tags)
            fixes = [self.say(rule, refusal.line, values) for rule in reasons]
            cured.append(replace(refusal, fix=next(filter(None, fixes))))
            cures.setdefault(cured[-1].fix, []).extend([refusal.op] if refusal.op else [])
        self.fixes += [f"{', '.join(dict.fromkeys(ops))}: {fix}" if ops else fix for fix, ops in cures.items()]
        return tuple(cured)


def _sentences(found: Sequence[Refusal]) -> dict[str, int]:
    """Gives a sentence for each reason, with the number of its first line."""
    groups: dict[str, list[Refusal]] = {}
    for refusal in found:
        groups.setdefault(refusal.reason, []).append(refusal)
    said = {}
    for reason, group in groups.items():
        ops = ", ".join(one.label + (f" ({one.times} times)" if one.times > 1 else "") for one in group)
        said[f"Refused {ops}{': ' if reason else ''}{reason}."] = group[0].line
    return said


def _values(hit: Hit) -> dict[str, str]:
    """Sentences give times in milliseconds, and delegates by their titles."""
    times = {f"{name[:-3]}_ms": f"{float(us) / 1000:g}" for name, us in hit.values.items() if name.endswith("_us")}
    delegate = figures.delegate_of(hit)
    return hit.values | times | ({"delegate": delegate.title} if delegate else {})


def _tags(hits: Sequence[Hit], delegate: Delegate | None, share: figures.Share) -> dict[str, int]:
    own = figures.lines_about(delegate, hits)
    tags = {tag: hit.line for hit in reversed(hits) for tag in (*hit.rule.tags, hit.rule.tool, hit.rule.kind)}
    # A line's kind is about its own delegate, which need not be the main one.
    tags = {tag: line for tag, line in tags.items() if tag not in ("", "all", "some", "none")}
    if delegate:
        derived = [delegate.id, delegate.hardware, "has-delegate", f"took-{share.extent or 'unknown'}"]
        if share.delegated and share.partitions:
            derived.append("one-node-each" if share.delegated <= share.partitions else "many-nodes-each")
        tags = dict.fromkeys(derived, own[-1].line) | tags
    last = max(hit.line for hit in hits if not hit.rule.weak)
    return tags | {f"ends-{tag}": last for hit in hits if hit.line == last for tag in hit.rule.tags}


def _described(role: str, tensor: Tensor) -> str:
    parts = [
        " ".join(filter(None, (tensor.dtype, str(list(tensor.shape)) if tensor.shape else ""))),
        f"scale {tensor.scale:g}, zero point {tensor.zero_point or 0}" if tensor.scale else "",
        "" if tensor.bytes is None else f"{tensor.bytes} bytes",
    ]
    return f"{role.title()}{f' {tensor.name}' if tensor.name else ''}: {', '.join(filter(None, parts))}."


def _profiled(table: figures.Profile) -> str:
    if not table.cpu_ops:
        return "The profile shows no operator on the CPU."
    listed = ", ".join(f"{op} x{count}" if count > 1 else op for op, count in table.cpu_ops.items())
    return f"The profile shows {min(table.cpu_percent, 100):.1f}% of the time on the CPU, in {listed}."


def _explain(evidence: Evidence, target: str | None) -> Run:
    """Applies the rules' sentences and verdicts to one run's lines."""
    known, hits = knowledge(), evidence.hits
    delegate, table, latency = figures.main_delegate(hits), figures.profile(hits), figures.latency_ms(hits)
    share = figures.share(figures.lines_about(delegate, hits), table)
    tags = _tags(hits, delegate, share)
    if table and not table.delegate_rows:
        tags["cpu-profile"] = table.line
    values = {name: value for hit in reversed(hits) for name, value in _values(hit).items()}
    values["target"] = target or next((board.target for board in known.boards if board.holds(tags)), ANY_TARGET)
    values |= {"delegate": delegate.title} if delegate else {}
    values |= {} if latency is None else {"latency_ms": f"{latency:g}"}

    account = _Account(tags, values)
    refused = account.refuse(figures.refused(hits))
    account.fixes += [account.say(hit.rule, hit.line, _values(hit)) for hit in hits]
    verdict = next(verdict for verdict in known.verdicts if verdict.holds(tags))
    last_resort, *fixes = (
        account.say(note, tags[note.when[0]] if note.when else evidence.last_line, {})
        for note in (verdict, *known.notes)
        if note.holds(tags)
    )
    account.fixes += [*fixes, last_resort]
    edges = {role: figures.tensors(hits, role) for role in ("input", "output")}
    account.proved |= {_described(role, tensor): line for role in edges for line, tensor in edges[role]}
    account.proved |= {_profiled(table): table.line} if table else {}

    findings = [Finding(line, text) for text, line in account.proved.items() if text]
    explained = {hit.line for hit in hits if hit.rule.proved}
    return Run(
        first_line=hits[0].line,
        last_line=evidence.last_line,
        tool=evidence.tool or next(hit.rule.tool for hit in hits if not hit.rule.weak),
        model=figures.first(hits, "model"),
        runtime=figures.runtime(hits),
        accelerator=delegate.title if delegate else None,
        npu_used=verdict.npu,
        npu_proved=verdict.certain,
        summary=_filled(verdict.summary, values),
        failed="failed" in tags,
        on_accelerator=delegate is not None and delegate.hardware != "on-cpu",
        extent=share.extent,
        delegated_nodes=share.delegated,
        total_nodes=share.total,
        partitions=share.partitions,
        latency_ms=latency,
        cpu_ops=table.cpu_ops if table else None,
        inputs=tuple(tensor for _, tensor in edges["input"]),
        outputs=tuple(tensor for _, tensor in edges["output"]),
        refusals=refused,
        proved=tuple(sorted(findings, key=lambda finding: finding.line)),
        likely=tuple(dict.fromkeys(filter(None, account.likely))),
        fixes=tuple(dict.fromkeys(filter(None, account.fixes))),
        unplaced=tuple(quote for quote in evidence.errors.in_order() if quote.line not in explained),
    )
