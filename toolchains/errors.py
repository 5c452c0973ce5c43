"""The ways a build stops that are not bugs of ours. Shipped with every worker."""

from __future__ import annotations


class Mistake(Exception):
    """Something the user can mend. The message gives the cause and, after "Fix:", the cure."""


class ToolFailure(Exception):
    """A tool crashed, ran out of time, could not be installed, or made something unusable."""


class Interrupted(KeyboardInterrupt):
    """The run was told to stop."""


def brief(error: BaseException, most: int = 300) -> str:
    """A library's exception as one line to quote."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= most else text[:most] + "..."
