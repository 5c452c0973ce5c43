"""Times `modelmake inspect` on the TFLite files that are named, or else on the example's."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
RUNS = 9


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name("modelmake"), "inspect", *arguments], check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - started


if __name__ == "__main__":
    for path in sys.argv[1:] or [str(ROOT / "build/digits/cpu-int8/digits.tflite")]:
        for label, flags in (("every target", ()), ("one target, with its rewrites", ("--target", "voxl2-nnapi"))):
            median = statistics.median(seconds(path, *flags) for _ in range(RUNS))
            print(f"inspect {Path(path).name}, {label}: median {median:.2f} s of {RUNS} runs")
