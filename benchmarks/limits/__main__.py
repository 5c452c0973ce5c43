"""Prints how the default limits judge each copy, with its labels and without. It fails if they judge one wrongly."""

import argparse
import sys
from pathlib import Path

import tomli

from benchmarks.limits.judging import Judged, judge_copies, write_project
from benchmarks.zoo.models import Folders, Unavailable, models
from buildsys.manifest.document import Manifest
from buildsys.text import markdown_table
from buildsys.verdict.limits import GOALS
from toolchains.metrics.table import TASKS

_HARMLESS, _HARMFUL = 0.01, 0.05
_HEADINGS = ("Model", "Copy", "Points lost", "Agreement", "With labels", "Without")


def _drop(judged: Judged) -> float:
    return judged.with_labels.numbers[TASKS[judged.with_labels.task or ""].drop]


def _outcome(manifest: Manifest) -> str:
    return "too few" if manifest.samples_needed else manifest.accuracy


def _row(model: str, judged: Judged) -> tuple[str, ...]:
    numbers, goals = judged.without_labels.numbers, GOALS[judged.with_labels.task or ""]
    agreement = "; ".join(f"{numbers[name[4:]]:.3f}" for name in goals if name[4:] in numbers)
    return model, judged.copy, f"{100 * _drop(judged):z.1f}", agreement, *map(_outcome, judged[1:])


def _is_wrong(judged: Judged) -> bool:
    failed, drop = [each.accuracy == "failed" for each in judged[1:]], round(_drop(judged), 9)
    return (drop >= _HARMFUL and not all(failed)) or (drop <= _HARMLESS and any(failed))


def main() -> int:
    cases = tomli.loads(Path(__file__).with_name("cases.toml").read_text("utf-8"))
    parser = argparse.ArgumentParser("python -m benchmarks.limits", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"by default all of: {', '.join(cases)}")
    Folders.add_flags(parser)
    options = parser.parse_args()
    names = options.models or list(cases)
    if unknown := [name for name in names if name not in cases]:
        parser.error(f"there is no model {unknown[0]}. The models are {', '.join(cases)}")
    folders, found = Folders(options.folder, options.data), list[tuple[str, Judged]]()
    for name in names:
        try:
            project = write_project(models()[name], cases[name], folders)
        except Unavailable as lack:
            print(f"{name}: skipped, since {lack}", file=sys.stderr)
            continue
        found += [(name, each) for each in judge_copies(project, cases[name])]
    print(markdown_table([_HEADINGS, *(_row(*each) for each in found)]))
    wrong = [f"{name}, {judged.copy}" for name, judged in found if _is_wrong(judged)]
    print(f"\n{len(wrong)} of {len(found)} were judged wrongly", *wrong, sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
