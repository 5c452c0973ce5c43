"""Takes a 2 GB model through hashing, storing, pushing and fetching. Needs 12 GB of disk.

    python -m benchmarks.large_model [REMOTE]

The remote is a scratch folder unless one is named. A named one is written to.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import COPY, build, write_project

MEGABYTES = 2000


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        project = Path(name, "project")
        remote = sys.argv[1] if sys.argv[1:] else f"{name}/remote"
        write_project(project, large=COPY.format(1))
        with (project / "model.bin").open("wb") as model:
            model.writelines(os.urandom(1_000_000) for _ in range(MEGABYTES))
        for step, push in (("hash, store and push", "1"), ("hash and fetch", "0")):
            cost = build(project, MODELMAKE_REMOTE=remote, MODELMAKE_REMOTE_PUSH=push)
            print(f"{MEGABYTES} MB, {step}: peak memory {cost.megabytes:.0f} MB ({cost.totals})")
            for folder in ("store", "build", ".modelmake"):
                shutil.rmtree(project / folder)


if __name__ == "__main__":
    main()
