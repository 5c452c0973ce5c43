"""Says how an action differs from the one that ran last time, by the names that the user knows."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from buildsys.execute.keys import KeyParts
from toolchains.envs.pins import Pins, version_changes

_NAMED = 3


def differences(before: Mapping[str, Any], now: KeyParts, table: str) -> list[str]:
    """`before` is an earlier `KeyParts.to_json()`. Results of earlier actions are left to `new_inputs`."""
    found = [*_tool(before["tool"], now.tool), *_options(before["options"], now.options, table)]
    for label in dict.fromkeys([*before["files"], *now.files]):
        found += _files(label, before["files"].get(label, {}), now.files.get(label, {}))
    if not found and before["worker"] != now.worker:
        found.append("the driver's code changed")
    return found


def new_inputs(before: Mapping[str, Any], now: KeyParts) -> list[str]:
    makers = [maker for name, maker in now.products.items() if before["inputs"].get(name) != now.inputs[name]]
    return [f"new result from {' and '.join(dict.fromkeys(makers))}"] if makers else []


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _tool(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    if "packages" in before and "packages" in now:
        old, new = ({"Python": each["python"], **Pins("", each["packages"]).versions} for each in (before, now))
        if before != now:
            yield f"tool: {_some(version_changes(old, new)) or 'its pinned list changed'}"
    elif before.get("program") != now.get("program"):
        yield f"tool: {before.get('program', 'a built-in one')} -> {now.get('program', 'a built-in one')}"
    elif before.get("sdk") != now.get("sdk"):
        yield f"tool: the SDK {str(before.get('sdk'))[:8]} -> {str(now.get('sdk'))[:8]}"
    elif before.get("environment") != now.get("environment"):
        yield "tool: its pinned list changed"


def _show(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value in ({}, []):
        return "unset"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else f"{text[:100]}..."


def _options(before: Mapping[str, Any], now: Mapping[str, Any], table: str) -> Iterator[str]:
    now = json.loads(json.dumps(now))  # `before` has been through JSON too.
    changes = []
    for name in {**before, **now}:
        if before.get(name) != now.get(name):
            old, new = _show(before.get(name)), _show(now.get(name))
            changes.append(f"{name} changed" if old.endswith("...") or old == new else f"{name} {old} -> {new}")
    if changes:
        yield f"{table}: {', '.join(changes)}"


def _files(label: str, before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    kinds = {
        "changed": [path for path in now if path in before and before[path] != now[path]],
        "added": [path for path in now if path not in before],
        "removed": [path for path in before if path not in now],
    }
    if not any(kinds.values()):
        return
    # Without the folders that all share, names stay short and still differ.
    shared = posixpath.commonprefix([posixpath.dirname(path) + "/" for path in {*before, *now}])
    shared = shared[: shared.rfind("/") + 1]
    parts = []
    for kind, paths in kinds.items():
        if paths:
            names = _some([path.removeprefix(shared) for path in paths])
            parts.append(f"{len(paths)} file{'s' * (len(paths) > 1)} {kind} ({names})")
    yield f"{label}: {', '.join(parts)}"
