"""Applies the rules' sentences and verdicts to one run's lines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from toolchains.placement.logs import figures, refusals
from toolchains.placement.logs.result import Finding, Refusal, Run, Tensor
from toolchains.placement.logs.rules import Delegate, Note, knowledge
from toolchains.placement.logs.scan import Evidence, Hit

ANY_TARGET = "YOUR_BOARD"


def _filled(sentence: str, values: Mapping[str, str]) -> str:
    try:
        return sentence.format_map(values)
    except KeyError:
        return ""


@dataclass
class _Account:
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
        self.proved |= refusals.sentences(found)
        cured = []
        cures: dict[str, list[str]] = {}
        for refusal in found:
            values = refusals.values_of(refusal)
            fixes = [self.say(rule, refusal.line, values) for rule in refusals.reasons(refusal, self.tags)]
            cured.append(replace(refusal, fix=next(filter(None, fixes))))
            cures.setdefault(cured[-1].fix, []).extend([refusal.op] if refusal.op else [])
        self.fixes += [f"{', '.join(dict.fromkeys(ops))}: {fix}" if ops else fix for fix, ops in cures.items()]
        return tuple(cured)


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


def explain(evidence: Evidence, target: str | None = None) -> Run:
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
    refused = account.refuse(refusals.refused(hits))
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
    )
