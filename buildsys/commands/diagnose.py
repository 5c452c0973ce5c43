"""`modelmake diagnose` explains what a board printed."""

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import cast

from buildsys.text import counted, printable, table, wrapped
from toolchains.errors import Mistake
from toolchains.formats import formats
from toolchains.placement.logs import ANY_TARGET, Run, read
from toolchains.placement.logs.errors import Quote
from toolchains.placement.logs.rules import knowledge
from toolchains.placement.logs.scan import blocks_of
from toolchains.vendor import vendor_faults, vendors

_MOST_RUNS = 50
_MOST_QUOTES = 30
_MOST_MB = 200
_CHUNK = 1 << 17
_HOW = "Fix: give a file, as in `modelmake diagnose run.log`, or pipe one in: `COMMAND 2>&1 | modelmake diagnose`"
_CHECKPOINTS = (".h5", ".keras", ".pb", ".pt")
_UNPROVED = {"yes": "probably", "partly": "probably, in part", "no": "probably not", "unknown": "unknown"}


def _read(stream: io.BufferedReader, name: str) -> tuple[tuple[Run, ...], tuple[Quote, ...]]:
    head = stream.peek(8)
    if not head:
        raise Mistake(f"nothing recognised: {name} is empty\n  Fix: capture standard error too, with 2>&1")
    compiled = (suffix for vendor in vendors() for suffix in vendor.suffixes)
    marks = (each.magic for each in formats().values() if not each.magic_is_optional)
    is_marked = any(head.startswith(magic, offset) for offset, magic in marks)
    if is_marked or name.lower().endswith((*formats(), *_CHECKPOINTS, *compiled)):
        file = name if name.lower().endswith(tuple(formats())) else "MODEL.tflite"
        raise Mistake(f"{name} is a model, not a log\n  Fix: modelmake inspect {file}")
    if head.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ")):
        raise Mistake(f"{name} is compressed\n  Fix: unpack it first, as in `zcat run.log.gz | modelmake diagnose`")
    return read(blocks_of(_chunks(stream, name)))


def _chunks(stream: io.BufferedReader, name: str) -> Iterator[bytes]:
    """A file that is too large is refused at once, and a pipe when it has become so."""
    size, taken = os.fstat(stream.fileno()).st_size, 0
    while chunk := stream.read(_CHUNK):
        if max(size, taken := taken + len(chunk)) > _MOST_MB * 1_000_000:
            raise Mistake(
                f"{name} is over {_MOST_MB} MB, the most for a log\n"
                "  Fix: give the part that has the run, as in `tail -c 50M run.log | modelmake diagnose`"
            )
        yield chunk


def _reading(log: str) -> tuple[tuple[Run, ...], tuple[Quote, ...]]:
    if log == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise Mistake(f"no log was given\n  {_HOW}")
        return _read(cast(io.BufferedReader, sys.stdin.buffer), "standard input")
    try:
        with open(log, "rb") as stream:
            return _read(stream, log)
    except OSError as error:
        raise Mistake(f"{log}: {error.strerror}\n  {_HOW}") from None


def _section(title: str, items: Iterable[tuple[str, str]]) -> str:
    lines = [wrapped(text, lead) for lead, text in items]
    return "\n".join([title, *lines]) if lines else ""


def _quoted(quotes: Sequence[Quote]) -> str:
    """They are not wrapped, so that one can search for them."""
    shown = quotes[:_MOST_QUOTES]
    digits = max((len(str(one.line)) for one in shown), default=0)
    lines = [f"  line {one.line:<{digits}}  {one.text}" + f" ({one.times} times)" * (one.times > 1) for one in shown]
    if len(quotes) > len(shown):
        lines.append(f"  {counted(len(quotes) - len(shown), 'more line')}: --json lists them all.")
    return "\n".join(["Errors that modelmake cannot explain:", *lines]) if lines else ""


def _figures(run: Run) -> str:
    taken = ""
    if run.delegated_nodes is not None:
        total = "" if run.total_nodes is None else f" of {run.total_nodes}"
        taken = f"{run.delegated_nodes}{total} nodes"
    pieces = counted(run.partitions, "partition") if run.partitions else ""
    rows = {
        "model": run.model,
        "runtime": run.runtime and f"{run.tool} {run.runtime}",
        "delegate": ", ".join(filter(None, (run.accelerator, taken, pieces))),
        "latency": None if run.latency_ms is None else f"{run.latency_ms:g} ms",
    }
    return table([(f"  {name}", value) for name, value in rows.items() if value])


def _report(run: Run) -> str:
    answer = run.npu_used if run.npu_proved else _UNPROVED[run.npu_used]
    digits = len(str(run.last_line))
    parts = (
        "\n".join(filter(None, (wrapped(f"NPU used: {answer}. {run.summary}"), _figures(run)))),
        _section("The log proves:", ((f"  line {one.line:<{digits}}  ", one.text) for one in run.proved)),
        _quoted(run.unplaced),
        _section("Likely, but not proved:", (("  - ", text) for text in run.likely)),
        _section("What to do:", (("  - ", text) for text in run.fixes)),
    )
    return "\n\n".join(filter(None, parts))


def _reports(runs: Sequence[Run]) -> str:
    parts = [_report(run) for run in runs[:_MOST_RUNS]]
    if len(runs) > 1:
        parts = [
            f"== Run {number} of {len(runs)}: {run.tool}, lines {run.first_line}-{run.last_line} ==\n{part}"
            for number, (run, part) in enumerate(zip(runs, parts, strict=False), 1)
        ]
    if len(runs) > _MOST_RUNS:
        parts.append(f"{counted(len(runs) - _MOST_RUNS, 'more run')}: --json lists them all.")
    if any(ANY_TARGET in part for part in parts):
        parts.append(f"The log does not name the board. For {ANY_TARGET}, see `modelmake targets`.")
    return "\n\n".join(parts)


def run(log: str, as_json: bool) -> str:
    runs, unplaced = _reading(log)
    for fault in (*vendor_faults().values(), *knowledge().faults):
        print(printable(f"warning: {fault}"), file=sys.stderr)
    if as_json:
        summary = counted(len(runs), "run") if runs else "nothing recognised"
        errors = {"unplaced": [asdict(one) for one in unplaced]} if unplaced else {}
        return json.dumps({"summary": summary, "runs": [asdict(one) for one in runs], **errors}, indent=2)
    if not runs:
        known = _section("modelmake knows the output of:", (("  - ", about) for about in knowledge().about))
        return "\n\n".join(filter(None, ("nothing recognised", _quoted(unplaced), known)))
    return _reports(runs)
