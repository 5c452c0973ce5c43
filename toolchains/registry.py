"""Finds and loads the drivers: those of the vendors, and those that a package names as entry points."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from toolchains.action import Sdk
from toolchains.driver import Driver
from toolchains.errors import Mistake, brief
from toolchains.vendor import vendor_clashes, vendors


@cache
def _every_entry_point() -> list[EntryPoint]:
    """Gives the drivers of the vendors, and those that a package names one by one."""
    group = "modelmake.drivers"
    of_vendors = (
        EntryPoint(name, f"{module}:DRIVER", group) for vendor in vendors() for name, module in vendor.drivers.items()
    )
    # Ours come first, so that finding one of ours never depends on a plug-in's health.
    found = (*of_vendors, *entry_points(group=group))
    return sorted(found, key=lambda point: (not _is_ours(point), point.name, point.value))


def _is_ours(point: EntryPoint) -> bool:
    return point.value.startswith("toolchains.")


@cache
def _entry_points() -> dict[str, EntryPoint]:
    first: dict[str, EntryPoint] = {}
    for point in _every_entry_point():
        first.setdefault(point.name, point)
    return first


def name_clashes() -> Iterator[str]:
    """Gives a message for each driver, vendor or vendor's file of a plug-in whose name is already taken."""
    yield from vendor_clashes()
    for point in _every_entry_point():
        if (first := _entry_points()[point.name]).value != point.value:
            owner = "a built-in one" if _is_ours(first) else first.value
            package = point.dist.name if point.dist else point.module.partition(".")[0]
            yield (
                f'the driver "{point.name}" of the plug-in {package} ({point.value}) has the name of {owner}.\n'
                f"Fix: give {'its entry point' if point.dist else 'it'} another name, or uninstall it"
            )


def is_built_in(name: str) -> bool:
    """Says whether that driver is shipped with modelmake."""
    return _is_ours(_entry_points()[name])


def driver_names() -> list[str]:
    return list(_entry_points())


@cache
def load_driver(name: str) -> Driver:
    point = _entry_points()[name]
    try:
        driver = point.load()
    except Exception as error:
        raise Mistake(f'the driver "{name}" ({point.value}) cannot be loaded: {brief(error)}') from error
    if not isinstance(driver, Driver):
        raise Mistake(f'the driver "{name}" ({point.value}) is not a toolchains.driver.Driver')
    return driver


def drivers() -> Iterator[tuple[str, Driver]]:
    """Gives every driver that loads. A broken one is reported only to whoever names it."""
    for name in driver_names():
        try:
            yield name, load_driver(name)
        except Mistake:
            continue


def declared_sdk(name: str) -> Sdk | None:
    """A second copy of "acme" may be called "acme-2"."""
    known = (sdk for _, driver in drivers() for sdk in driver.sdks if f"{name}-".startswith(f"{sdk.name}-"))
    return max(known, key=lambda sdk: len(sdk.name), default=None)


def target_folders() -> Iterator[Path]:
    """Gives the plug-ins' folders of targets: those of their vendors, and those that their lone drivers name."""
    yield from (vendor.folder / "targets" for vendor in vendors() if not vendor.built_in)
    for name, point in _entry_points().items():
        if point.dist and not _is_ours(point):
            with suppress(Mistake):
                yield from filter(None, [load_driver(name).targets])


def exporter_for(suffix: str) -> str | None:
    return next((name for name, driver in drivers() if suffix in driver.suffixes), None)
