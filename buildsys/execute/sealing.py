"""Seals a tool's result before it is stored, since whatever is stored may later be pushed."""

import re
from collections.abc import Mapping
from typing import Any

from buildsys.manifest import redaction
from buildsys.manifest.redaction import parts_of, words_replaced
from cache.entry import Entry
from toolchains.action import Action, File, Folder, Program

_SAMPLES = ("calibration", "validation", "labels")
"""The labels of the inputs that are a user's samples."""


class Seal:
    """Each run of a tool has its own. `action.variables` holds all that the tool was handed."""

    def __init__(self, action: Action, paths: redaction.Hide) -> None:
        self._action = action
        self._paths = paths
        self._values = redaction.values_hidden(action.variables)

    def text(self, text: str) -> str:
        """Seals a log, or a failure's message."""
        return self._paths(self._values(text))

    def report(self, data: Mapping[str, Any]) -> dict[str, Any]:
        action, sealed = self._action, dict(data)
        if isinstance(action.tool, Program) or action.variables:
            numbered = redaction.without_numbers(data, action.variables)
            in_names = redaction.values_hidden_in_names(action.variables)
            sealed = {
                key: redaction.everywhere(each, self.text, lambda name: self._paths(in_names(name)))
                for key, each in numbered.items()
            }
        elif "warnings" in data:  # The rest is of our own making, and a tensor's name may look like a path.
            sealed["warnings"] = redaction.everywhere(data["warnings"], self.text)
        places = {name: f"<sample {place}>" for place, name in enumerate(_names_known_to(action))}
        return dict(redaction.everywhere(sealed, lambda text: words_replaced(text, places, places.__getitem__)))


def unsealed(action: Action, data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Puts the samples' names back into a report. Whoever has its key has the same names."""
    if not (names := _names_known_to(action)):
        return data

    def named(found: re.Match[str]) -> str:
        return names[int(found[1])] if int(found[1]) < len(names) else found[0]

    return dict(redaction.everywhere(data, lambda text: re.sub(r"<sample (\d{1,9})>", named, text)))


def _names_known_to(action: Action) -> list[str]:
    """Of the tools that report anything, only a wrapped one is given its files under their own names."""
    if not (action.may_quote_samples and isinstance(action.tool, Program) and not action.outputs):
        return []
    folders = (given for given in action.inputs.values() if isinstance(given, Folder))
    return sorted({part for folder in folders for part in parts_of([name for name, _ in folder.files])})


def log_may_be_shared(action: Action) -> bool:
    """Our own workers print no sample. Nothing tells what a user's code or a plug-in prints."""
    if action.may_quote_samples or "?" in str(action.options.get("url")):  # A query may hold a token.
        return False
    given = (each.label for each in action.inputs.values() if isinstance(each, File | Folder))
    has_samples = bool(action.private) or any(label in _SAMPLES for label in given)
    return action.worker.module.startswith("toolchains.") or not has_samples


def is_unsealed_report(entry: Entry) -> bool:
    """Whether it has a wrapped validator's metrics, and was stored before results were sealed."""
    return entry.log_is_shared is None and entry.data.keys() == {"metrics"}
