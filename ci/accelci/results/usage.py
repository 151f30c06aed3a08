"""The record of what each of a cell's tests used on one commit, and its files in a run's folder."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

from accelci.results.folder import RunFolder

_FORMAT = 1
_MOST_BYTES = 1 << 30


class Use(NamedTuple):
    """Something that was used. Paths start at the repository's top.

    | Kind | Path |
    |---|---|
    | `function` | Its file, with a `line` within the function |
    | `module`, `file`, `folder`, `library` | What was imported, read, listed or loaded |
    | `own` | The test's own file |
    | `fixture`, `collector` | A user, whose uses count too |
    | `fills`, `fills closure` | `FILE:NAME` of a global in which it left something. The second is a `def` |
    | `fills attribute` | The name of one on another package's module, on pytest's config or on a collector |
    | `fills fixture` | A shared fixture or a parameter in which it left something |
    | `fills files`, `files of` | A user whose files another has read. The first is the writer's use |
    | `fills environment` | None. It left `os.environ` changed, or something that could not be looked at |
    | `blind` | A program that could not be watched |
    | `unprobed`, `compiled` | A file whose functions can run unseen. With a `line`, one function |
    """

    kind: str
    path: str
    line: int = 0


class User(NamedTuple):
    """A `test`, a shared `fixture`, a `collector`, the `import` of a module, or one of the constants below."""

    kind: str
    name: str = ""


SESSION = User("session")  # what runs outside all tests
PYTEST = User("pytest")  # the modules in the processes that tests share
BUILD = User("build")


class RecordedTest(NamedTuple):
    """How a test ended in the run that recorded it."""

    outcome: str
    card_seconds: float


class DamagedRecord(Exception):
    """It cannot be read."""


@dataclass(kw_only=True)
class UsageRecord:
    """Owns the numbering of uses. A set of them is an integer, with a bit for each."""

    commit: str
    started: float
    environment: dict[str, list[str]] = field(default_factory=dict)  # each version, on any of the cell's hosts
    libraries: dict[str, list[int]] = field(default_factory=dict)  # the sizes of those outside the source
    numbers: dict[Use, int] = field(default_factory=dict)
    users: dict[User, int] = field(default_factory=dict)
    calls: set[tuple[int, int]] = field(default_factory=set)  # a function or a module, and a use that came from it
    tests: dict[str, RecordedTest] = field(default_factory=dict)  # only those that were watched to their end

    def number(self, use: Use) -> int:
        return self.numbers.setdefault(use, len(self.numbers))

    def add(self, user: User, numbers: Iterable[int]) -> None:
        self.users[user] = self.users.get(user, 0) | as_bits(numbers)

    def add_versions(self, versions: Iterable[tuple[str, str]]) -> None:
        for name, version in versions:
            self.environment[name] = sorted({*self.environment.get(name, ()), version})

    def add_library(self, path: str, size: int) -> None:
        self.libraries[path] = sorted({*self.libraries.get(path, ()), size})

    def absorb(self, later: "UsageRecord") -> None:
        """Another shard's, or a re-run's."""
        numbers = [self.number(use) for use in later.numbers]
        for user, bits in later.users.items():
            self.add(user, (numbers[each] for each in bits_in(bits)))
        self.calls |= {(numbers[caller], numbers[used]) for caller, used in later.calls}
        self.tests |= later.tests
        self.add_versions((name, each) for name, versions in later.environment.items() for each in versions)
        for path, size in ((path, size) for path, sizes in later.libraries.items() for size in sizes):
            self.add_library(path, size)


def as_bits(numbers: Iterable[int]) -> int:
    bits = bytearray()
    for number in numbers:
        if number >> 3 >= len(bits):
            bits += bytes((number >> 3) + 1 - len(bits))
        bits[number >> 3] |= 1 << (number & 7)
    return int.from_bytes(bits, "little")


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def bits_in(bits: int) -> Iterator[int]:
    digits, at = f"{bits:b}"[::-1], -1
    while (at := digits.find("1", at + 1)) >= 0:
        yield at


def packed(record: UsageRecord) -> bytes:
    stored = {
        "format": _FORMAT,
        "commit": record.commit,
        "started": record.started,
        "environment": record.environment,
        "libraries": record.libraries,
        "uses": [*record.numbers],
        "users": [(*user, f"{bits:x}") for user, bits in record.users.items()],
        "calls": sorted(record.calls),
        "tests": record.tests,
    }
    return gzip.compress(json.dumps(stored, separators=(",", ":")).encode(), 6)


def unpacked(data: bytes) -> UsageRecord:
    try:
        stream = zlib.decompressobj(wbits=31)
        stored = json.loads(stream.decompress(data, _MOST_BYTES))
        record = UsageRecord(
            commit=bytes.fromhex(stored["commit"]).hex(),
            started=float(stored["started"]),
            environment={name: [*map(str, each)] for name, each in stored["environment"].items()},
            libraries={path: [*map(int, each)] for path, each in stored["libraries"].items()},
            numbers={Use(str(kind), str(path), int(line)): at for at, (kind, path, line) in enumerate(stored["uses"])},
            users={User(str(kind), str(name)): int(bits, 16) for kind, name, bits in stored["users"]},
            calls={(int(caller), int(used)) for caller, used in stored["calls"]},
            tests={test: RecordedTest(str(each[0]), float(each[1])) for test, each in stored["tests"].items()},
        )
        count = len(stored["uses"])
        is_whole = stream.eof and stored["format"] == _FORMAT and len(record.numbers) == count
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DamagedRecord from None
    known = all(0 <= each < count for call in record.calls for each in call)
    if not is_whole or not known or any(bits >> count for bits in record.users.values()):
        raise DamagedRecord
    return record


def joined(parts: Iterable[bytes]) -> UsageRecord | None:
    """Those of the newest commit."""
    if not (records := sorted(map(unpacked, parts), key=lambda record: record.started)):
        return None
    first, *later = (record for record in records if record.commit == records[-1].commit)
    for record in later:
        first.absorb(record)
    return first


def parts_in(folder: RunFolder, cell: str) -> list[bytes]:
    """One from each run whose results the folder holds."""
    try:
        return [file.read_bytes() for file in sorted(folder.usage(cell).glob("*.json.gz"))]
    except OSError:
        raise DamagedRecord from None
