"""The ways in which a value may be written: each type reads them, and describes them for the JSON Schema."""

import math
import re
import shlex
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from accelci.config.notations import check_pattern, check_range
from accelci.config.pipelines import with_checked_pipes
from accelci.names import did_you_mean

Isolation = Literal["none", "file", "test"]
Schema = dict[str, Any]
_Item = TypeVar("_Item")

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = rf"({_NUMBER}) *(ms|[smhd]) *"
_SIZE = rf"({_NUMBER}) *(?:([kmgtKMGT])i?)?[bB]?"
_LIMIT = r"(?:-1|[0-9]+|unlimited)"
_MAX_ARGUMENT = 128 << 10
_MAX_SECONDS = 3650 * _SECONDS["d"]

TEXT: Schema = {"type": ["string", "number", "boolean"]}
EXPRESSION: Schema = {"type": "string", "pattern": r"\$\{\{.*\}\}"}
TopologyName = Literal["none", "box16"]
TopologySetting = TopologyName | tuple[tuple[int, ...], ...]

_MEMORY = r"([0-9]{1,9}(?:\.[0-9]+)?) *([mgMG])i?[bB]?"
_MEMORY_FORM: Schema = {"type": "string", "pattern": f"^{_MEMORY}$"}


def any_of(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def mapping_of(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def record(required: list[str], **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def written(*schemas: Schema) -> WithJsonSchema:
    return WithJsonSchema(any_of(*schemas, EXPRESSION))


def _like(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^(?:{pattern})$"}


def _whole(minimum: int) -> Schema:
    return any_of({"type": "integer", "minimum": minimum}, EXPRESSION)


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {rule}")
        return value

    return AfterValidator(check)


def _is_count(value: object) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", str(value)) is not None


def listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _seconds(value: object) -> float:
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    else:
        raise ValueError(f"{value!r} is not a duration. Write seconds, or such as 90s, 10m, 1h30m or 7d")
    if not 0 < seconds <= _MAX_SECONDS:
        raise ValueError(f"{value!r} must be more than zero and at most 3650d")
    return seconds


def _bytes(value: object) -> int:
    if not (match := re.fullmatch(_SIZE, str(value))):
        raise ValueError(f"{value!r} is not a size. Write bytes, or such as 512m or 16g")
    size = float(match[1]) * (1 << 10 * " kmgt".index((match[2] or " ").lower()))
    if not 1 <= size < 1 << 63:
        raise ValueError(f"{value!r} is too {'small' if size < 1 else 'large'}")
    return int(size)


def _width(value: object) -> object:
    if value != "all" and not _is_count(value):
        raise ValueError(f"{value!r} is not a number of devices. Write a whole number, or 'all'")
    return value if value == "all" else int(str(value))


def _devices(value: object) -> object:
    if _is_count(value):
        return int(str(value))
    if not isinstance(value, list | tuple) or not value or not all(map(_is_count, value)):
        raise ValueError(f"{value!r} is neither a number of slots, such as 4, nor a list of ids, such as [0, 1]")
    ids = tuple(map(int, value))
    if len(set(ids)) < len(ids):
        raise ValueError(f"an id is listed twice in {list(ids)}")
    return ids


def _words(value: object) -> object:
    if isinstance(value, str) and len(value) > _MAX_ARGUMENT:
        raise ValueError(f"is longer than the limit of {_MAX_ARGUMENT >> 10} KiB. Write it as a list")
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"cannot split {value!r} into words: {str(error).lower()}") from None


def _text_or_lines(value: object) -> str | tuple[str, ...]:
    items: Any = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("must be text, or a list of texts. Put quotes around one that holds ': '")
    if not "".join(items).strip():
        raise ValueError("must not be empty")
    return value if isinstance(value, str) else tuple(items)


def _command(value: object) -> str | tuple[str, ...]:
    """Linux starts no program with a longer argument, and a script is one."""
    command = _text_or_lines(value)
    for text in [command] if isinstance(command, str) else command:
        if len(text) >= _MAX_ARGUMENT or len(with_checked_pipes(text).encode(errors="replace")) >= _MAX_ARGUMENT:
            raise ValueError(
                f"is past the limit of {_MAX_ARGUMENT >> 10} KiB, with the checks of its pipes. Put it in a file"
            )
    return command


def _script(value: object) -> object:
    lines = _text_or_lines(value)
    return _command(lines if isinstance(lines, str) else "\n".join(lines))


def _isolation(value: object) -> object:
    if isinstance(value, str) and value not in get_args(Isolation):
        raise ValueError(f"{value!r} is not a mode. {did_you_mean(value, get_args(Isolation))}")
    return {"*": value} if isinstance(value, str) else value


def _inside_root(value: str) -> str:
    if value.startswith(("/", "~")) or ".." in PurePosixPath(value).parts:
        raise ValueError(f"{value!r} must be relative to the suite's root, and stay inside it")
    return value


def _secret(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("write the name of a variable here, not its value")
    if re.fullmatch(r"(GITHUB|ACTIONS|INPUT)_.*|GH_.*TOKEN", name):
        raise ValueError(f"{name} belongs to the Actions job, whose credentials no test gets")
    return name


def _pattern(value: str) -> str:
    check_pattern(value.removeprefix("!"))
    return value


def _some_positive(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if patterns and all(pattern.startswith("!") for pattern in patterns):
        raise ValueError("patterns that only exclude match nothing. Put '**' before them")
    return patterns


def read_mount(value: object) -> object:
    if not isinstance(value, str):
        return value
    source, *rest = value.split(":")
    mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "rw"
    if len(rest) > 1:
        raise ValueError(f"{value!r} is not a mount. Write SOURCE:TARGET, and then :ro or :rw if you wish")
    return {"source": source, "target": rest[0] if rest else source, "read_only": mode == "ro"}


def read_ulimit(value: object) -> object:
    if not isinstance(value, str | int):
        return value
    if not re.fullmatch(f"{_LIMIT}(?::{_LIMIT})?", str(value)):
        raise ValueError(f"{value!r} is not a limit. Write a number, -1 for none, or SOFT:HARD")
    soft, _, hard = str(value).replace("unlimited", "-1").partition(":")
    return {"soft": soft, "hard": hard or soft}


def _megabytes(value: object) -> int:
    match = re.fullmatch(_MEMORY, str(value))
    if not match or not float(match[1]):
        raise ValueError(f"{value!r} is not an amount of memory. Write it with its unit, such as 8g or 512m")
    return math.ceil(float(match[1]) * (1024 if match[2] in "gG" else 1))


def _topology(value: object) -> object:
    if isinstance(value, str):
        if value not in get_args(TopologyName):
            raise ValueError(f"{value!r} is not a topology. {did_you_mean(value, get_args(TopologyName))}")
        return value
    groups = value if isinstance(value, list | tuple) else []
    if not groups or not all(isinstance(group, list | tuple) and group for group in groups):
        raise ValueError("must be 'none', 'box16' or groups of ids, such as [[0, 1], [2, 3]]")
    if wrong := [n for group in groups for n in group if not _is_count(n)]:
        raise ValueError(f"{wrong[0]!r} is not a device's id")
    ids = [int(n) for group in groups for n in group]
    if len(set(ids)) < len(ids):
        raise ValueError(f"an id is listed twice in {ids}")
    if len(set(map(len, groups))) > 1:
        raise ValueError("the groups must be of one size. List a card that is missing, too")
    return tuple(tuple(map(int, group)) for group in groups)


_TEXTS = any_of(TEXT, list_of(TEXT))
_MODE = any_of({"enum": list(get_args(Isolation))}, EXPRESSION)
_FILE_ENTRY = record(["file"], file=TEXT, model=TEXT)
_MOUNT = record(["source", "target"], source=TEXT, target=TEXT, read_only=any_of({"type": "boolean"}, EXPRESSION))
_REQUIRED_TEXTS = ("model", "driver", "toolkit", "cann", "neuware")
_TOPOLOGY = written({"enum": list(get_args(TopologyName))}, list_of(list_of(_whole(0))))
_ANY_LIMIT = any_of(_whole(-1), _like(f"{_LIMIT}(?::{_LIMIT})?"))

MOUNTS = written({"type": "string"}, list_of(any_of({"type": "string"}, _MOUNT)))
ULIMITS = written(mapping_of(any_of(_ANY_LIMIT, record(["soft", "hard"], soft=_whole(-1), hard=_whole(-1)))))
NAME_LISTS = written(TEXT, _FILE_ENTRY, list_of(any_of(TEXT, _FILE_ENTRY)))
REQUIRES = written(record([], memory=any_of(_MEMORY_FORM, EXPRESSION), **dict.fromkeys(_REQUIRED_TEXTS, TEXT)))
TRIGGER = written(record([], events=_TEXTS, labels=_TEXTS) | {"minProperties": 1})
_RULES = ({"type": "string"}, mapping_of(any_of(_TEXTS, {"type": "null"})))
TEST_MAP = written(*_RULES, list_of(any_of(*_RULES)))
_AS_TEXTS = WithJsonSchema(_TEXTS)

OneOrMore = Annotated[tuple[_Item, ...], BeforeValidator(listed), _AS_TEXTS]
Text = Annotated[str, Field(min_length=1)]
Texts = OneOrMore[Text]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
Duration = Annotated[
    float,
    BeforeValidator(_seconds),
    written({"type": "number", "exclusiveMinimum": 0}, _like(f"{_NUMBER}|(?:{_PART})+")),
]
Size = Annotated[int, BeforeValidator(_bytes), written(_whole(1), _like(_SIZE))]
Width = Annotated[int | Literal["all"], BeforeValidator(_width), written(_whole(0), {"const": "all"})]
Devices = Annotated[int | tuple[int, ...], BeforeValidator(_devices), written(_whole(1), list_of(_whole(0)))]
Words = Annotated[tuple[str, ...], BeforeValidator(_words), _AS_TEXTS]
Command = Annotated[str | tuple[str, ...], BeforeValidator(_command), _AS_TEXTS]
Script = Annotated[str, BeforeValidator(_script), _AS_TEXTS]
Isolate = Annotated[dict[Text, Isolation], BeforeValidator(_isolation), written(_MODE, mapping_of(_MODE))]
AbsolutePath = Annotated[str, _matching(r"/.*", "an absolute path")]
User = Annotated[str, _matching(r"[\w.$-]+(:[\w.$-]+)?", "a user. Write USER or USER:GROUP")]
Namespace = Annotated[str, _matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace's name")]
FreeMapping = Annotated[dict[str, Any], written({"type": "object"})]
Mappings = Annotated[tuple[dict[str, Any], ...], written(list_of({"type": "object"}))]
Env = Annotated[
    dict[Annotated[str, _matching(r"[^=\s]+", "the name of a variable")], str],
    written(mapping_of(any_of(TEXT, {"type": "null"}))),
]
Locks = OneOrMore[
    Annotated[str, _matching(r"(?!\.+$)[A-Za-z0-9_.-]{1,100}", "a lock's name. Use letters, digits and _.-")]
]
Secrets = OneOrMore[Annotated[str, AfterValidator(_secret)]]
Globs = OneOrMore[Annotated[Text, AfterValidator(_inside_root)]]
PathFilter = Annotated[OneOrMore[Annotated[str, AfterValidator(_pattern)]], AfterValidator(_some_positive)]
Megabytes = Annotated[int, BeforeValidator(_megabytes), written(_MEMORY_FORM)]
VersionRange = Annotated[str, AfterValidator(check_range)]
Topology = Annotated[TopologySetting, BeforeValidator(_topology), _TOPOLOGY]
