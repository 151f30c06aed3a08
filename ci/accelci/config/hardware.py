"""The written forms of the keys that speak of cards."""

import math
import re
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator

from accelci.config import forms
from accelci.config.versions import check_range
from accelci.names import did_you_mean

TopologyName = Literal["none", "box16"]
TopologySetting = TopologyName | tuple[tuple[int, ...], ...]

_MEMORY = r"([0-9]{1,9}(?:\.[0-9]+)?) *([mgMG])i?[bB]?"
_MEMORY_FORM: forms.Schema = {"type": "string", "pattern": f"^{_MEMORY}$"}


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
    if wrong := [n for group in groups for n in group if not re.fullmatch(r"[0-9]{1,9}", str(n))]:
        raise ValueError(f"{wrong[0]!r} is not a device's id")
    ids = [int(n) for group in groups for n in group]
    if len(set(ids)) < len(ids):
        raise ValueError(f"an id is listed twice in {ids}")
    if len(set(map(len, groups))) > 1:
        raise ValueError("the groups must be of one size. List a card that is missing, too")
    return tuple(tuple(map(int, group)) for group in groups)


Megabytes = Annotated[int, BeforeValidator(_megabytes), forms.written(_MEMORY_FORM)]
VersionRange = Annotated[str, AfterValidator(check_range)]
Topology = Annotated[
    TopologySetting,
    BeforeValidator(_topology),
    forms.written(
        {"enum": list(get_args(TopologyName))},
        forms.list_of(forms.list_of(forms.any_of({"type": "integer", "minimum": 0}, forms.EXPRESSION))),
    ),
]
REQUIRES = forms.written(
    forms.record(
        [],
        memory=forms.any_of(_MEMORY_FORM, forms.EXPRESSION),
        **dict.fromkeys(("model", "driver", "toolkit", "cann", "neuware"), forms.TEXT),
    )
)
