"""What the vendors' error codes mean. A test can print any of them, so a fault is a suspicion, never a proof."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

FaultKind = Literal["hardware", "infrastructure", "setup", "ambiguous", "test"]  # the gravest first


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One error code, with its meaning."""

    kind: FaultKind
    code: str
    meaning: str


# Such as `error code is 507054`, `retCode=507054` and `runtime result = 507054`. Every repeat is bounded.
_NUMBERED = (
    r"(?i:(?:\b|_)(?:err(?:or)?(?:[ _]?(?:code|no))?|ret(?:urn)?(?:[ _]?code)?|result|event[ _]?id)"
    r"(?: is)?[ :=\[(]{1,4}((?:0x)?[0-9a-f]{6,8}|-[0-9]{4})\b(?!\.[0-9]))"
)


class FaultTable:
    """Meanings by kind and code. A number counts only after words that call it a code; other codes count anywhere."""

    def __init__(self, meanings: Mapping[FaultKind, Mapping[str, str]]) -> None:
        self._faults = {
            _key(code): Fault(kind=kind, code=code, meaning=meaning)
            for kind, codes in meanings.items()
            for code, meaning in codes.items()
        }

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = [re.escape(fault.code) for fault in self._faults.values() if fault.code[0].isalpha()]
        return re.compile(rf"{_NUMBERED}|\b({'|'.join(words)})(?![0-9A-Za-z])" if words else _NUMBERED, re.ASCII)

    def classify(self, text: str) -> Fault | None:
        """The gravest fault that the text names, and of those the first."""
        found = (self._faults.get(_key(match[match.lastindex or 0])) for match in self._pattern.finditer(text))
        order = get_args(FaultKind)
        return min(filter(None, found), key=lambda fault: order.index(fault.kind), default=None)


def _key(code: str) -> str:
    return code.lower().removeprefix("0x")
