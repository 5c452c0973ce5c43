"""Builds the chosen models for the chosen targets, and prints their rows. A red row does not fail the benchmark."""

import argparse
import sys
import time

from benchmarks.zoo import table
from benchmarks.zoo.building import build
from benchmarks.zoo.models import Folders, models
from benchmarks.zoo.rows import kept

TARGETS = ("cpu", "imx93", "imx8mp", "qcs6490", "rk3588")


def main() -> None:
    known = models()
    parser = argparse.ArgumentParser("python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"by default all of: {', '.join(known)}")
    parser.add_argument("--target", action="append", choices=TARGETS, help="may be given several times (default: all)")
    Folders.add_flags(parser)
    parser.add_argument("--no-build", action="store_true", help="only show the rows that earlier runs have kept")
    parser.add_argument("--write", action="store_true", help="then write all the kept rows into docs/zoo.md")
    options = parser.parse_args()
    if unknown := [name for name in options.models if name not in known]:
        parser.error(f"there is no model {unknown[0]}. The models are {', '.join(known)}")
    folders = Folders(options.folder, options.data)
    names, targets = options.models or list(known), list(dict.fromkeys(options.target or TARGETS))

    for name in [] if options.no_build else names:
        started = time.monotonic()
        for row in build(known[name], targets, folders):
            row.keep(folders.work)
        print(f"{name}: {time.monotonic() - started:.0f} s, in {folders.work / 'projects' / name}", file=sys.stderr)
    print(table.as_text([kept(folders.work, name, target) for name in names for target in targets]))
    if options.write:
        table.write([kept(folders.work, name, target) for name in known for target in TARGETS])


if __name__ == "__main__":
    main()
