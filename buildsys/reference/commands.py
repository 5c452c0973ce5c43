"""The argument parser as a list of commands and their flags."""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

from buildsys import cli


class Command(NamedTuple):
    name: str
    summary: str
    arguments: dict[str, str]
    """The description of each argument, by the way in which it is written."""


def commands() -> list[Command]:
    return list(_under(cli.make_parser(), "modelmake", ""))


def _under(parser: argparse.ArgumentParser, name: str, summary: str) -> Iterator[Command]:
    # argparse has no public way to list what a parser takes.
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        own = (action for action in parser._actions if not isinstance(action, argparse._HelpAction))
        yield Command(name, summary, {_written(action): _described(action) for action in own})
    for group in groups:
        summaries = {choice.dest: choice.help or "" for choice in group._choices_actions}
        for verb, inner in group.choices.items():
            yield from _under(inner, f"{name} {verb}", summaries.get(verb, ""))


def _written(action: argparse.Action) -> str:
    value = "|".join(map(str, action.choices)) if action.choices else str(action.metavar or action.dest.upper())
    if action.option_strings:
        return action.option_strings[-1] + f" {value}" * (action.nargs != 0)
    return {"?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}.get(str(action.nargs), value)


def _described(action: argparse.Action) -> str:
    return (action.help or "") % vars(action)
