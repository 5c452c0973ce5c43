"""Finds the vendors, and their data. A vendor is a Python package whose folder holds all that is known of it.

The built-in ones are the folders of `toolchains/vendors`, and a plug-in names its package in the entry-point group
`modelmake.vendors`. docs/drivers.md lists what a folder may hold. Nothing here imports a vendor's code.
"""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import tomli

from toolchains.errors import brief

T = TypeVar("T")
Unit = Literal["share", "score", "db", "count", "bytes", "ms", "number"]
"""A metric's unit. A share and a score both run from 0 to 1, and a share is shown as a percentage."""
_TOP = Path(__file__).parent
_NEUTRAL = {
    "targets": _TOP / "targets/profiles",
    "rules": _TOP / "targets/rules",
    "runners": _TOP / "targets/runners",
    "logs": _TOP / "placement/logs/knowledge",
}
"""For each folder of data that a vendor may have, this is where the data that belongs to no vendor is."""


class CompiledOp(NamedTuple):
    """An operator that a vendor's compiler puts in a model in place of what it compiled: `[compiled.OP]`."""

    op: str
    compiler: str
    npu: str
    suffix: str = ".tflite"
    version_in: str = ""
    """The entry of a TFLite file's metadata that holds the compiler's version."""
    reader: str = ""
    """A module that tells more of such a model. See `buildsys.inspection.compiled.Reader`."""
    loads_in: str = ""
    """The runtime that loads such an ONNX model. {compiler} is filled in."""


class Vendor(NamedTuple):
    name: str
    package: str
    folder: Path
    built_in: bool
    # The rest are the keys of its vendor.toml.
    description: str = ""
    needs: Sequence[str] = ()
    """The vendors whose targets, rules, runners or code it uses."""
    first_targets: Sequence[str] = ()
    """The targets that `modelmake init` adds to a recipe when the user names none."""
    suffixes: Sequence[str] = ()
    """The suffixes of its own file formats."""
    drivers: Mapping[str, str] = {}
    """For each driver's name, the full name of the module that defines `DRIVER`."""
    compiled: Sequence[CompiledOp] = ()
    metrics: Mapping[str, tuple[Unit, str]] = {}
    """The unit and the description of each figure that its compiler reports. A recipe may set limits on those."""


def vendors() -> tuple[Vendor, ...]:
    """Gives the vendors that can be used, with the built-in ones first."""
    return _load()[0]


def vendor_faults() -> Mapping[str, str]:
    """Says, for each vendor that is left out, why that is and what to do."""
    return _load()[1]


def first_targets() -> list[str]:
    return ["cpu", *(name for vendor in vendors() for name in vendor.first_targets)]


def compiled_ops(suffix: str) -> list[CompiledOp]:
    return [each for vendor in vendors() for each in vendor.compiled if each.suffix == suffix]


