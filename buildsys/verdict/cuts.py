"""Advice to end a graph early, and to leave the rest of its work to the application."""

import re
from collections.abc import Collection, Sequence

from buildsys.project.variants import PlannedVariant
from toolchains.driver import Model
from toolchains.formats.layers import Layer
from toolchains.registry import exporter_for, load_driver


def outputs_without(layers: Sequence[Layer], dropped: Collection[int], exported: Model) -> list[str]:
    """Gives the outputs of the graph that is left without the layers at those places."""
    wanted = {each["name"] for each in exported.outputs}
    if exported.original.assembly:  # Splitting has added a copy for each part, under a name that the source lacks.
        copies = (place for place, each in enumerate(layers) if each["op"] == "Identity" and wanted & {*each["writes"]})
        dropped = {*dropped, *copies}
    wanted.update(name for place in dropped for name in layers[place]["reads"])
    kept = (layer for place, layer in enumerate(layers) if place not in dropped)
    return [name for layer in kept for name in layer["ends"] if name in wanted]


def line(planned: PlannedVariant, exported: Model, outputs: Sequence[str]) -> str | None:
    """Gives the recipe's line that ends the graph at those tensors, if the variant's exporter takes one."""
    options = type(planned.choices["export"].options)
    if options.model_config.get("extra") == "allow" and (name := exporter_for(exported.suffix)):
        options = load_driver(name).options  # It hands its options on to the driver of the file that it finds.
    if not outputs or "outputs" not in options.model_fields:
        return None
    setting = planned.setting("outputs", list(outputs), "export")
    return setting + " with split_outputs = false" * bool(exported.original.assembly)


def for_data_dependent(planned: PlannedVariant, exported: Model) -> str | None:
    """Gives the cause and the fix, if the model has an operator such as NonMaxSuppression."""
    if not (cut := exported.original.cut):
        return None
    op, setting = cut["op"], line(planned, exported, cut["outputs"])
    return (
        f"The source has a {op}, whose result has another size for each input, and a built model needs fixed sizes.\n"
        f"Fix: {setting or 'export the model without it'}, and do the {op} in your application"
    )


def blames_data(message: str, exported: Model) -> bool:
    """Whether a message tells of the effect of an operator such as NonMaxSuppression."""
    cut = exported.original.cut
    return cut is not None and ("depends on the data" in message or cut["op"] in message)


def with_fix(message: str, advice: str) -> str:
    """Puts advice before a message's own fixes, and in their place if it has a fix."""
    lines = message.split("\n")
    first = next((place for place, each in enumerate(lines) if each.startswith("Fix: ")), len(lines))
    rest = (each for each in lines[first:] if not (each.startswith(("Fix: ", "To stay at ")) and "Fix: " in advice))
    return "\n".join([*lines[:first], advice, *rest])


def names_setting(fix: str | None) -> bool:
    """Whether a fix is a change to the recipe, which makes it more exact than any that is found for it."""
    return bool(re.search(r"\[(converter|compiler|calibration|preprocess)\]|\braise timeout", fix or ""))
