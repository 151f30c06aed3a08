"""A build folder's entries, as CTest lists them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from accelci.model import Attempt
from accelci.suites.context import LeaseContext


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One `add_test`, with its properties."""

    name: str
    command: Sequence[str]  # empty where CTest did not find the program
    missing: str | None  # that program
    properties: Mapping[str, Any]
    defined_in: Sequence[str]  # the CMake files that led to its add_test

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
        if self.missing:
            return Attempt(outcome="error", message=f"its program {self.missing} was not found")
        hint = "Was it built? A build of several configurations needs -C in `args`."
        return Attempt(outcome="error", message=f"CTest found no program for it. {hint}")


@dataclass(frozen=True, kw_only=True)
class EntryList:
    """All entries of one build folder."""

    project: str
    entries: Mapping[str, Entry]  # by id


def list_entries(context: LeaseContext) -> EntryList | tuple[Attempt, bytes]:
    """Or why it could not be read, with the log."""
    said, ending = context.run_helper("ctest.listing", *context.suite.args)
    if said is None:
        return ending.as_error("the listing"), ending.exit.output
    entries: dict[str, Entry] = {}
    seen: Counter[str] = Counter()
    for found in said["entries"]:  # folders may repeat a name
        name = unique = found["name"].encode(errors="backslashreplace").decode()
        while unique in entries:
            seen[name] += 1
            unique = f"{name} #{seen[name] + 1}"
        properties = found["properties"]
        if said["environment"]:  # a preset's, which the entry's own overrides
            properties["ENVIRONMENT"] = [*said["environment"], *properties.get("ENVIRONMENT", ())]
        entries[unique] = Entry(**found)
    return EntryList(project=said["project"], entries=entries)
