"""A runner's own words about the pod, laid over ours."""

import re
from typing import Any

from kubernetes import client

from accelci.errors import UsageError
from accelci.names import did_you_mean


def typed(written: Any, kind: str, where: str) -> Any:
    """Every scalar of a workflow is text, so the client's models must say which are numbers and truth values."""
    if container := re.fullmatch(r"List\[(.*)\]|Dict\[str, (.*)\]", kind):
        if container[1] and isinstance(written, list | tuple):
            return [typed(item, container[1], f"{where}[{n}]") for n, item in enumerate(written)]
        if container[2] and isinstance(written, dict):
            return {key: typed(value, container[2], f"{where}.{key}") for key, value in written.items()}
        raise UsageError(f"{where} must be a {'list' if container[1] else 'mapping'}.")
    if model := getattr(client, kind, None):
        if not isinstance(written, dict):
            raise UsageError(f"{where} must be a mapping.")
        fields = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
        if unknown := [key for key in written if key not in fields]:
            raise UsageError(f"unknown key {unknown[0]!r} in {where}. {did_you_mean(unknown[0], fields)}")
        return {key: typed(value, fields[key], f"{where}.{key}") for key, value in written.items()}
    return _scalar(written, kind, where)


def _scalar(written: Any, kind: str, where: str) -> Any:
    if not isinstance(written, str):
        raise UsageError(f"{where} must be a single value.")
    if kind in ("int", "object") and re.fullmatch(r"-?[0-9]{1,19}", written):
        return int(written, 8 if re.fullmatch("0[0-7]+", written) else 10)  # a file's mode, as kubectl reads it
    if kind == "bool" and written.lower() in ("true", "false"):
        return written.lower() == "true"
    if kind in ("int", "bool"):
        raise UsageError(f"{where} must be {'a whole number' if kind == 'int' else 'true or false'}, not {written!r}.")
    return written


def merged(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, as do the entries of a list that have one name. Other entries are added."""
    return ours | {key: _merged_value(ours.get(key), value) for key, value in theirs.items()}


def _merged_value(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return merged(ours, theirs)
    if not isinstance(ours, list) or not isinstance(theirs, list):
        return theirs
    entries = {_identity(entry): entry for entry in ours}
    for entry in theirs:
        entries[_identity(entry)] = _merged_value(entries.get(_identity(entry)), entry)
    return list(entries.values())


def _identity(entry: Any) -> str:
    name = isinstance(entry, dict) and (entry.get("mountPath") or entry.get("name"))  # a volume can be mounted twice
    return str(name or entry)
