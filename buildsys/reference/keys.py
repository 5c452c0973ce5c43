"""Writes a pydantic model's TOML tables and keys as Markdown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from buildsys.commands.schema import schema_of


def code(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def _cell(text: str) -> str:
    """Outside code, a description's * and < are only text."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    return "".join(part if part[:1] == "`" else re.sub(r"([*<])", r"\\\1", part) for part in parts).replace("|", r"\|")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (f"| {' | '.join(map(_cell, row))} |" for row in rows)
    return "\n".join([f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines])


Schema = Mapping[str, Any]
_TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean", "object": "table"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}


class Key(NamedTuple):
    name: str
    values: str
    default: str
    description: str


def tables_of(model: type[BaseModel]) -> dict[str, list[Key]]:
    """The keys of each table by its header, such as "sdk.NAME". The top level's header is empty."""
    schema = schema_of(model)
    return dict(_tables(schema, "", schema.get("$defs", {})))


def keys_table(keys: Iterable[Key]) -> str:
    keys = list(keys)
    rows = [(f"`{key.name}`", key.values, key.default, key.description) for key in keys]
    if any(key.default for key in keys):
        return table(("Key", "Values", "Default", "Meaning"), rows)
    return table(("Key", "Values", "Meaning"), ((*row[:2], row[3]) for row in rows))


def toml(value: object) -> str:
    return json.dumps(value).removesuffix(".0")


def _tables(schema: Schema, header: str, definitions: Schema) -> Iterator[tuple[str, list[Key]]]:
    keys, inner = [], {}
    for name, value in schema.get("properties", {}).items():
        if model := _model(value, definitions):
            inner[name] = model
        elif model := _model(value.get("additionalProperties"), definitions):
            inner[f"{name}.NAME"] = model
        else:
            keys.append(Key(name, _values(value), _default(value.get("default")), value.get("description", "")))
    yield header, keys
    for name, model in inner.items():
        yield from _tables(model, f"{header}.{name}".lstrip("."), definitions)


def _model(value: object, definitions: Schema) -> Schema | None:
    """The table with keys of its own that a value refers to, if any."""
    found = definitions.get(value.get("$ref", "").rpartition("/")[2], {}) if isinstance(value, dict) else {}
    return found if "properties" in found else None


def _default(value: object) -> str:
    if value in (None, "", [], {}):
        return ""
    value = value[0] if isinstance(value, list) and isinstance(value[0], float) else value
    return f"`{toml(value)}`"


def _values(schema: Schema) -> str:
    if options := schema.get("anyOf"):
        if len(options) == 2 and options[1].get("items") == options[0]:
            return f"{_values(options[0])}, or a list"
        return " or ".join(map(_values, options))
    if "enum" in schema or "const" in schema:
        return code(schema.get("enum") or [schema["const"]])
    kinds = schema.get("type", "any")
    if kinds == "array":
        return f"list of {_values(schema.get('items', {}))}"
    name = " or ".join(_TYPES.get(kind, "list") for kind in kinds) if isinstance(kinds, list) else _TYPES.get(kinds)
    bounds = (f"{word} {schema[bound]:g}" for bound, word in _BOUNDS.items() if bound in schema)
    return " ".join([name or "any", *bounds])
