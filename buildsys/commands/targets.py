"""`modelmake targets` lists the targets."""

from buildsys.project.layout import find_root
from buildsys.project.problems import Problems
from buildsys.project.targets import Targets
from buildsys.text import table
from toolchains.vendor import vendor_faults

_TRIED = {"real": "for real", "stand-in": "never: stand-ins only", None: "not stated"}


def run() -> str:
    problems = Problems()
    targets = Targets(find_root(), problems)
    rows = [("target", "compiler", "tools run", "precisions", "description")]
    notes = ["No target has been tried on a board."]
    for target in filter(None, map(targets.get, targets.buildable)):
        profile = target.profile
        compiler, tried = str(profile.compiler["driver"]), _TRIED[profile.tried]
        rows.append((target.name, compiler, tried, " ".join(profile.precisions), profile.description))
        if profile.bsps:
            chosen = f"is {profile.bsp}, and " if profile.bsp else ""
            notes.append(f"{target.name}: bsp {chosen}may be {', '.join(profile.bsps)}")
    problems.raise_any()
    return "\n".join([table(rows), "", *notes, *vendor_faults().values()])
