"""`modelmake targets`"""

from buildsys.console.text import table
from buildsys.project.problems import Problems
from buildsys.project.root import find_root
from buildsys.project.targets import Targets


def run() -> str:
    problems = Problems()
    targets = Targets(find_root(), problems)
    rows = [("target", "compiler", "precisions", "description")]
    notes = []
    for target in filter(None, map(targets.get, targets.names)):
        profile = target.profile
        rows.append((target.name, str(profile.compiler["driver"]), " ".join(profile.precisions), profile.description))
        if profile.bsps:
            chosen = f"is {profile.bsp}, and " if profile.bsp else ""
            notes.append(f"{target.name}: bsp {chosen}may be {', '.join(profile.bsps)}")
    problems.raise_any()
    return "\n".join([table(rows), *([""] if notes else []), *notes])
