"""Fills in [export]: the shapes of open inputs, and the cures that change a model's outputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from buildsys.drafting import sizes
from buildsys.drafting.draft import Ask, Draft, toml
from buildsys.drafting.probe import Description, Probe
from toolchains.errors import Mistake, ToolFailure
from toolchains.shapes import Declared, shapes_line

Shapes = dict[str, list[int]]
_FORM = "give sizes as in 1,3,48,192, or NAME=1,3,48,192 for each input"


def add_cures(draft: Draft, model: Description) -> None:
    if part := model.get("part"):
        draft.set("export", "part", part, "the decoder is not built by this recipe")
        draft.chosen.append(f"part: the {part}, since the model cannot be exported whole")
    if (cut := model.get("cut")) and cut["outputs"]:
        duty = f"the application must do {cut['op']}, and what follows it"
        draft.comment(
            "export", f"No NPU takes {cut['op']}, whose result has no fixed size, so the model ends before it."
        )
        draft.set("export", "outputs", cut["outputs"], duty)
        draft.chosen.append(f"outputs: cut at {', '.join(cut['outputs'])}; {duty}")
    elif model.get("joins_boxes"):
        draft.set("export", "split_outputs", True, "boxes and scores cannot share a scale; or normalize_boxes = true")
        draft.chosen.append("outputs: boxes and scores are kept apart; the manifest's assembly says how to join them")


def add_shapes(draft: Draft, probe: Probe, survey: Mapping[str, Any], flags: Sequence[str], ask: Ask) -> bool:
    """Tells whether every shape is now known."""
    model = probe.description
    declared = {each["name"]: each["shape"] for each in model.get("inputs", ())}
    if flags and (key := model.get("size_option")):
        batch, channels, *size = _stated(flags[-1:], {"images": [None] * 4})["images"]
        if batch != 1 or channels not in (1, 3):
            raise Mistake(f'the shape "{flags[-1]}" does not suit this model.\nFix: give it as 1,3,HEIGHT,WIDTH')
        draft.set("export", key, size)
        probe.export(draft.values["export"])
        return True
    stated = _stated(flags, declared)
    lacking = {name: each for name, each in declared.items() if name not in stated and (each is None or None in each)}
    if not (stated or lacking):
        return True

    def fault_of(shapes: Shapes) -> str | None:
        if all(shape == sizes.with_batch(declared[name]) for name, shape in shapes.items()):
            return None
        try:
            probe.export({**draft.values["export"], "shapes": shapes})
        except (Mistake, ToolFailure) as error:
            return f"{_shown(shapes)} fails: {str(error).splitlines()[0]}"
        return None

    faults: list[str] = []
    tried: list[Shapes] = []
    for proposed, reason in _proposals(declared, lacking, probe, survey):
        if (shapes := _in_order(declared, proposed | stated)) in tried:
            continue
        tried.append(shapes)
        if not (fault := fault_of(shapes)):
            draft.set("export", "shapes", shapes, reason * bool(proposed))
            draft.chosen += [f"shape: {_shown(proposed)}, {reason}"] * bool(proposed)
            return True
        faults.append(fault)
    if stated and all(map(sizes.with_batch, lacking.values())):
        raise Mistake(f"{faults[0]}\nFix: give another --shape")

    line = shapes_line(_in_order(declared, {**lacking, **stated}))
    why = faults[0] if faults else "Neither the model nor the samples fix the sizes marked N"
    while answer := ask(f"{why}.\n  {line}\nShape, as in 1,3,48,192 or NAME=1,3,48,192 (Enter leaves it for later): "):
        try:
            batched = {name: shape for name, each in lacking.items() if (shape := sizes.with_batch(each))}
            typed = re.split(r"(?<=[\d\]])\s+(?=\S+=)", answer)
            shapes = _in_order(declared, batched | _stated([*flags, *typed], declared))
            if not (why := fault_of(shapes) or ""):
                draft.set("export", "shapes", shapes)
                return True
        except Mistake as mistake:
            why = str(mistake)
    draft.comment("export", f"{line}  # needed: write your sizes for N")
    draft.to_do.append("\n".join([f"write your sizes in shapes in [export] of {draft.file}", *faults[:1]]))
    return False


def _in_order(declared: Declared, shapes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: shapes[name] for name in declared if name in shapes}


def _shown(shapes: Shapes) -> str:
    if len(set(map(tuple, shapes.values()))) == 1:
        return f"{toml(next(iter(shapes.values())))} for {', '.join(map(toml, shapes))}"
    return ", ".join(f"{toml(shape)} for {toml(name)}" for name, shape in shapes.items())


def _stated(flags: Sequence[str], declared: Declared) -> Shapes:
    """A shape with no name is for each input that has more than its batch open, or else for the only input."""
    stated: Shapes = {}
    for flag in flags:
        name, _, text = flag.rpartition("=")
        if not re.fullmatch(r"[1-9]\d{0,8}(\s*[,x]\s*[1-9]\d{0,8})*", text := text.strip("[] "), re.ASCII):
            raise Mistake(f'a shape cannot be "{flag}".\nFix: {_FORM}')
        shape = [int(size) for size in re.findall(r"\d+", text)]
        wide_open = [each for each in declared if not sizes.with_batch(declared[each]) and declared[each] != []]
        names = [name.strip()] if name else wide_open or list(declared)[: len(declared) == 1]
        if not names or names[0] not in declared:
            known = f"the model takes {', '.join(map(toml, declared))}" if declared else "its shapes cannot be set"
            raise Mistake(f'the shape "{flag}" names no input: {known}.\nFix: {_FORM if declared else "leave it out"}')
        for each in names:
            if (own := declared[each]) is not None and len(own) != len(shape):
                raise Mistake(f'the shape "{flag}" does not suit "{each}", which has {len(own)} axes.\nFix: {_FORM}')
        stated |= dict.fromkeys(names, shape) if name else dict.fromkeys(names, shape) | stated
    return stated


def _proposals(
    declared: Declared, lacking: Declared, probe: Probe, survey: Mapping[str, Any]
) -> Iterator[tuple[Shapes, str]]:
    """Yields shapes for all the inputs that lack one, with the reason for them. The likeliest come first."""
    model, pictures = probe.description, survey.get("sizes", ())
    batched = {name: shape for name, each in lacking.items() if (shape := sizes.with_batch(each))}

    def whole(shapes: Mapping[str, Sequence[int]], reason: str) -> Iterator[tuple[Shapes, str]]:
        found = batched | {name: list(shape) for name, shape in shapes.items() if name in lacking}
        if len(found) == len(lacking):
            yield found, "a batch of one" if found == batched else reason

    def for_picture(size: sizes.Size) -> Shapes:
        fitted = {name: sizes.for_picture(each, size, probe.usual_layout) for name, each in lacking.items()}
        return {name: shape for name, shape in fitted.items() if shape and name not in batched}

    # Arrays are not resized, so nothing else would fit them. Those of pictures are.
    if survey.get("shapes") and not (pictures and for_picture(pictures[0])):
        yield from whole(sizes.from_arrays(declared, survey["shapes"]), "as the samples have")
    if trained := model.get("picture_size"):
        yield from whole(for_picture(trained), "from the model's metadata")
    yield from whole(model.get("usual_shapes", {}), "the model's default")
    for size in sizes.picture_sizes(pictures) if pictures else ():
        yield from whole(
            for_picture(size), "chosen from the pictures' size, so check that it was trained at such a size"
        )
