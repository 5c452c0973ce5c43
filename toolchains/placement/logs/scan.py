"""Cleans up a console's output, finds the lines that the rules know and the errors that they do not, and divides
them into runs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from toolchains import text
from toolchains.placement.logs.errors import Quote, Quotes, is_error, may_hold_error
from toolchains.placement.logs.rules import Line, Pattern, knowledge

_END = 2000  # characters kept at each end of a line, which bounds the work of every pattern
_ESCAPE = re.compile(r"(?:\x1b|\^\[|\\x1b|\\033|#033)\[[0-9;?]{0,30}[A-Za-z]")
_LINE_END = re.compile(r"\r\r?\n|\r")
_TYPOGRAPHY = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\ufeff": "", "\u200b": ""}
_TYPOGRAPHIC = re.compile(f"[{''.join(_TYPOGRAPHY)}]")
_PROCESS_CUE = " tflite"
"""Every line that names its process has this."""
_PREFIXES = (
    r"[>|] ?",
    r"(?:\d{4}-)?\d\d-\d\d[ T]\d\d:[\d:.,+Z-]+ ",
    r"(?P<pid>\d+) \d+ [VDIWEF] tflite ?: ?",
    r"\d+ \d+ [VDIWEF] [^:]{1,40}: ?",
    r"[VDIWEF]/[^:]{1,40}: ?",
    r"\[ ?\d+[:./-][\d :.,TZ+/-]+\] ?",
    r"[A-Z][a-z]{2} \d\d? \d\d:[\d:.]+ ",
    r"(?:[\w.-]{1,64} )?[a-z][\w.-]{0,64}\[\d+\]: ",
    r"(?:INFO|WARN|WARNING|ERROR|VERBOSE): ?",
)
_PREFIX = re.compile(f"(?:{'|'.join(_PREFIXES)}){{0,12}}")
_MOST_HITS = 10_000  # different hits in one run, since a service may print a new figure for every frame


@dataclass
class Hit:
    """A recognised line and its repeats."""

    rule: Line
    line: int
    values: dict[str, str]
    times: int = 0


@dataclass(eq=False)
class Evidence:
    """The recognised lines of one run."""

    tool: str = ""
    last_line: int = 0
    step: int = 0
    block: str = ""
    context: dict[str, str] = field(default_factory=dict)
    rules: set[Line] = field(default_factory=set)
    found: dict[object, Hit] = field(default_factory=dict)
    errors: Quotes = field(default_factory=Quotes)  # error lines that at most a weak rule matched

    @property
    def hits(self) -> list[Hit]:
        return list(self.found.values())

    @property
    def is_recognised(self) -> bool:
        return not all(rule.weak for rule in self.rules)

    def is_over_at(self, rule: Line) -> bool:
        other_tool = bool(self.tool) and rule.tool != self.tool and not rule.guest
        return other_tool or (rule.step is not None and rule.step < self.step) or (rule.once and rule in self.rules)

    def add(self, rule: Line, number: int, values: dict[str, str]) -> None:
        if rule.opens:
            self.block = rule.opens
            self.context |= values
        elif not rule.within and not rule.weak:
            self.block = ""
        if rule.within:
            values = self.context | values
        elif not rule.guest:
            self.tool = rule.tool
        self.step = max(self.step, (rule.step or 0) if rule.reaches is None else rule.reaches)
        self.last_line = number
        key = (rule, *values.items())
        if key in self.found or len(self.found) < _MOST_HITS or rule not in self.rules:
            self.found.setdefault(key, Hit(rule, number, values)).times += 1
        self.rules.add(rule)


def blocks_of(chunks: Iterable[bytes]) -> Iterator[str]:
    """Gives whole lines, many at a time. Serial consoles add NUL bytes, and adb ends lines with CR CR LF."""
    rest = ""
    for piece in text.stream(chunks):
        pending = rest + piece.replace("\0", "")
        ended = pending.rstrip("\r")  # the next piece may start with the LF that belongs to these
        block, newline, rest = (_LINE_END.sub("\n", ended) if "\r" in ended else ended).rpartition("\n")
        rest = _shortened(rest) + pending[len(ended) :][:2]
        if newline:
            yield block
    if rest:
        yield rest.rstrip("\r")


def _shortened(line: str) -> str:
    return f"{line[:_END]} {line[-_END:]}" if len(line) > 2 * _END else line


def _plain(lines: str) -> str:
    """Removes colours, typographic quotes and padding, and joins the lines."""
    bare = _ESCAPE.sub("", lines) if "[" in lines else lines
    return " ".join((bare if bare.isascii() else _TYPOGRAPHIC.sub(lambda found: _TYPOGRAPHY[found[0]], bare)).split())


def _message_of(line: str) -> tuple[str, str | None]:
    """Gives the line without its prefixes, and the process that wrote it, if logcat names one."""
    prefix = _PREFIX.match(line)
    assert prefix
    return line[prefix.end() :], prefix["pid"]


def _matches(message: str, patterns: list[Pattern]) -> Iterator[tuple[Line, dict[str, str]]]:
    """A line may match several rules: Python joins a runtime's errors into one."""
    last = None
    for pattern in patterns:
        if pattern.rule is not last and (found := pattern.regex.search(message)):
            last = pattern.rule
            yield last, {name: value.strip() for name, value in found.groupdict().items() if value}


