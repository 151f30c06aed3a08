"""GitHub's OpenAPI description. `PYTHONPATH=tests python -m support.github install` puts it under .cache/."""

import json
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

PACKAGE = "@octokit/openapi@24.0.0"
FILE = Path(__file__).parents[3] / ".cache" / f"github-openapi-{PACKAGE.rpartition('@')[2]}.json"
ABSENT = "GitHub's OpenAPI description is not installed: run `PYTHONPATH=tests python -m support.github install`"

_BLANKS = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}
_FORMATS = {"date-time": "2026-01-01T00:00:00Z", "uri": "https://github.invalid/", "email": "x@github.invalid"}


def install():
    if FILE.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        with tarfile.open(next(Path(scratch).glob("*.tgz")), "r|gz") as archive:
            member = next(each for each in archive if each.name == "package/generated/api.github.com.json")
            whole = json.load(archive.extractfile(member))
    whole["components"].pop("examples")
    FILE.parent.mkdir(exist_ok=True)
    draft = FILE.with_suffix(".draft")
    draft.write_text(json.dumps({key: whole[key] for key in ("paths", "components")}))
    draft.replace(FILE)


@cache
def _whole():
    return json.loads(FILE.read_bytes())


def _resolved(node):
    if isinstance(node, list):
        return [_resolved(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return _resolved(_whole()["components"][kind][name])
    # A discriminator only names the branch of a `oneOf` to try, and it does so by reference.
    return {key: _resolved(value) for key, value in node.items() if key not in ("examples", "discriminator")}


def _errors(schema, value):
    from openapi_schema_validator import OAS30Validator, oas30_format_checker

    found = OAS30Validator(schema, format_checker=oas30_format_checker).iter_errors(value)
    return [f"{error.json_path}: {error.message[-200:]}" for error in found]


def _unknown_keys(schema, value):
    """The description allows any further key, so a misspelt one would pass."""
    if isinstance(value, list):
        return [key for item in value for key in _unknown_keys(schema.get("items", {}), item)]
    if not isinstance(value, dict) or not (known := schema.get("properties")):
        return []
    return [
        found
        for key, item in value.items()
        if key in known or key not in schema.get("required", ())  # it requires a few that it does not describe
        for found in (_unknown_keys(known[key], item) if key in known else [f"unknown key {key}"])
    ]


def _blank(schema):
    if branches := schema.get("oneOf") or schema.get("anyOf"):
        return _blank(branches[0] | {"nullable": False})
    if parts := schema.get("allOf"):
        return {key: item for part in parts for key, item in _blank(part | {"nullable": False}).items()}
    if schema.get("nullable") and "type" in schema:
        return None
    if "enum" in schema:
        return schema["enum"][0]
    return _completed(schema, _FORMATS.get(schema.get("format"), _BLANKS[schema.get("type", "object")]))


def _completed(schema, value):
    """With a blank for each required field that the server does not model."""
    if branches := schema.get("oneOf") or schema.get("anyOf"):
        tries = (_completed(branch, value) for branch in branches)
        return next((each for each in tries if not _errors(schema, each)), value)
    for part in schema.get("allOf", ()):
        value = _completed(part, value)
    if isinstance(value, list):
        return [_completed(schema.get("items", {}), item) for item in value]
    if not isinstance(value, dict):
        return value
    known = schema.get("properties", {})
    blanks = {key: _blank(known.get(key, {})) for key in schema.get("required", ()) if key not in value}
    return blanks | {key: _completed(known.get(key, {}), item) for key, item in value.items()}


def _json_schema(part):
    return part.get("content", {}).get("application/json", {}).get("schema")


class Operation:
    def __init__(self, method, template):
        self._described = _resolved(_whole()["paths"][template][method.lower()])
        self.id = self._described["operationId"]

    def request_errors(self, request, in_path):
        known = {each["name"]: each["schema"] for each in self._described.get("parameters", ())}
        errors = []
        for name, text in (in_path | request.query).items():
            if name not in known:
                errors.append(f"unknown parameter {name}")
            else:
                number = known[name].get("type") == "integer" and text.isdecimal()
                errors += _errors(known[name], int(text) if number else text)
        body = self._described.get("requestBody", {})
        if request.body is None:
            return errors + ["the body is missing"] * body.get("required", False)
        if not (schema := _json_schema(body)):
            return [*errors, "it takes no body"]
        return errors + _errors(schema, request.body) + _unknown_keys(schema, request.body)

    def complete(self, reply):
        """Fills the reply in, and returns what is wrong with it."""
        described = self._described["responses"].get(str(reply.status))
        if described is None:  # it lists few of the refusals that any operation can get
            return [] if reply.status >= 400 else [f"status {reply.status} is not described"]
        if not (schema := _json_schema(described)):
            return []
        reply.body = _completed(schema, reply.body)
        return _errors(schema, reply.body) + _unknown_keys(schema, reply.body)


@cache
def operation(method, template):
    return Operation(method, template) if FILE.exists() else None
