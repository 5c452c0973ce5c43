"""Calls a user's function inside a worker, and reports its exceptions as mistakes in the user's own files."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from toolchains.errors import Mistake, brief, suggestion

_PROJECT = Path("project").absolute()


@contextmanager
def running(function: str, table: str, when: str = "") -> Iterator[None]:
    """Runs the block in the worker's copy of the project, which holds only the files that `table` declares."""
    before = os.getcwd()
    os.chdir(_PROJECT)
    try:
        yield
    except Mistake:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
        frames += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        own = [f"{os.path.relpath(file)}:{line}" for file, line in frames if file.startswith(f"{_PROJECT}/")]
        fix = "mend the function"
        if isinstance(error, ModuleNotFoundError):
            fix = f"add it to inputs in [{table}] if it is your own, and else to requirements"
        elif isinstance(error, FileNotFoundError):
            fix = f"add the file to inputs in [{table}]: the function sees no other"
        said = brief(error, 500).replace(f"{_PROJECT}/", "")
        raise Mistake(f"{own[-1] if own else function}: {type(error).__name__}{when}: {said}\nFix: {fix}") from None
    finally:
        os.chdir(before)


def load(function: str) -> Callable[..., Any]:
    """Imports the function that "FILE.py:NAME" names. Call this inside `running`."""
    file, _, name = function.rpartition(":")
    path = _PROJECT / file
    sys.path[:0] = [str(path.parent), str(_PROJECT)]
    parts = Path(file).with_suffix("").parts
    # The module is imported under its dotted name, so that its relative imports work.
    dotted = ".".join(parts) if all(map(str.isidentifier, parts)) and parts[0] not in sys.modules else "user_function"
    spec = importlib.util.spec_from_file_location(dotted, path)
    assert spec and spec.loader
    module = sys.modules[dotted] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(found := getattr(module, name, None)):
        known = (key for key, value in vars(module).items() if callable(value))
        raise Mistake(f'{file} has no function "{name}".' + suggestion(name, known, "name one that it defines"))
    return found  # type: ignore[no-any-return]
