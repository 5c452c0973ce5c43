"""The names in `build/` that do not come from a recipe."""

import re

BUILD = "build"
PACKAGES = f"{BUILD}/packages"
ARCHIVE_SUFFIX = ".tar.gz"
ARCHIVE_TIME = 315_532_800
"""The time of every file in an archive: 1980, since tar warns of a time of 0."""
MANIFEST = "manifest.json"
BOARD_MANIFEST, BOARD_LOG = "device.json", "device.log"
LAST_RUN, JUNIT, SUMMARY = OF_A_RUN = ("last-run.json", "junit.xml", "summary.md")
PAGE = "report.html"
REPORTS = (*OF_A_RUN, PAGE)
VARIANT = r".+-(?:fp|u?int)\d+(?:x8)?"
"""A pattern for a target and a precision, which name a variant's folder."""


def is_variant_folder(name: str) -> bool:
    return bool(re.fullmatch(VARIANT, name))
