"""Takes the names of the user's samples out of a text. In doubt, it takes too much."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable

from buildsys.privacy.host import Hide
from toolchains.samples.select import SAMPLE_SUFFIXES, SOUND_SUFFIXES, UNREAD_PICTURES, suffix_of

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
    """So that it is no chance if it turns up inside a longer word, or in another case."""
    return len(word) >= _SURELY_NO_CHANCE or (len(word) > _SHORTEST_STEM and not word.isalpha() and not word.isdigit())


def words_replaced(text: str, words: Iterable[str], stand_in: Callable[[str], str]) -> str:
    """Each of `words` is replaced wherever no letter or digit touches it, and a distinctive one anywhere."""
    if not (present := _longest_first(word for word in words if word in text)):
        return text
    pattern = "|".join(
        re.escape(word) if _is_distinctive(word) else rf"(?<![^\W_]){re.escape(word)}(?![^\W_])" for word in present
    )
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
