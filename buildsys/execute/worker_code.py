"""Finds the modules that a worker is shipped with, and gives them an identity for its key.

The identity is taken from the syntax tree, so that editing a comment, a docstring or the layout empties nobody's cache.
"""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cache.digest import Digest, digest_bytes, digest_json
from cache.ledger import Ledger
from toolchains.action import Worker
from toolchains.errors import Mistake
from toolchains.syntax import parse_module

_BOOTSTRAP = "toolchains.envs.bootstrap"
_PARSED = f"module parsed by Python 3.{sys.version_info.minor}, format 1"
_OF_MACHINE = ".parsed-modules.db"


class Module(NamedTuple):
    path: str
    """Its path in the folder that is shipped."""
    source: bytes
    identity: str
    imports: list[str]
    """Every name that it imports, which may be that of a module or of something in one."""


class WorkerCode:
    """Each module is read once in a run, so the code that runs is the code that was keyed."""

    def __init__(self, ledger: Ledger, envs: Path | None = None) -> None:
        """If the folder of tools `envs` exists, it keeps what was parsed for the next project too."""
        self._ledger = ledger
        self._of_machine = cache(lambda: Ledger(envs / _OF_MACHINE if envs and envs.is_dir() else None))
        self._module = cache(self._read)
        self.modules = cache(self._modules)
        self.identity = cache(self._identity)

    def files(self, worker: Worker) -> dict[str, bytes]:
        """The files to ship, by path. A package's `__init__.py` is left empty unless the worker imports from it."""
        code = {module.path: module.source for module in self.modules(worker)}
        return {f"{folder}/__init__.py": b"" for path in code for folder in Path(path).parents[:-1]} | code

    def _identity(self, worker: Worker) -> Digest:
        modules = self.modules(worker)
        reads_docstrings = any(b"__doc__" in each.source or b"getdoc" in each.source for each in modules)
        identities = {each.path: digest_bytes(each.source) if reads_docstrings else each.identity for each in modules}
        return digest_json([worker.module, worker.function, identities])

    def _modules(self, worker: Worker) -> list[Module]:
        """Follows the imports that stay within `toolchains` or the worker's own package. The rest are installed."""
        followed = {"toolchains", worker.module.partition(".")[0]}
        found: dict[str, Module] = {}
        waiting = [_BOOTSTRAP, worker.module, *worker.needs]
        while waiting:
            if (name := waiting.pop()) not in found:
                found[name] = self._module(name)
                ours = (each for each in found[name].imports if each.partition(".")[0] in followed)
                waiting += filter(None, map(_module_that_has, ours))
        found[_BOOTSTRAP] = found[_BOOTSTRAP]._replace(path="__main__.py")
        return sorted(found.values())

    def _read(self, name: str) -> Module:
        if not (file := _file_of(name)):
            raise Mistake(f'a driver names the module "{name}", which is not installed')
        path = name.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")
        source = file.read_bytes().replace(b"\r\n", b"\n")
        # Parsing all of a build's workers would take longer than finding that the build is up to date.
        digest, known = digest_bytes(source), self._ledger.get(_PARSED, path)
        if not known or known[0] != digest:
            if not (known := self._of_machine().get(_PARSED, f"{path} {digest}")):
                known = [digest, *parse(source, ".".join(Path(path).parent.parts))]
                self._of_machine().put(_PARSED, {f"{path} {digest}": known})
            self._ledger.put(_PARSED, {path: known})
        return Module(path, source, *known[1:])


@cache
def _file_of(module: str) -> Path | None:
    """Looks on the disk, since asking Python would import the packages on the way."""
    top, *inner = module.split(".")
    if not (spec := importlib.util.find_spec(top)):
        return None
    if not spec.submodule_search_locations:
        return Path(spec.origin) if spec.origin and not inner else None
    places = [Path(folder, *inner) for folder in spec.submodule_search_locations]
    files = (file for place in places for file in (place / "__init__.py", place.with_name(f"{place.name}.py")))
    return next(filter(Path.is_file, files), None)


def _module_that_has(name: str) -> str | None:
    return next(filter(_file_of, filter(None, (name, name.rpartition(".")[0]))), None)


def parse(source: bytes, package: str) -> tuple[str, list[str]]:
    """Gives a module's identity, and the names that it imports."""
    with suppress(SyntaxError, RecursionError):
        tree = parse_module(source)
        return digest_json(_meaning(tree)), sorted(set(_imports(tree, package)))
    # The tool's Python may be newer than ours. Then the bytes are the identity, and each import is read by itself.
    names: set[str] = set()
    for statement in re.findall(rb"^[ \t]*((?:from \S+ )?import (?:\([^)]*\)|.*))", source, re.MULTILINE):
        with suppress(SyntaxError):
            names.update(_imports(parse_module(statement), package))
    return digest_bytes(source), sorted(names)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}" for each in node.names)


def _meaning(value: object) -> object:
    """The tree as JSON, without docstrings. `ast.dump` would not do, since each Python adds fields to its nodes."""
    if isinstance(value, ast.Constant):
        return ascii(value.value)
    if isinstance(value, ast.JoinedStr):  # Some releases of 3.12 put empty texts between the parts of an f-string.
        return {"f-string": [part for part in map(_meaning, value.values) if part != ascii("")]}
    if isinstance(value, ast.AST):
        fields = ((name, _meaning(each)) for name, each in ast.iter_fields(value))
        return [type(value).__name__, {name: each for name, each in fields if each not in (None, [])}]
    if isinstance(value, list):
        return [_meaning(each) for each in value if not _is_docstring(each)]
    return value


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
