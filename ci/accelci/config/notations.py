"""The notations of values: path patterns, versions and their ranges, and Docker addresses."""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

MAX_PATTERN = 4096

_TOKEN = re.compile(r"(?P<folders>(?<![^/])(?:\*\*/)+)|(?P<stars>\*+)|(?P<set>\[[^]]*\]?)|\\?(?P<char>.)", re.DOTALL)
_SET = re.compile(r"\[(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9])+\]")
Part = tuple[int, int, int]  # a stage, which is negative before a release; a number; a later build of it

_ZERO: Part = (0, 0, 0)
_STAGES = {"dev": -5, "t": -4, "alpha": -3, "a": -3, "beta": -2, "rc": -1}
_LATER_BUILDS = ("post", "b", "spc")
_VERSION = re.compile(r"v?([0-9][0-9a-z.-]{0,63})(?:\+\S*)?")
_CLAUSE = re.compile(r"(>=|<=|==|!=|>|<|=|)\s*(.*?)(?:\.\*)?", re.DOTALL)
_OPERATORS: dict[str, Callable[[list[Part], list[Part]], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "!=": operator.ne,
    **dict.fromkeys(("==", "=", ""), operator.eq),
}
_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+$-]*)@)?(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?(?P<path>/[!-9;-~]*)?",
    re.ASCII,
)
_ON_ITS_OWN_HOST = re.compile(r"unix://[^\0\n]+|tcp://(?:localhost|127(?:\.[0-9]{1,3}){3})(?::[0-9]{1,5})?/?")


def check_pattern(pattern: str) -> None:
    """Raises ValueError for a pattern that is malformed, or that no file could match."""
    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"a pattern is longer than the limit of {MAX_PATTERN:,} characters")
    if not pattern or pattern.startswith(("/", "./", "../")):
        raise ValueError(f"the pattern {pattern!r} must be a path from the repository's top, such as 'src/**'")
    if pattern.endswith("/"):
        raise ValueError(f"the pattern {pattern!r} matches no file. Did you mean '{pattern}**'?")
    if not is_plain(pattern):
        _compiled(pattern)


@cache
def is_plain(pattern: str) -> bool:
    """Whether it matches only itself. A generated map holds many thousands of those, too many to compile."""
    return not re.search(r"[*?+\[\\]", pattern)


class _PathPattern:
    """Owns one pattern as steps, each a bit of a number. A regular expression could backtrack without end.

    All the steps that a path may have reached are followed at once, so a match reads the path one time.
    """

    def __init__(self, pattern: str) -> None:
        self._taking: defaultdict[str, int] = defaultdict(int)  # by character, the steps that take it
        self._taking_any = self._taking_slash = self._repeating = self._optional = self._folders = 0
        self._start = re.split(r".?[?+]|[*\[\\]", pattern, maxsplit=1, flags=re.DOTALL)[0]
        step, last = 1, ""
        for token in _TOKEN.finditer(pattern):
            text, before, last = token[0], last, ""
            if text in ("?", "+") and not before:
                raise ValueError(f"in {pattern!r}, {text} must follow a character, which it repeats")
            if text == "?":
                self._optional |= step >> 1
                continue
            if text == "+" or token["stars"] or token["folders"]:
                self._repeating |= step
                self._folders |= step if token["folders"] else 0
                self._optional |= 0 if token["folders"] else step
            if token["stars"] or token["folders"]:
                self._taking_any |= step
                self._taking_slash |= 0 if text == "*" else step
            elif text != "+":
                last = token["char"] or _members(text, pattern)
            for character in before if text == "+" else last:
                self._taking[character] |= step
            step <<= 1
        self._end = step

    def matches(self, path: str) -> bool:
        if not path.startswith(self._start):
            return False
        reached = self._skipping(1, "/")
        for character in path:
            wild = self._taking_slash if character == "/" else self._taking_any
            if not (taken := reached & (wild | self._taking.get(character, 0))):
                return False
            reached = self._skipping(taken & self._repeating | (taken & ~self._repeating) << 1, character)
        return bool(reached & self._end)

    def _skipping(self, reached: int, after: str) -> int:
        """Adds the steps that follow optional ones: the carry of a sum runs through them. `**/` ends after a `/`."""
        optional = self._optional | self._folders if after == "/" else self._optional
        return reached | ((reached & optional) + optional) ^ optional


