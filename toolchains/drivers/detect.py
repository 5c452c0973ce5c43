"""Exports a source whose kind shows only once it has been downloaded or unpacked."""

from collections.abc import Iterator
from difflib import get_close_matches

from pydantic import ConfigDict, ValidationError

from toolchains.driver import Driver, Job, Model, Variant
from toolchains.errors import Mistake
from toolchains.formats.kinds import ARCHIVE
from toolchains.options import Options
from toolchains.registry import drivers, exporter_for, load_driver
from toolchains.steps import fetch


class AnyOptions(Options):
    """The options of whichever driver the source turns out to need."""

    model_config = ConfigDict(extra="allow")


def _fault(driver: Driver, options: AnyOptions) -> tuple[str, str] | None:
    try:
        driver.options.model_validate(options.model_dump())
    except ValidationError as failure:
        error = failure.errors()[0]
        return str(error["loc"][0]), "is not an option" if error["type"] == "extra_forbidden" else "has a wrong value"
    return None


def check(stage: str, variant: Variant, options: AnyOptions) -> Iterator[tuple[str, str]]:
    exporters = [driver for _, driver in drivers() if driver.describe]
    known = {key for driver in exporters for key in driver.options.model_fields}
    if unknown := [key for key in options.model_extra or () if key not in known]:
        for key in unknown:
            close = get_close_matches(key, known, 1)
            yield key, f'unknown key "{key}" in [export]. ' + (f'Did you mean "{close[0]}"?' if close else "Remove it")
    elif all(_fault(driver, options) for driver in exporters):
        fix = "set file in [source] or driver in [export], and the message will name the key"
        yield next(iter(options.model_extra or ())), f"no driver takes these options of [export].\nFix: {fix}"


def export(job: Job, source: Model, options: AnyOptions) -> Model:
    name = exporter_for(source.suffix)
    if not name or source.suffix == ARCHIVE:
        raise Mistake(f"no driver reads what {job.variant.source} gives.\nFix: set driver in [export]")
    driver = load_driver(name)
    if fault := _fault(driver, options):
        raise Mistake(f'the source needs the driver "{name}", for which {" ".join(fault)}.\nFix: mend it in [export]')
    return driver.steps["export"](job, source, driver.options.model_validate(options.model_dump()))


DRIVER = Driver(AnyOptions, (fetch.ENVIRONMENT,), {"export": export}, check, suffixes=(ARCHIVE,))
