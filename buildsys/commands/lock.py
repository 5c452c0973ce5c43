"""`modelmake lock`"""

from collections.abc import Sequence

from buildsys.engine.sdks import Sdks, show
from buildsys.engine.state import open_ledger
from buildsys.project import plan
from buildsys.project.problems import suggest
from buildsys.project.settings import sdk_variable
from cache.memo import DigestMemo
from toolchains.errors import Mistake


def run(names: Sequence[str]) -> str:
    project = plan.open_here(recipes=False)
    memo = DigestMemo(open_ledger(project.root))
    sdks, pins, lines = Sdks(project, memo), {}, []
    for name in names or project.sdk_names:
        if name not in project.sdk_names:
            raise Mistake(f'unknown SDK "{name}". {suggest(name, project.sdk_names)}')
        old, new = project.lock.get("sdk", {}).get(name), sdks.installed(name)
        absent = sdks.absence(name)
        if not new and names:
            raise Mistake(f'the SDK "{name}" is {absent}.\nFix: set {sdk_variable(name)} to its folder')
        if not new:
            lines.append(f"{name}: {absent}; {f'kept {show(old)}' if old else 'still not locked'}")
        else:
            pins[name] = new
            lines.append(
                f"{name}: {'unchanged' if old == new else f'{show(old)} -> {show(new)}' if old else show(new)}"
            )
    sdks.record(pins, replace=True)
    memo.save()
    return "\n".join(lines) or "there is nothing to lock: modelmake.toml names no SDK"