_compiled = cache(_PathPattern)


def _members(written: str, pattern: str) -> str:
    if not _SET.fullmatch(written):
        raise ValueError(f"in {pattern!r}, [] may hold only letters, digits and their ranges. Write \\[ for a [")
    ranges = [(ord(low), ord(high or low)) for low, high in re.findall(r"(\w)(?:-(\w))?", written)]
    if any(low > high for low, high in ranges):
        raise ValueError(f"a range in {pattern!r} runs backwards")
    return "".join({chr(code) for low, high in ranges for code in range(low, high + 1)})


def path_matches(pattern: str, path: str) -> bool:
    return pattern == path if is_plain(pattern) else _compiled(pattern).matches(path)


def filter_matches(patterns: Sequence[str], path: str) -> bool:
    """The last pattern that matches decides; a leading ! excludes."""
    for pattern in reversed(patterns):
        if path_matches(pattern.removeprefix("!"), path):
            return not pattern.startswith("!")
    return False


def in_range(version: str, written: str) -> bool:
    """Raises ValueError where either cannot be read."""
    parts = _parts(version)
    return all(_OPERATORS[sign](*_comparable(parts, bound)) for sign, bound in _clauses(written))


def check_range(written: str) -> str:
    try:
        _clauses(written)
    except ValueError:
        raise ValueError(f"{written!r} is not a range of versions. Write such as '>=8.3.RC1, <9'") from None
    return written


def _clauses(written: str) -> list[tuple[str, list[Part]]]:
    found = (_CLAUSE.fullmatch(clause.strip()) for clause in written.split(","))
    return [(clause[1], _parts(clause[2])) for clause in found if clause]


def _parts(version: str) -> list[Part]:
    match = _VERSION.fullmatch(version.strip().lower())
    pieces = re.findall(r"([a-z]+)[.-]?([0-9]*)|([0-9]+)", match[1]) if match else []
    if not pieces or any(word and word not in (*_STAGES, *_LATER_BUILDS) for word, _, _ in pieces):
        raise ValueError(f"{version!r} is not a version")
    return [
        (0, 0, int(count or 0) + 1) if word in _LATER_BUILDS else (_STAGES.get(word, 0), int(count or number or 0), 0)
        for word, count, number in pieces
    ]


def _comparable(version: list[Part], bound: list[Part]) -> tuple[list[Part], list[Part]]:
    """As many parts as the bound has, so that `<9` shuts out 9.0.RC1. A preview stays below its release."""
    length = len(bound)
    if 3 <= length < len(version) and version[length] < _ZERO:
        length += 1
    return (version + [_ZERO] * length)[:length], [*bound, _ZERO][:length]


@dataclass(frozen=True, kw_only=True)
class SshAddress:
    """The parts of an `ssh://` address."""

    user: str | None
    host: str
    port: int | None
    socket: str | None

    @property
    def name(self) -> str:
        return f"{self.host}:{self.port}" if self.port not in (None, 22) else self.host


def is_local(address: str) -> bool:
    """Whether the engine is on the machine of whoever uses this address."""
    return bool(_ON_ITS_OWN_HOST.fullmatch(address))


def ssh_address(address: str) -> SshAddress:
    """Raises ValueError, with words for the user."""
    found = _SSH.fullmatch(address)
    if not found or not 0 < int(found["port"] or 22) < 65536:
        why = ", since cards are found and leased on their own host" if address.startswith("tcp://") else ""
        raise ValueError(f"expected ssh://[USER@]HOST[:PORT] or unix://SOCKET{why}")
    port, socket = int(found["port"]) if found["port"] else None, (found["path"] or "").rstrip("/")
    return SshAddress(user=found["user"], host=found["host"], port=port, socket=socket or None)


def checked_hosts(addresses: tuple[str, ...]) -> tuple[str, ...]:
    names = [None if is_local(address) else ssh_address(address).name for address in addresses]
    if not names:
        raise ValueError("expected at least one address; leave the key out for this machine's engine")
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{name or 'this machine'} is named twice")
    return addresses
