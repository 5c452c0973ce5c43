"""`modelmake schema` prints the JSON Schema of a recipe, a target, the settings or a manifest."""

import json
from typing import Any

from pydantic import BaseModel

from buildsys.manifest.document import Manifest
from buildsys.project.layout import STAGE_TABLES, find_root
from buildsys.project.problems import Problems
from buildsys.project.recipe import Recipe, validation_with
from buildsys.project.settings import SettingsFile
from buildsys.project.targets import Targets
from toolchains.registry import drivers
from toolchains.targets import Target


def run(kind: str) -> str:
    if kind == "manifest":
        schema = Manifest.model_json_schema()
    else:
        schema = _recipe() if kind == "recipe" else schema_of(Target if kind == "target" else SettingsFile)
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"modelmake {kind}"}
    return json.dumps(schema | dialect, indent=2)


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """Nothing is required at the top, since `extends` or a target may supply it."""
    schema = model.model_json_schema()
    schema.pop("required", None)
    return dict(_without_null(schema))


def _without_null(schema: Any) -> Any:
    """TOML has no null, and editors would offer it."""
    if not isinstance(schema, dict):
        return schema
    if {"type": "null"} in schema.get("anyOf", ()):
        options = [option for option in schema.pop("anyOf") if option != {"type": "null"}]
        schema = (options[0] if len(options) == 1 else {"anyOf": options}) | schema
    return {key: _without_null(value) for key, value in schema.items() if value is not None}


def _recipe() -> dict[str, Any]:
    schema = schema_of(Recipe)
    definitions = schema["$defs"]
    for stage, table in STAGE_TABLES.items():
        definitions[table] = _stage(stage, definitions)
        for holder in (schema, definitions["Override"]):
            holder["properties"][table] = {"$ref": f"#/$defs/{table}"}
    name = {"enum": Targets(find_root(), Problems()).buildable}
    targets = {"anyOf": [name, {"type": "array", "items": name, "minItems": 1}]}
    schema["properties"]["targets"] |= targets
    schema["properties"]["target"]["propertyNames"] = name
    return schema


def _stage(stage: str, definitions: dict[str, Any]) -> dict[str, Any]:
    """Which driver a table is for may follow from the target, so any driver's options may stand in it."""
    able = {name: schema_of(driver.options) for name, driver in drivers() if stage in driver.steps}
    properties = schema_of(validation_with())["properties"] if stage == "validate" else {}
    for options in able.values():
        definitions |= options.get("$defs", {})
        for key, value in options["properties"].items():
            known = properties.setdefault(key, value)
            properties[key] = value if known == value else {"anyOf": [known, value]}
    properties["driver"] = {"enum": list(able)}
    limits = {"patternProperties": {"^(min|max)_": {"type": ["number", "string"]}}} if stage == "validate" else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **limits}
