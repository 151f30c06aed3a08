"""Reads a test preset, since CTest's listing does not say how its tests are to be run."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from ..wire import Message

_FILES = ("CMakeUserPresets.json", "CMakePresets.json")
_MACRO = re.compile(r"\$(penv)?\{([^}]*)\}")


def preset_fields(name: str, file: str | None) -> Message:
    """With those that it inherits, by paths such as `execution.timeout`. CTest has checked the files by now."""
    files = [Path(each).resolve() for each in ([file] if file else filter(os.path.exists, _FILES))]
    presets: dict[str, Message] = {}
    for path in files:  # it grows with what these include
        document = json.loads(path.read_bytes().decode("utf-8-sig", "surrogateescape"), strict=False)
        presets.update((each["name"], each) for each in document.get("testPresets", ()))
        included = ((path.parent / _expanded(text, path)).resolve() for text in document.get("include", ()))
        files += [each for each in included if each not in files]
    return _fields(presets, name)


def _expanded(text: str, file: Path) -> str:
    source = Path.cwd()
    known = {
        "sourceDir": str(source),
        "sourceParentDir": str(source.parent),
        "sourceDirName": source.name,
        "fileDir": str(file.parent),
        "hostSystemName": os.uname().sysname,
        "dollar": "$",
        "pathListSep": os.pathsep,
    }
    return _MACRO.sub(lambda macro: os.environ.get(macro[2], "") if macro[1] else known.get(macro[2], macro[0]), text)


def _fields(presets: dict[str, Message], name: str) -> Message:
    preset, fields = presets[name], {}
    parents = preset.get("inherits") or []
    for parent in reversed([parents] if isinstance(parents, str) else parents):  # the first one wins
        fields.update(_fields(presets, parent))
    for key, value in preset.items():
        nested = key in ("execution", "output")
        fields.update({f"{key}.{inner}": each for inner, each in value.items()} if nested else {key: value})
    return fields
