"""A build folder's entries, as CTest lists them, and the command and the variables that each runs with."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from accelci.config.ctest import CTestOptions, read_ctest_options
from accelci.model import Attempt
from accelci.names import storable
from accelci.suites.base import LeaseContext

_INTERACTIVE = {"CTEST_INTERACTIVE_DEBUG_MODE": "1"}
_UNATTENDED = {"DART_TEST_FROM_DART": "1", "DASHBOARD_TEST_FROM_CTEST": "1"}
_SEPARATORS = {"string": "", "path_list": ":", "cmake_list": ";"}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One `add_test`, with its properties."""

    name: str
    command: Sequence[str]  # empty where CTest did not find the program
    missing: str | None  # that program
    properties: Mapping[str, Any]
    defined_in: Sequence[str]  # the CMake files that led to its add_test
    config: str  # the build configuration that was asked for, if any
    options: CTestOptions  # the cell's
    place: int = 0  # in the order of --schedule-random

    def values(self, name: str) -> Sequence[str]:
        """A property that is a list."""
        values: Sequence[str] = self.properties.get(name, ())
        return values

    def folder(self, root: PurePath) -> PurePath:
        return root / str(self.properties.get("WORKING_DIRECTORY", ""))

    @property
    def groups(self) -> list[list[tuple[str, int]]]:
        """RESOURCE_GROUPS: the type and the slots of each requirement of each group."""
        groups = self.properties.get("RESOURCE_GROUPS", ())
        return [[(need[".type"], need["slots"]) for need in group["requirements"]] for group in groups]

    @property
    def through_cmake_env(self) -> bool:
        return list(self.command[1:3]) == ["-E", "env"]

    def without_program(self) -> Attempt:
        if self.missing == "NOT_AVAILABLE":  # what CMake writes for an entry that the configuration lacks
            fault = "its build has several configurations, and none of them is chosen"
            return Attempt(outcome="error", message=f"{fault}. Choose one with -C in `args`.")
        if self.missing:
            return Attempt(outcome="error", message=f"its program {self.missing} was not found")
        return Attempt(outcome="error", message="CTest found no program for it. Was it built?")


@dataclass(frozen=True, kw_only=True)
class EntryList:
    """All entries of one build folder."""

    project: str
    entries: Mapping[str, Entry]  # by id
    options: CTestOptions

    def look_up(self, keys_of: Callable[[Entry], Iterable[str]]) -> Callable[[Iterable[str]], tuple[str, ...]]:
        """A look-up of the ids of the entries that have any of some keys."""
        ids: dict[str, list[str]] = {}
        for test_id, entry in self.entries.items():
            for key in keys_of(entry):
                ids.setdefault(key, []).append(test_id)
        return lambda keys: tuple(test_id for key in keys for test_id in ids.get(key, ()))


def list_entries(context: LeaseContext) -> EntryList | tuple[Attempt, bytes]:
    """Or why it could not be read, with the log."""
    try:
        said, ending = context.run_helper("ctest.listing", *read_ctest_options(context.suite.args).listing)
        if said is None:
            return ending.as_error("the listing"), ending.exit.output
        options = read_ctest_options(context.suite.args, said["preset"])
    except ValueError as error:
        return Attempt(outcome="error", message=str(error)), b""
    entries: dict[str, Entry] = {}
    seen: Counter[str] = Counter()
    for found in said["entries"]:  # folders may repeat a name
        name = unique = storable(found["name"])
        while unique in entries:
            seen[name] += 1
            unique = f"{name} #{seen[name] + 1}"
        properties = found["properties"]
        if said["environment"]:  # a preset's, which the entry's own overrides
            properties["ENVIRONMENT"] = [*said["environment"], *properties.get("ENVIRONMENT", ())]
        entries[unique] = Entry(**found, options=options)
    return EntryList(project=said["project"], entries=entries, options=options)


def command_of(entry: Entry, context: LeaseContext) -> list[str]:
    command = [*entry.command, *entry.options.passthrough]
    if entry.through_cmake_env:
        settings = itertools.takewhile(lambda word: "=" in word, command[3:])
        for index, (name, _, value) in enumerate((word.partition("=") for word in settings), 3):
            command[index] = f"{name}={_within_lease(name, value, context)}"
    return command


def environment_of(entry: Entry, context: LeaseContext) -> dict[str, str]:
    """Raises ValueError for a modification that CTest would refuse."""
    base: dict[str, str | None] = {}
    for name, equals, value in (setting.partition("=") for setting in entry.values("ENVIRONMENT")):
        base[name] = value if equals else None
    changed = dict(base)
    for modification in entry.values("ENVIRONMENT_MODIFICATION"):
        name = modification.partition("=")[0]
        original = base.get(name, context.env.get(name))
        changed[name] = _modified(modification, changed.get(name, original), original)
    env = {**(_INTERACTIVE if entry.options.interactive else _UNATTENDED), **context.env}
    env |= ({"CMAKE_CONFIG_TYPE": entry.config} if entry.config else {}) | _resource_groups(entry, context)
    for name, new in changed.items():
        if new is not None and name:
            env[name] = _within_lease(name, new, context)
        elif not _selects_cards(name, context):
            env.pop(name, None)
    return env


def _modified(modification: str, current: str | None, original: str | None) -> str | None:
    operation, colon, value = modification.partition("=")[2].partition(":")
    if colon and operation in ("set", "unset", "reset"):
        return {"set": value, "unset": None, "reset": original}[operation]
    form, _, end = operation.rpartition("_")
    if not colon or form not in _SEPARATORS or end not in ("append", "prepend"):
        raise ValueError(f"its ENVIRONMENT_MODIFICATION {modification!r} is not NAME=OPERATION:VALUE as CTest knows it")
    return _SEPARATORS[form].join([current, value] if end == "append" else [value, current]) if current else value


def _selects_cards(name: str, context: LeaseContext) -> bool:
    return name.endswith("_VISIBLE_DEVICES") and name in context.env


def _within_lease(name: str, value: str, context: LeaseContext) -> str:
    if name == "PYTHONPATH":  # its first folder lets the agent take the stacks of a hang
        watcher = context.env[name].partition(":")[0]
        return value if watcher in value.split(":") else ":".join(filter(None, [watcher, value]))
    if value and _selects_cards(name, context):  # an empty one only hides cards
        context.record.notice("info", f"CTest entries that set {name} get their lease's value instead")
        return context.env[name]
    return value


def _resource_groups(entry: Entry, context: LeaseContext) -> dict[str, str]:
    """What CTest tells a test that it has allocated resources to. Each requirement gets a whole device."""
    if not entry.groups or not context.width:
        return {}
    on_slots = context.env["ACCELCI_VENDOR"] == "cpu"
    ids = context.env["ACCELCI_DEVICES"].split(",") if on_slots else [*map(str, range(context.width))]
    env = {"CTEST_RESOURCE_GROUP_COUNT": str(len(entry.groups))}
    given: Counter[str] = Counter()
    for number, group in enumerate(entry.groups):
        shares: dict[str, list[str]] = {}
        for kind, slots in group:
            shares.setdefault(kind, []).append(f"id:{ids[given[kind] % len(ids)]},slots:{slots}")
            given[kind] += 1
        env[f"CTEST_RESOURCE_GROUP_{number}"] = ",".join(sorted(shares))
        env |= {f"CTEST_RESOURCE_GROUP_{number}_{kind.upper()}": ";".join(each) for kind, each in shares.items()}
    return env
