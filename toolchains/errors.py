"""These exceptions stop a build for reasons that are not bugs of ours. Every worker is shipped with them."""

from __future__ import annotations

from collections.abc import Iterable


class Mistake(Exception):
    """The user can mend this. The message gives the cause and, after "Fix:", the cure."""


class ToolFailure(Exception):
    """A tool crashed, ran out of time, could not be installed, or made something unusable."""


class Interrupted(KeyboardInterrupt):
    """The run was told to stop."""


def brief(error: BaseException, most: int = 300) -> str:
    """Shortens a library's exception to one line that a message can quote."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= most else text[:most] + "..."


def suggestion(name: str, known: Iterable[str], fix: str) -> str:
    """Ends a message about an unknown name: with the closest known one, or else with the fix."""
    import difflib  # A run with nothing to do has no use for it.

    close = difflib.get_close_matches(name, list(known), 1)
    return f' Did you mean "{close[0]}"?' if close else f"\nFix: {fix}"
