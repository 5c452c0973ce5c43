"""Finds the lines that the rules know, and tells one run's from the next's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from toolchains.placement.logs.rules import Line, Pattern, knowledge
from toolchains.placement.logs.text import PROCESS_CUE, message_of, plain

_MOST_HITS = 10_000  # different ones in a run: a service may print a new figure for every frame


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


def _matches(message: str, patterns: list[Pattern]) -> Iterator[tuple[Line, dict[str, str]]]:
    """A line may match several rules: Python joins a runtime's errors into one."""
    last = None
    for pattern in patterns:
        if pattern.rule is not last and (found := pattern.regex.search(message)):
            last = pattern.rule
            yield last, {name: value.strip() for name, value in found.groupdict().items() if value}


def scan(blocks: Iterable[str]) -> list[Evidence]:
    """Each block is one or more whole lines, without the last one's end."""
    # By step, so that the messages of one line are not taken for two runs.
    patterns = sorted(knowledge().patterns, key=lambda one: 99 if one.rule.step is None else one.rule.step)
    every_free = [(one.cue, one) for one in patterns if not one.rule.within]
    bound = [one for one in patterns if one.rule.within]
    run = Evidence()
    runs = [run]
    by_process: dict[str, Evidence] = {}

    def telling_lines() -> Iterator[tuple[int, str, list[tuple[str, Pattern]]]]:
        """Each with its number, and the patterns that its block may hold. Most of a long log holds none."""
        first = 1
        for block in blocks:
            whole = plain(block)
            free = [(cue, one) for cue, one in every_free if cue in whole]
            if free or run.block or PROCESS_CUE in whole:
                yield from ((number, line, free) for number, line in enumerate(block.split("\n"), first))
            first += block.count("\n") + 1

    for number, line, free in telling_lines():
        message, process = message_of(line)
        if not message:
            continue
        if process:
            if process not in by_process and run in by_process.values():
                runs.append(run := Evidence())
            run = by_process.setdefault(process, run)
        for rule, values in _matches(message, [one for cue, one in free if cue in message]):
            if run.is_over_at(rule):
                if run is runs[-1] and not run.is_recognised:
                    runs.pop()
                runs.append(run := Evidence())
                if process:
                    by_process[process] = run
            run.add(rule, number, values)
        if run.block:
            for rule, values in _matches(message, [one for one in bound if one.rule.within == run.block]):
                run.add(rule, number, values)
    return [run for run in runs if run.is_recognised]
