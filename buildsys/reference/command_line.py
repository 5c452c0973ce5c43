"""Lists the commands, their flags and the environment variables."""

import argparse
import re
from collections.abc import Iterator
from typing import NamedTuple

from buildsys import cli
from buildsys.project.settings import SettingsFile
from buildsys.reference.keys import tables_of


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


_WITHOUT_A_KEY = {
    "MODELMAKE_REMOTE_PUSH": "With 1, a build also writes to the remote.",
    "MODELMAKE_REMOTE_TOKEN": "The bearer token for an http or https remote.",
    "MODELMAKE_MEMORY": "What the running tools may take together, such as 8GB. By default, most of what is free.",
    "MODELMAKE_SDK": "modelmake sets this one, for a tool that has an SDK: it is that SDK's folder.",
    "CI": "If it is set, output is plain lines, and a build never writes `modelmake.lock`.",
}


def variables() -> Iterator[tuple[str, str]]:
    """Each name, with its meaning. A key's description names the variable that stands for it."""
    for header, keys in tables_of(SettingsFile).items():
        for key in keys:
            for name in re.findall(r"MODELMAKE_\w+", key.description):
                yield name, f"Takes the place of `{key.name}` in `{f'[{header}]' if header else 'modelmake.toml'}`."
    yield from _WITHOUT_A_KEY.items()
