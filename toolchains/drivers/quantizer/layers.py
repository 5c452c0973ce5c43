"""Names a float model's layers, and finds those that `keep_16bit` and `keep_float` mean."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from toolchains.errors import Mistake
from toolchains.formats.tflite import file
from toolchains.formats.tflite.conditioning import MOVES, computed_floats

FLOAT = 32
_LISTED = 4


class Layer(NamedTuple):
    name: str
    """A layer has the name of its first output."""
    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    """This and `inputs` hold only the computed float tensors."""
    weights: int | None


def layers_of(model: Any) -> dict[int, Layer]:
    """Gives the layers that read or write floats, by the index of their first output."""
    main, floats, found = model.subgraphs[0], computed_floats(model), {}
    for operator in main.operators:
        inputs, outputs = (
            tuple(each for each in side if each in floats) for side in (operator.inputs, operator.outputs)
        )
        if operator.outputs and (inputs or outputs):
            name = main.tensors[operator.outputs[0]].name.decode(errors="replace")
            weights = operator.inputs[1] if len(operator.inputs) > 1 else None
            found[operator.outputs[0]] = Layer(name, file.op_name(model, operator), inputs, outputs, weights)
    return found


def chosen(layers: Mapping[int, Layer], option: str, entries: Sequence[str]) -> set[int]:
    """A layer's own name comes first, so that a layer called "add" does not stand for every ADD."""
    found: set[int] = set()
    for entry in entries:
        matches = (
            {key for key, layer in layers.items() if layer.name == entry}
            or {key for key, layer in layers.items() if layer.op == entry.upper()}
            or {key for key, layer in layers.items() if fnmatchcase(layer.name, entry)}
        )
        if not matches:
            raise Mistake(f'"{entry}" in {option} matches no layer and no operator type. {_hint(layers, entry)}')
        found |= matches
    return found


def _hint(layers: Mapping[int, Layer], entry: str) -> str:
    ops = sorted({layer.op for layer in layers.values()})
    known = {each.lower(): each for each in (*(layer.name for layer in layers.values()), *ops)}
    close = [op.lower() for op in ops if op.startswith(entry.upper())]
    close = close or difflib.get_close_matches(entry.lower(), known, 1)
    question = f'Did you mean "{known[close[0]]}"?' if close else "Layers go by the names of their results."
    example = next((layer.name for layer in layers.values() if layer.op not in MOVES), "*")
    return f'{question}\nFix: in [converter], use a name such as "{example}", a pattern, or any of {", ".join(ops)}'


def with_moves_between(
    layers: Mapping[int, Layer], widths: Mapping[int, int], wide_inputs: Collection[int], wide_outputs: Collection[int]
) -> dict[int, int]:
    """Adds to `widths`, which has the bits of the kept layers, the layers that only move values between them.

    Otherwise a RESHAPE between two kept layers would round as if neither were kept.
    """
    arriving = dict.fromkeys(wide_inputs, FLOAT)
    for key, layer in layers.items():
        moved = max((arriving.get(index, 0) for index in layer.inputs), default=0) if layer.op in MOVES else 0
        arriving |= dict.fromkeys(layer.outputs, widths.get(key, moved))
    wanted = defaultdict(int, dict.fromkeys(wide_outputs, FLOAT))
    found = dict(widths)
    for key, layer in reversed(list(layers.items())):
        width = max((min(arriving[index], wanted[index]) for index in layer.outputs), default=0)
        if width and layer.op in MOVES:
            found.setdefault(key, width)
        for index in layer.inputs:
            wanted[index] = max(wanted[index], found.get(key, 0))
    return found


def listing(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if len(names) > _LISTED else "")
