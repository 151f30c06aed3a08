"""The JSON Schema of a workflow, as it is written."""

import ast
import inspect
import itertools
from collections.abc import Collection
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from accelci.config.forms import EXPRESSION, TEXT, Schema, any_of, list_of, mapping_of
from accelci.config.settings import Header, Runner, Settings, Suite

_NULL: Schema = {"type": "null"}
_SHARED = {"Text": TEXT, "Expression": EXPRESSION}


class _AsWritten(GenerateJsonSchema):
    """Any scalar can be text, and an expression can stand for anything."""

    def str_schema(self, schema: Any) -> Schema:
        return dict(TEXT)

    def dict_schema(self, schema: Any) -> Schema:
        return mapping_of(self.generate_inner(schema["values_schema"]))

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def workflow_schema(vendors: Collection[str], presets: Collection[str]) -> Schema:
    entries = list_of({"type": "object", "minProperties": 1})
    axis = any_of(TEXT, {**list_of(TEXT), "minItems": 1})
    matrix = {
        "description": "Which suites run on which runners. By default, every suite runs on every runner.",
        "type": "object",
        "minProperties": 1,
        "properties": {"suite": axis, "runner": axis, "exclude": entries, "include": entries},
        "additionalProperties": axis,
    }
    properties = {
        **_keys(Header),
        "runners": _named("Runner", "Where tests can run, by name. By default, one local runner named `cpu`."),
        "suites": _named("Suite", "What to run, by name. It is required."),
        "matrix": matrix,
    }
    runner = _mapping(_keys(Runner, vendor=vendors))
    suite = _mapping(_keys(Suite, preset=presets)) | any_of({"required": ["kind"]}, {"required": ["preset"]})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An accelci workflow",
        **_mapping(properties),
        "required": ["suites"],
        "$defs": {"Runner": _shortened(runner), "Suite": _shortened(suite), **_SHARED},
    }


def _shortened(value: Any) -> Any:
    for name, shared in _SHARED.items():
        if value == shared:
            return {"$ref": f"#/$defs/{name}"}
    if isinstance(value, dict):
        return {key: _shortened(inner) for key, inner in value.items()}
    return [_shortened(inner) for inner in value] if isinstance(value, list) else value


def _mapping(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _named(definition: str, description: str) -> Schema:
    """Each a mapping, or the path of a file that holds one."""
    value = any_of({"$ref": f"#/$defs/{definition}"}, {"type": "string"})
    return {"description": description, **mapping_of(value), "minProperties": 1}


def _keys(model: type[Settings], **choices: Collection[str]) -> dict[str, Schema]:
    keys, descriptions = {}, _descriptions(model)
    for key, field in model.model_json_schema(schema_generator=_AsWritten)["properties"].items():
        about = {"description": descriptions.get(key), "default": field.pop("default", None)}
        forms = [{"enum": sorted(choices[key])}] if key in choices else _alternatives(field)
        forms = [form for form in forms if form != EXPRESSION]
        if model is not Header and TEXT not in forms:
            forms.append(EXPRESSION)
        keys[key] = {name: value for name, value in about.items() if value not in (None, [], {})}
        keys[key] |= any_of(*forms, _NULL)  # a key with no value counts as left out
    return keys


def _descriptions(model: type[Settings]) -> dict[str, str]:
    """The text under each key. pydantic could read it too, but would at every start."""
    [definition] = ast.parse(inspect.getsource(model)).body
    found = {}
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                found[key] = inspect.cleandoc(text)
    return found


def _alternatives(schema: Schema) -> list[Schema]:
    if "anyOf" in schema:
        return [form for inner in schema["anyOf"] for form in _alternatives(inner)]
    return [{name: value for name, value in schema.items() if name != "format"}]
