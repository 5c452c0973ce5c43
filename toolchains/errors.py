"""These exceptions stop a build for reasons that are not bugs of ours. Every worker is shipped with them."""

from __future__ import annotations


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