def toml_files(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else ()
    return {path.stem: path for path in paths if path.suffix.lower() == ".toml" and path.name[0] != "."}


def data_folders(kind: str) -> list[Path]:
    """`kind` is "targets", "rules", "runners" or "logs"."""
    return [_NEUTRAL[kind], *(vendor.folder / kind for vendor in vendors())]


@cache
def data_files(kind: str) -> Mapping[str, Path]:
    """Gives the files of that kind by name. Of two with one name the first wins, and `vendor_clashes` reports it."""
    return {name: path for folder in reversed(data_folders(kind)) for name, path in toml_files(folder).items()}


def vendor_clashes() -> Iterator[str]:
    """Gives a message for each name that two vendors use, since a build might then get the wrong one's."""
    taken: dict[str, str] = {}
    for name, package, _ in _candidates():
        if taken.setdefault(name, package) != package:
            yield (
                f'the vendor "{name}" ({package}) has the name of another ({taken[name]}).\n'
                "Fix: give its entry point another name, or uninstall it"
            )
    for kind, noun in (("targets", "target"), ("rules", "rule set"), ("runners", "runner")):
        for vendor in vendors():
            for name, path in toml_files(vendor.folder / kind).items():
                if (first := data_files(kind)[name]) != path:
                    owner = "a built-in one" if first.is_relative_to(_TOP) else first
                    yield (
                        f'the {noun} "{name}" of the vendor "{vendor.name}" has the name of {owner}.\n'
                        "Fix: give its file another name, or uninstall the plug-in"
                    )


@cache
def _candidates() -> list[tuple[str, str, Path | None]]:
    """Gives each vendor's name and package, and its folder if it is built in."""
    folders = sorted(path.parent for path in _TOP.glob("vendors/*/vendor.toml"))
    plug_ins = sorted((point.name, point.value, None) for point in entry_points(group="modelmake.vendors"))
    return [*((folder.name, f"toolchains.vendors.{folder.name}", folder) for folder in folders), *plug_ins]


@cache
def _load() -> tuple[tuple[Vendor, ...], dict[str, str]]:
    found: dict[str, Vendor] = {}
    faults: dict[str, str] = {}
    for name, package, folder in _candidates():
        try:
            if name not in found:
                found[name] = _described(Vendor(name, package, folder or _folder_of(package), bool(folder)))
        except Exception as error:  # Finding a package runs the code of the packages around it.
            faults[name] = (
                f'the vendor "{name}" ({package}) cannot be loaded: {brief(error)}.\n'
                "Fix: correct or reinstall its package"
            )
    while unmet := {name: need for name, vendor in found.items() for need in vendor.needs if need not in found}:
        for name, need in unmet.items():
            state, fix = ("cannot be used", "mend") if need in faults else ("is not installed", "install")
            faults[name] = f'the vendor "{name}" needs the vendor "{need}", which {state}.\nFix: {fix} "{need}"'
            del found[name]
    return tuple(found.values()), faults


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if not spec or not spec.submodule_search_locations:
        raise ValueError("there is no such package")
    return Path(next(iter(spec.submodule_search_locations)))


def _described(vendor: Vendor) -> Vendor:
    """Adds what its vendor.toml says. pydantic would check it in fewer lines, but takes too long to import."""
    try:
        stated = tomli.loads((vendor.folder / "vendor.toml").read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ValueError(f"its vendor.toml cannot be read: {brief(error)}") from None
    drivers, compiled, metrics = (
        _checked(key, stated.pop(key, {}), dict) for key in ("drivers", "compiled", "metrics")
    )
    _require_keys("", stated, ("description", "needs", "first_targets", "suffixes"), ("description",))
    for key, value in stated.items():
        for each in [value] if key == "description" else _checked(key, value, list):
            _checked(key, each, str)
    for op, table in compiled.items():
        _require_keys(f"compiled.{op}.", _checked(op, table, dict), CompiledOp._fields[1:], ("compiler", "npu"))
        for key, value in table.items():
            table[key] = f"{vendor.package}.{value}" if key == "reader" else _checked(key, value, str)
    for name, table in metrics.items():
        _require_keys(f"metrics.{name}.", _checked(name, table, dict), ("unit", "description"), ("unit", "description"))
        if table["unit"] not in get_args(Unit):
            raise ValueError(f"metrics.{name}.unit in its vendor.toml must be one of {', '.join(get_args(Unit))}")
    return vendor._replace(
        **stated,
        metrics={name: (table["unit"], table["description"]) for name, table in metrics.items()},
        drivers={name: f"{vendor.package}.{_checked(name, module, str)}" for name, module in drivers.items()},
        compiled=[CompiledOp(op, **table) for op, table in compiled.items()],
    )


def _checked(key: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        wanted = {"str": "text in quotes", "list": "a list", "dict": "a table"}[kind.__name__]
        raise ValueError(f"{key} in its vendor.toml must be {wanted}")
    return value


def _require_keys(prefix: str, table: Mapping[str, object], known: Sequence[str], needed: Sequence[str]) -> None:
    if unknown := [key for key in table if key not in known]:
        raise ValueError(f'its vendor.toml has the unknown key "{prefix}{unknown[0]}"')
    if missing := [key for key in needed if key not in table]:
        raise ValueError(f'its vendor.toml lacks the key "{prefix}{missing[0]}"')