def _reports_error(line: str, message: str, patterns: list[Pattern]) -> bool:
    """Some wrappers give all of standard error the level of an error. That does not make one of a known message."""
    return is_error(line) and (is_error(message) or not any(one.regex.fullmatch(message) for one in patterns))


def _recognised(runs: list[Evidence]) -> tuple[list[Evidence], tuple[Quote, ...]]:
    """The errors of a fragment that is no run go to the run before it, or else to the first one."""
    recognised = [run for run in runs if run.is_recognised]
    heir = recognised[0].errors if recognised else Quotes()
    for run in runs:
        if run.is_recognised:
            heir = run.errors
        else:
            for quote in run.errors.in_order():
                heir.add(quote)
    return recognised, () if recognised else heir.in_order()


def scan(blocks: Iterable[str]) -> tuple[list[Evidence], tuple[Quote, ...]]:
    """Gives the runs, and the error lines of a log that has none.

    Each block is one or more whole lines, without the last one's end.
    """
    # They are tried in the order of their steps, so that the messages of one line are not taken for two runs.
    patterns = sorted(knowledge().patterns, key=lambda one: 99 if one.rule.step is None else one.rule.step)
    every_free = [(one.cue, one) for one in patterns if not one.rule.within]
    bound = [one for one in patterns if one.rule.within]
    run = Evidence()
    runs = [run]
    by_process: dict[str, Evidence] = {}

    def telling_lines() -> Iterator[tuple[int, str, list[tuple[str, Pattern]], bool]]:
        """Gives each line with its number, the patterns that may match it and whether it may be an error.

        It skips the blocks that can tell nothing.
        """
        first = 1
        for block in blocks:
            whole = _plain(block)
            free = [(cue, one) for cue, one in every_free if cue in whole]
            suspect = may_hold_error(whole)
            if free or suspect or run.block or _PROCESS_CUE in whole:
                yield from ((number, line, free, suspect) for number, line in enumerate(block.split("\n"), first))
            first += block.count("\n") + 1

    for number, raw, free, suspect in telling_lines():
        line = _plain(_shortened(raw))
        message, process = _message_of(line)
        if not message:
            continue
        if process:
            if process not in by_process and run in by_process.values():
                runs.append(run := Evidence())
            run = by_process.setdefault(process, run)
        placed, candidates = False, [one for cue, one in free if cue in message]
        for rule, values in _matches(message, candidates):
            placed |= not rule.weak
            if run.is_over_at(rule):
                is_fragment = run is runs[-1] and not run.is_recognised
                runs.append(run := Evidence(errors=runs.pop().errors) if is_fragment else Evidence())
                if process:
                    by_process[process] = run
            run.add(rule, number, values)
        if run.block:
            for rule, values in _matches(message, [one for one in bound if one.rule.within == run.block]):
                placed = True
                run.add(rule, number, values)
        if suspect and not placed and _reports_error(line, message, candidates):
            run.errors.add(Quote(number, message, 1))
    return _recognised(runs)
