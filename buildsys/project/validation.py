"""Checks a table against its pydantic model, and words each error for the person who wrote it."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from buildsys.project.documents import KeyPath, Layers
from buildsys.project.problems import Problems, closest, suggest

M = TypeVar("M", bound=BaseModel)

Advice = Callable[[KeyPath], str | None]
"""Gives what to say about an unknown key, if there is something better than the nearest spelling."""

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a table",
    "finite_number": "a finite number",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list, in [ ]",
    "model_type": "a table",
    "string_type": "text, in quotes",
    "too_short": "at least one value",
}


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def validate(
    model: type[M],
    layers: Layers,
    problems: Problems,
    others: Collection[str] = (),
    advice: Advice = lambda path: None,
) -> M | None:
    """Reports every wrong key and goes on without it, so that later checks can find more.

    `others` are keys of this table that someone else checks. None means that a required key is lacking.
    """
    data = {key: value for key, value in layers.merged().items() if key not in others}
    dropped: list[KeyPath] = []
    while True:
        try:
            return model.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors()
        paths = [_key_path(data, error["loc"]) for error in errors]
        wrong = [(path, error) for path, error in zip(paths, errors, strict=True) if error["type"] != "missing"]
        for path, error in wrong:
            problems.add(layers.place(*path), _message(model, layers, path, error, others, advice))
        for path, _ in wrong:
            _drop(data, path)
            dropped.append(path)
        if not wrong:
            for *table, key in (error["loc"] for error in errors):
                if not closest(str(key), [str(path[-1]) for path in dropped]):
                    owner = layers.owner(*table)
                    title = owner.title(tuple(table)) if owner else ""
                    problems.add(layers.place(*table), f'{title or "this file"} needs the key "{key}"')
            return None


def _key_path(data: Any, location: KeyPath) -> KeyPath:
    """Cuts an error's location off where it stops running through tables."""
    for length, key in enumerate(location):
        if not isinstance(data, dict) or key not in data:
            return location[:length]
        data = data[key]
    return location


def _drop(data: Any, path: KeyPath) -> None:
    for key in path[:-1]:
        data = data.get(key, {})
    data.pop(path[-1], None)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _model_at(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    for key in path:  # A key that is not a field is a name in a table of tables.
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        if key in fields:
            model = next(_models_in(fields[str(key)].annotation), model)
    return model


def _message(
    model: type[BaseModel],
    layers: Layers,
    path: KeyPath,
    error: Mapping[str, Any],
    others: Collection[str],
    advice: Advice,
) -> str:
    key, owner, value = str(path[-1]), layers.owner(*path), error["input"]
    title = owner.title(path[:-1]) if owner else ""
    within = f" in {title}" if title else ""
    if error["type"] == "extra_forbidden":
        known = [*keys_of(_model_at(model, path[:-1])), *(others if len(path) == 1 else ())]
        return f'unknown key "{key}"{within}. {advice(path) or suggest(key, known)}'
    shown = json.dumps(value, ensure_ascii=False, default=str)[:80]
    if error["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", error["msg"])
        return f"{key}{within} cannot be {shown}. {suggest(str(value), choices)}"
    if error["type"] == "value_error":
        return f"{key}{within} {error['ctx']['error']}"
    if error["type"] == "dict_type" and (close := closest(key, set(keys_of(_model_at(model, path[:-1]))) - {key})):
        return f'{key}{within} cannot be {shown}: expected a table. Did you mean "{close}"?'
    expected = _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Input should be ")
    if error["type"] == "less_than_equal" and error["ctx"]["le"] == 1 and value <= 100:
        expected = f"a share from 0 to 1. Did you mean {value / 100:g}?"
    elif error["type"] in ("int_type", "float_type", "bool_type") and isinstance(value, str):
        expected += ", without quotes"
    return f"{key}{within} cannot be {shown}: expected {expected}"
