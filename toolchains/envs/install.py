"""Makes an environment from a pinned list, and refreshes such a list."""

import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from toolchains.envs.pins import Pins, package_name, parse
from toolchains.envs.python import find_python, in_the_way
from toolchains.envs.uv import uv
from toolchains.errors import ToolFailure

Lock = Callable[[Path], AbstractContextManager[None]]
_CUDA = ("cuda-", "nvidia-", "triton")


def interpreter(folder: Path) -> Path | None:
    """Returns None if the environment was never finished, or if the Python that it was made from has gone."""
    python = folder / "bin" / "python"
    return python if python.exists() else None


def install(
    folder: Path, pins: Pins, lock: Lock, on_start: Callable[[], None] = lambda: None, wheel: str | None = None
) -> Path:
    """Returns the environment's Python. No other pinned list may use `folder`.

    The environment is built in a temporary folder and then renamed. So a kill leaves nothing that looks finished, and
    an installer that outlives its killed parent writes where nobody reads.
    """
    with lock(folder.with_name(f".{folder.name}.lock")):
        if python := interpreter(folder):
            return python
        if folder.exists() and not (folder / "pins.txt").is_file():
            raise in_the_way(folder)
        on_start()
        unfinished = f".{folder.name}.unfinished-"
        for stale in [folder, *folder.parent.glob(f"{unfinished}*")]:
            shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=unfinished, dir=folder.parent) as name:
            scratch = Path(name)
            base = _python(pins.python, folder.parent, scratch, lock)
            _fill(scratch / "env", base, pins, scratch)
            if wheel:
                _add_wheel(scratch / "env", wheel, scratch)
            (scratch / "env").rename(folder)
    return folder / "bin" / "python"


def _python(version: str, envs: Path, scratch: Path, lock: Lock) -> Path:
    with lock(envs / f".python-{version}.lock"):
        return find_python(version, envs / "pythons", scratch)


def _without_cuda(pins: Pins, env: Path, scratch: Path) -> Pins:
    """Takes PyTorch's CPU build if the index has it. The usual one brings gigabytes of CUDA, which no tool uses."""
    light = [line for line in pins.packages if not package_name(line).startswith(_CUDA)]
    if "torch" not in pins.versions or len(light) == len(pins.packages):
        return pins
    torch = f"torch=={pins.versions['torch'].partition('+')[0]}+cpu"
    try:
        uv("pip", "install", "--python", env / "bin" / "python", "--no-deps", "--dry-run", torch, scratch=scratch)
    except ToolFailure:
        return pins
    return replace(pins, packages=tuple(torch if package_name(line) == "torch" else line for line in light))


def _pip_install(env: Path, *arguments: str, scratch: Path) -> None:
    # Workers write no bytecode, and imports take three times as long without it.
    uv("pip", "install", "--python", env / "bin" / "python", "--compile-bytecode", *arguments, scratch=scratch)


def _fill(env: Path, base: Path, pins: Pins, scratch: Path) -> None:
    uv("venv", "--no-project", "--relocatable", "--python", base, env, scratch=scratch)
    (env / "pins.txt").write_text(_without_cuda(pins, env, scratch).text(), encoding="utf-8")
    try:
        # A tool with no wheel must be compiled against the NumPy that it will run with.
        _pip_install(env, "--no-deps", "-r", "env/pins.txt", "--build-constraints", "env/pins.txt", scratch=scratch)
    except ToolFailure as failure:
        raise ToolFailure(
            f"{failure}\nFix: if the package index was not reached, check the network or set UV_DEFAULT_INDEX "
            "to your mirror. A package with no wheel needs a C compiler and Python's headers"
        ) from None


def _add_wheel(env: Path, wheel: str, scratch: Path) -> None:
    """Also installs what the wheel asks for, since our pinned list cannot know all that a closed wheel needs."""
    try:
        _pip_install(env, "-c", "env/pins.txt", wheel, scratch=scratch)
    except ToolFailure as failure:
        raise ToolFailure(
            f"{failure}\nFix: keep the wheel's own file name, and use one for this host; or install it into a "
            "Python of your own, and point at that"
        ) from None


def resolve(python: str, wants: tuple[str, ...], envs: Path, lock: Lock, keep: tuple[str, ...] = ()) -> Pins:
    """Pins the newest packages that satisfy `wants` on every platform, without changing those in `keep`.

    `wants` overrides what packages ask of each other, so a requirement with a marker that is never true leaves a
    needless dependency out.
    """
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "wants.txt").write_text("\n".join(wants), encoding="utf-8")
        (scratch / "keep.txt").write_text("\n".join(keep), encoding="utf-8")
        uv(
            *("pip", "compile", "wants.txt", "--universal", "-o", "pins.txt"),
            *(("--constraints", "keep.txt") if keep else ("--overrides", "wants.txt")),
            *("--python", _python(python, envs, scratch, lock), "--python-version", python),
            *("--no-header", "--no-annotate", "--build-constraints", "wants.txt"),
            scratch=scratch,
        )
        lines = (scratch / "pins.txt").read_text(encoding="utf-8").splitlines()
    # A build such as torch's "+cpu" exists on one index only, and the list must suit every index.
    needed = "\n".join(re.sub(r"\+cpu\b", "", line) for line in lines if "'never'" not in line)
    return parse(needed, Pins(python, (), wants))
