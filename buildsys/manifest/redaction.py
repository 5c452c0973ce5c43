"""Takes out of a text what must not leave this machine: variables' values, paths, and the names of samples.

In doubt, it takes out too much.
"""

import json
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any
from urllib.parse import quote

from buildsys.project.plan import Plan
from toolchains.samples.select import SAMPLE_SUFFIXES, SOUND_SUFFIXES, UNREAD_PICTURES, suffix_of

Hide = Callable[[str], str]

_SECRET_ANYWHERE, _SHORTEST_SECRET, _SHORTEST_NUMBER = 8, 4, 6
"""A value of the first length is hidden anywhere, and one of the second length where it stands as a word."""
_SHORTEST_IN_NAMES = 12


def everywhere(value: Any, hide: Hide, in_keys: Hide | None = None) -> Any:
    """A copy of a JSON value, with every text passed through `hide`, and every key too unless `in_keys` is given."""
    if isinstance(value, Mapping):
        return {(in_keys or hide)(key): everywhere(each, hide, in_keys) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [everywhere(each, hide, in_keys) for each in value]
    return hide(value) if isinstance(value, str) else value


def replacing(stand_ins: Mapping[str, str], pattern_of: Callable[[str], str]) -> Hide:
    """Replaces each text by its stand-in. The longest comes first, since one may hold another."""
    if not stand_ins:
        return lambda text: text
    pattern = re.compile("|".join(map(pattern_of, _longest_first(stand_ins))))
    return lambda text: pattern.sub(lambda found: stand_ins[found[0]], text)


def _as_a_word(text: str) -> str:
    """A pattern for the text wherever no letter or digit touches it."""
    return rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"


def _secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {value.strip().replace("\r\n", "\n"): f"${name}" for name, value in variables.items() if name != "PATH"}


def values_hidden(variables: Mapping[str, str]) -> Hide:
    """What a tool is handed may be a licence key. It may print that inside JSON or a URL, or a line at a time."""

    def pattern_of(text: str) -> str:
        return re.escape(text) if len(text) >= _SECRET_ANYWHERE else _as_a_word(text)

    forms = {
        form: name
        for value, name in _secrets(variables).items()
        for form in (
            value,
            json.dumps(value)[1:-1],
            quote(os.fsencode(value), safe=""),
            *map(str.strip, value.split("\n")),
        )
        if len(form) >= _SHORTEST_SECRET
    }
    return replacing(forms, pattern_of)


def values_hidden_in_names(variables: Mapping[str, str]) -> Hide:
    """A short value that is a part of a metric's name is no secret: SPLIT=test gives test_accuracy."""
    secrets = _secrets(variables)
    hide = values_hidden({name: value for name, value in variables.items() if len(value) >= _SHORTEST_IN_NAMES})
    return lambda name: secrets[name] if len(name) >= _SHORTEST_SECRET and name in secrets else hide(name)


def without_numbers(value: Any, variables: Mapping[str, str]) -> Any:
    """A key that consists of digits becomes a number when a script pastes it into JSON."""
    if isinstance(value, Mapping):
        return {key: without_numbers(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [without_numbers(each, variables) for each in value]
    long_number = type(value) in (int, float) and len(str(value)) >= _SHORTEST_NUMBER
    return _secrets(variables).get(str(value), value) if long_number else value


def paths_hidden(plan: Plan) -> Hide:
    settings, home = plan.settings, os.path.expanduser("~")
    folders = {str(settings.cache_dir): "CACHE", str(settings.envs_dir): "TOOLS", str(plan.root): "."}
    # A folder at the top, such as /model, says nothing about the builder, and may be the start of a tensor's name.
    folders = {folder: short for folder, short in folders.items() if folder.count("/") > 1} | {home.rstrip("/"): "~"}
    forms = {form: short for folder, short in folders.items() if folder for form in (folder, os.path.realpath(folder))}
    return replacing(forms, _path_pattern)


def _path_pattern(folder: str) -> str:
    """A short one, such as /root, may also lie in the middle of another path."""
    start = r"(?<![\w.])" if folder.count("/") < 2 else ""
    return rf"{start}{re.escape(folder)}(?![\w-])"


HIDDEN = "(a sample)"
_SUFFIXES = (*SAMPLE_SUFFIXES, *SOUND_SUFFIXES, *UNREAD_PICTURES)
_SHORTEST_STEM, _SURELY_NO_CHANCE = 4, 12
_CLAUSE = re.compile(r'(\n|"|: )')


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def parts_of(paths: Collection[str]) -> set[str]:
    """What a program may call those files: their names, their stems, and the folders that tell them apart."""
    shared = len(posixpath.commonprefix([path.split("/")[:-1] for path in paths]))
    parts = {part for path in paths for part in (*path.split("/")[shared:], _stem(path)) if part}
    return parts | {form for part in filter(_is_distinctive, parts) for form in (part.lower(), part.upper())}


def _is_distinctive(word: str) -> bool:
    """Whether it would be no chance if the word turned up inside a longer one, or in another case."""
    return len(word) >= _SURELY_NO_CHANCE or (len(word) > _SHORTEST_STEM and not word.isalpha() and not word.isdigit())


def words_replaced(text: str, words: Iterable[str], stand_in: Callable[[str], str]) -> str:
    """Each of `words` is replaced wherever no letter or digit touches it, and a distinctive one anywhere."""
    if not (present := _longest_first(word for word in words if word in text)):
        return text
    pattern = "|".join(re.escape(word) if _is_distinctive(word) else _as_a_word(word) for word in present)
    return re.sub(pattern, lambda found: stand_in(found[0]), text)


def names_hidden(paths: Collection[str], loose: Collection[str]) -> Hide:
    """Our messages give a path or a file's name. A user's own code reads `loose`, and may leave out the suffix."""
    whole = _longest_first(path for path in paths if "/" in path)
    stems = tuple(map(_stem, paths))
    bare = [each for each in parts_of(loose) if len(each) >= _SHORTEST_STEM]
    suffixes = "|".join(map(re.escape, {*_SUFFIXES, *map(suffix_of, paths)} - {""}))
    sample = re.compile(rf"\S(?:{suffixes})\b", re.IGNORECASE)

    def clause(text: str) -> str:
        """The file may be gone by now, and its name may have spaces, so all that comes before its suffix goes."""
        ends = [found.end() for found in sample.finditer(text)]
        for label in re.finditer(r"\.txt\b", text, re.IGNORECASE):
            before = text[: label.start()]
            if "labels/" in before.lower() or before.endswith(stems):
                ends.append(label.end())
        return HIDDEN + text[max(ends) :] if ends else text

    def hide(text: str) -> str:
        for path in whole:
            text = text.replace(path, HIDDEN)
        return words_replaced("".join(map(clause, _CLAUSE.split(text))), bare, lambda word: HIDDEN)

    return hide


def _longest_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (-len(name), name))
