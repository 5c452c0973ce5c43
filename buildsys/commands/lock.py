"""`modelmake lock`"""

from collections.abc import Sequence

from buildsys.engine.sdks import Sdks, how_to_get, show
from buildsys.engine.state import open_ledger
from buildsys.project import plan
from buildsys.project.problems import suggest
from cache.memo import DigestMemo
from toolchains.driver import declared_sdk, drivers
from toolchains.errors import Mistake


def run(names: Sequence[str]) -> str:
    project = plan.open_here(recipes=False)
    memo = DigestMemo(open_ledger(project.root))
    sdks, pins, lines = Sdks(project, memo), {}, []
    declared = [sdk.name for _, driver in drivers() for sdk in driver.sdks]
    known = sorted({*project.sdk_names, *filter(project.settings.sdk_path, declared)})
    for name in names or known:
        if name not in known and not declared_sdk(name):
            raise Mistake(f'unknown SDK "{name}". {suggest(name, sorted({*known, *declared}))}')
        old, new = project.lock.get("sdk", {}).get(name), sdks.installed(name)
        absent = sdks.absence(name)
        if not new and names:
            raise Mistake(f'the SDK "{name}" is {absent}.\nFix: {how_to_get(name)}')
        if not new:
            lines.append(f"{name}: {absent}; {f'kept {show(old)}' if old else 'still not locked'}")
        else:
            pins[name] = new
            lines.append(
                f"{name}: {'unchanged' if old == new else f'{show(old)} -> {show(new)}' if old else show(new)}"
            )
    sdks.record(pins, replace=True)
    memo.save()
    return "\n".join(lines) or "there is nothing to lock: no SDK is named in modelmake.toml or the environment"
