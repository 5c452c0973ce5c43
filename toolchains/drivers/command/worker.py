"""Runs the user's command. Standard library only."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolchains.envs import sdk
from toolchains.errors import Mistake, ToolFailure, brief


def transform(run: Sequence[str], output: str, env: Sequence[str], has_samples: bool) -> None:
    _execute(run, output)
    os.symlink(output, "_output")


def measure(run: Sequence[str], output: str | None, env: Sequence[str], has_samples: bool) -> dict[str, Any]:
    _execute(run, output)
    try:
        metrics = json.loads(Path(output).read_bytes(), parse_constant=str) if output else {}
        if not isinstance(metrics, dict):
            raise ValueError(f"it holds a {type(metrics).__name__}")
        json.dumps(metrics, allow_nan=False)
    except ValueError as error:
        raise ToolFailure(f"{output} is not a JSON object of metrics: {brief(error)}") from None
    if not has_samples:
        return {"metrics": metrics}
    # A text, a list or a table may be a sample's own contents. Metrics are shared, and this log is not.
    print(f"{output}: {json.dumps(metrics, indent=2, ensure_ascii=False)}")
    return {"metrics": {name: each for name, each in metrics.items() if isinstance(each, int | float)}}


def _execute(run: Sequence[str], output: str | None) -> None:
    argv = [word.replace("{sdk}", os.environ.get("MODELMAKE_SDK", "")) for word in run]
    if not sdk.behind_prefix():
        _refuse_namesake(argv[0])
    if output:
        if os.path.lexists(output):
            raise Mistake(f'the output "{output}" is also one of the inputs.\nFix: give it another name')
        Path(output).parent.mkdir(parents=True, exist_ok=True)
    try:
        status = sdk.run(*argv).status if sdk.behind_prefix() else subprocess.run(argv).returncode
    except OSError as error:
        where = "list it in inputs, and start it with #!" if "/" in argv[0] else "install it, or add it to PATH"
        one_word = ". Give each argument as a string of its own" if " " in argv[0] else ""
        raise Mistake(f'"{argv[0]}" cannot be run: {error.strerror}.\nFix: {where}{one_word}') from None
    if status:
        raise ToolFailure(f"{run[0]} {sdk.Finished(status, '').ending}")
    if output and not (os.path.isfile(output) and os.path.getsize(output)):
        found = "left {} empty" if os.path.isfile(output) else "wrote no file {}"
        raise ToolFailure(f"{run[0]} exited with status 0, but {found.format(output)}")


def _refuse_namesake(program: str) -> None:
    """The result is keyed on the SDK, so another copy of one of its programs must not make it."""
    top, found = os.environ.get("MODELMAKE_SDK"), shutil.which(program)
    if not top or "/" in program or (found or "").startswith(f"{top}/"):
        return
    for folder, _, names in os.walk(top):
        own = os.path.join(folder, program)
        if program in names and os.access(own, os.X_OK) and not (found and os.path.samefile(found, own)):
            raise Mistake(
                f'"{program}" would not be the SDK\'s own, which is not in its folder or its bin/.\n'
                f'Fix: run "{{sdk}}/{os.path.relpath(own, top)}"'
            )
