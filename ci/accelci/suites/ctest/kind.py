"""From CTest's entries to tests: their widths, locks and order."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from accelci.model import Attempt
from accelci.suites.base import Driver, Kind, Listing, Test
from accelci.suites.context import LeaseContext
from accelci.suites.ctest.driver import CTestDriver
from accelci.suites.ctest.entry import Entry, EntryList, list_entries

_OUR_KEY_FOR = {"--timeout": "timeout", "--repeat": "retries"}


@dataclass(kw_only=True)
class CTest(Kind):
    """Owns a cell's CTest entries, and turns them into tests."""

    entries: Mapping[str, Entry] = field(init=False, default_factory=dict)
    lost_servers: dict[str, str] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.listing = "anywhere"

    def list(self, context: LeaseContext) -> Listing | None:
        listed = list_entries(context)
        if not isinstance(listed, EntryList):
            context.record.step_failed("collection", *listed)
            return None
        self.entries = listed.entries
        for option in self.suite.args:
            if key := _OUR_KEY_FOR.get(option.partition("=")[0]):
                context.record.notice(
                    "warning", f"{self.name}: CTest's {option} has no effect. Set the suite's `{key}`."
                )
        named = self._index(lambda entry: [entry.name])
        setups = self._index(lambda entry: entry.values("FIXTURES_SETUP"))
        cleanups = self._index(lambda entry: entry.values("FIXTURES_CLEANUP"))
        tests = [
            replace(
                self.test_of(test_id, entry),
                locks=tuple(_lock_name(listed.project, lock) for lock in entry.values("RESOURCE_LOCK")),
                after=named(entry.values("DEPENDS")),  # CTest has added the order of fixtures to these
                requires=setups(entry.values("FIXTURES_REQUIRED")),
                brings=cleanups(entry.values("FIXTURES_REQUIRED")),
                cleans_up=setups(entry.values("FIXTURES_CLEANUP")),
            )
            for test_id, entry in self.entries.items()
        ]
        return Listing(tests=tests, max_failures=1 if "--stop-on-failure" in self.suite.args else None)

    def _index(self, keys_of: Callable[[Entry], Iterable[str]]) -> Callable[[Iterable[str]], tuple[str, ...]]:
        """A look-up of the ids of the entries that have any of some keys."""
        ids: dict[str, list[str]] = {}
        for test_id, entry in self.entries.items():
            for key in keys_of(entry):
                ids.setdefault(key, []).append(test_id)
        return lambda keys: tuple(test_id for key in keys for test_id in ids.get(key, ()))

    def test_of(self, test_id: str, entry: Entry) -> Test:
        result = None
        if entry.properties.get("DISABLED"):
            result = Attempt(outcome="skipped", message="disabled by its DISABLED property")
        elif not entry.command and not entry.values("DEPENDS"):  # else one of those may build it
            result = entry.without_program()
        width = max(Counter(kind for group in entry.groups for kind, _ in group).values(), default=None)
        return Test(id=test_id, width=width, alone=bool(entry.properties.get("RUN_SERIAL")), result=result)

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        return CTestDriver(context, self.entries, self.lost_servers)

    @cached_property
    def _changed_files(self) -> set[str]:
        return {str(self.suite.source / path) for path in self.changed}

    def enabled_by_change(self, test: Test) -> bool:
        entry = self.entries[test.id]
        folder = entry.folder(self.suite.root)
        return any(os.path.normpath(folder / word) in self._changed_files for word in entry.command)


def _lock_name(project: str, lock: str) -> str:
    """The same in every checkout of a project, since what it guards, such as a port, may be the host's."""
    digest = hashlib.sha256(os.fsencode(f"{project}\0{lock}")).hexdigest()[:12]
    return f"ctest-{re.sub(r'[^A-Za-z0-9_.-]', '_', lock)[:40]}-{digest}"
