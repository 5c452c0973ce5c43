"""Times `./doit` on the example when everything is up to date."""

import statistics
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
RUNS = 20


def seconds() -> float:
    started = time.perf_counter()
    subprocess.run([ROOT / "doit"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    seconds()  # builds the example if need be
    times = [seconds() for _ in range(RUNS)]
    print(f"nothing to do: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s, of {RUNS} runs")
