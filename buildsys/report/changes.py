"""How two builds of a variant differ: in what went in, and in what came out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from buildsys.console import summary
from buildsys.manifest import wording
from buildsys.manifest.document import Manifest
from buildsys.project.layout import STAGE_TABLES
from buildsys.verdict.judge import NOT_MEASURED

Both = Sequence[Mapping[str, Any]]
"""The earlier, then the later."""

_MEMORY = ("arena_bytes", "sram_bytes", "dram_bytes")
_TEXTS = {"failures": "failure", "warnings": "warning", "rewrites": "rewrite"}


class Change(NamedTuple):
    what: str
    before: str
    after: str
    note: str = ""


def _change(what: str, texts: Iterable[str], note: str = "") -> Change:
    before, after = texts
    return Change(what, before, after, note)


def _each(lead: str, both: Both, show: Callable[[Any], str] = str, absent: str = "unset") -> Iterator[Change]:
    for key in {**both[0], **both[1]}:
        if both[0].get(key) != both[1].get(key):
            yield _change(
                f"{lead} {key}".strip(), (absent if side.get(key) is None else show(side[key]) for side in both)
            )


def _under(key: str, both: Both, whole: bool = True) -> Both:
    """Unless `whole`, only the keys that both have."""
    old, new = (side[key] for side in both)
    return (old, new) if whole else [{name: side[name] for name in old if name in new} for side in (old, new)]


def _reach(manifest: Mapping[str, Any]) -> int:
    """How many stages finished."""
    if not manifest["built_from"]:
        return len(STAGE_TABLES) * bool(manifest["artifact"])
    return sum(stage["finished"] for stage in manifest["built_from"]["stages"].values())


def causes(both: Both) -> Iterator[Change]:
    # What a build did not get far enough to use has not been removed from it.
    whole = _reach(both[0]) == _reach(both[1])
    yield from _each("", [{key: side[key] for key in ("target", "bsp", "runtime")} for side in both])
    if all(built_from := _under("built_from", both)):
        yield from _built_from(built_from, whole)
    if whole or all(map(_reach, both)):  # an export may bring its own
        yield from _each("[preprocess]", _under("preprocess", both), wording.setting)
    stated = [{key: each for key, each in side["limits"].items() if key not in side["default_limits"]} for side in both]
    yield from _each("[validate]", stated, wording.setting)
    yield from dict.fromkeys(_tools(_under("tools", both, whole)))


def _built_from(both: Both, whole: bool) -> Iterator[Change]:
    files, sources = _under("files", both, whole), _under("source", both)
    downloads = {each["digest"] for each in sources} - {None}
    if (
        sources[0]["name"] != sources[1]["name"]
        or len(downloads) > 1
        or files[0].get("source") != files[1].get("source")
    ):
        yield _change("source", map(wording.source, both))
    yield from (each for each in _each("", files, wording.files, "none") if each.what != "source")
    for stage in (stages := _under("stages", both, whole=False))[0]:
        table, drivers = f"[{STAGE_TABLES.get(stage, stage)}]", [side[stage]["driver"] for side in stages]
        yield from _each(table, [{"driver": each} for each in drivers])
        yield from _each(table, _under("options", _under(stage, stages), drivers[0] == drivers[1]), wording.setting)
    if edited := [each.what for each in _each("", _under("code", both, whole=False))]:
        yield Change(
            "modelmake's own code",
            "one version",
            "another",
            f"in {', '.join(edited[:2])}" + ", ..." * (len(edited) > 2),
        )


def _tools(both: Both) -> Iterator[Change]:
    yield from _each("tool", [dict.fromkeys(side, "used") for side in both], absent="unused")
    for name in (name for name in both[0] if name in both[1]):
        tools = _under(name, both)
        identities = [{name: each["identity"]} for each in tools]
        yield from list(_each("tool", _under("versions", tools))) or _each("tool", identities, wording.short)


def effects(both: Both, boards: Sequence[Manifest | None]) -> Iterator[Change]:
    yield from _each("", [{"result": summary.result(side)} for side in both])
    yield from _each("", [{"deliverable": side["digest"]} for side in both], wording.short, "none")
    if not all(side["artifact"] for side in both):  # nothing else can be compared
        return
    yield from _each("", [{"precision": side["precision"]} for side in both], absent="unknown")
    yield from _accuracy(both)
    yield from _cost("size", [side["size"] for side in both])
    for name in _MEMORY:
        yield from _cost(name, [wording.numbers(side).get(name) for side in both])
    yield from _on_target(both)
    yield from _each("on the board:", [{"result": each and summary.result(each)} for each in boards], absent="not run")
    if len(ran := [each for each in boards if each]) == 2:
        yield from (each._replace(what=f"on the board: {each.what}") for each in _on_target(ran))
    for key in ("inputs", "outputs"):
        yield from _tensors(key[:-1], [{each["name"]: each for each in side[key]} for side in both])


def _tensors(kind: str, both: Both) -> Iterator[Change]:
    for name in {**both[0], **both[1]}:
        tensors = [side.get(name) for side in both]
        if all(tensors):
            yield from _each(f'{kind} "{name}"', _under(name, both), _field, "none")
        else:
            yield _change(f'{kind} "{name}"', (wording.tensor(each) if each else "none" for each in tensors))


def _field(value: Any) -> str:
    return f"{value:.8g}" if isinstance(value, float) else str(value)


def _on_target(both: Both) -> Iterator[Change]:
    for each in _cost("latency_ms", [wording.numbers(side).get("latency_ms") for side in both]):
        yield each._replace(what="estimated latency" if any(map(wording.is_estimated, both)) else "latency")
    yield from _each("", list(map(_placement, both)), absent=NOT_MEASURED)
    kinds = [Counter((each["op"], each["reason"]) for each in side["placement"]["refusals"]) for side in both]
    for op, reason in {**kinds[0], **kinds[1]}:
        if kinds[0][op, reason] != kinds[1][op, reason]:
            yield _change(f"{op} refused", (str(side[op, reason]) for side in kinds), reason)


def _placement(manifest: Mapping[str, Any]) -> dict[str, str]:
    found = {name: manifest["placement"][name] for name in ("mac_share", "partitions")}
    shown = {name: wording.metric(name, each) for name, each in found.items() if each is not None}
    return {"on NPU": summary.share(manifest), **shown}


def _cost(name: str, values: Sequence[float | None]) -> Iterator[Change]:
    old, new = values
    if old != new:
        notes = [f"{new / old - 1:+.1%}", *[f"{new - old:+,} bytes"] * (name == "size")] if old and new else []
        yield _change(
            name, (NOT_MEASURED if each is None else wording.metric(name, each) for each in values), ", ".join(notes)
        )


def _other_samples(both: Both) -> bool:
    files = [side["built_from"]["files"] for side in both if side["built_from"]]
    digests = {found["digest"] for each in files if (found := each.get("validation") or each.get("calibration"))}
    return len(digests) > 1 or both[0]["metrics"].get("samples") != both[1]["metrics"].get("samples")


def _accuracy(both: Both) -> Iterator[Change]:
    old, new = values = [wording.accuracies(side) for side in both]
    for name in {**old, **new}:
        shown = [wording.metric(name, side[name]) if name in side else NOT_MEASURED for side in values]
        if shown[0] == shown[1]:
            continue
        if NOT_MEASURED in shown:
            yield _change(name, shown)
            continue
        notes = [wording.step(name, new[name] - old[name])]
        if (first := wording.interval(both[0], name)) and (second := wording.interval(both[1], name)):
            shown = [f"{text} ({wording.span(side, name)})" for text, side in zip(shown, both, strict=True)]
            notes.append("may be chance" if first[0] <= second[1] and second[0] <= first[1] else "beyond chance")
        if _other_samples(both):
            notes[1:] = ["on other samples"]
        yield _change(name, shown, ", ".join(notes))


def remarks(both: Both) -> Iterator[tuple[str, str]]:
    """The texts that only one of them has, each after what it is."""
    old, new = both
    for key, noun in _TEXTS.items():
        yield from ((f"new {noun}", each) for each in new[key] if each not in old[key])
        if _reach(new) >= _reach(old):
            yield from ((f"former {noun}", each.partition("\n")[0]) for each in old[key] if each not in new[key])
    if not all(_under("built_from", both)):
        yield "note", "a manifest of an earlier modelmake does not record sources, samples and options"
