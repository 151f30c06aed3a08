"""From CTest's entries to tests: their widths, locks and order."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from accelci.model import Attempt
from accelci.suites.base import Driver, Kind, LeaseContext, Listing, Test
from accelci.suites.ctest.driver import CTestDriver
from accelci.suites.ctest.entry import Entry, EntryList, list_entries

_OUR_KEY_FOR = {"--timeout": "timeout", "--repeat": "retries"}


@dataclass(kw_only=True)
class CTest(Kind):
    """Turns a cell's CTest entries into tests. Each test's `listed` is its entry."""

    # Shared by the drivers. A set-up's own writes to it before it reports, and so before any reader's test starts.
    lost_servers: dict[str, str] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.listing = "anywhere"

    def list(self, context: LeaseContext) -> Listing | None:
        listed = list_entries(context)
        if not isinstance(listed, EntryList):
            context.record.step_failed("collection", *listed)
            return None
        for option in self.suite.args:
            if key := _OUR_KEY_FOR.get(option.partition("=")[0]):
                text = f"{self.name}: CTest's {option} has no effect. Set the suite's `{key}`."
                context.record.notice("warning", text)
        named = listed.look_up(lambda entry: [entry.name])
        setups = listed.look_up(lambda entry: entry.values("FIXTURES_SETUP"))
        cleanups = listed.look_up(lambda entry: entry.values("FIXTURES_CLEANUP"))
        tests = [
            replace(
                self.test_of(test_id, entry),
                locks=tuple(_lock_name(listed.project, lock) for lock in entry.values("RESOURCE_LOCK")),
                after=named(entry.values("DEPENDS")),  # CTest has added the order of fixtures to these
                requires=setups(entry.values("FIXTURES_REQUIRED")),
                brings=cleanups(entry.values("FIXTURES_REQUIRED")),
                cleans_up=setups(entry.values("FIXTURES_CLEANUP")),
            )
            for test_id, entry in listed.entries.items()
        ]
        return Listing(tests=tests, max_failures=1 if "--stop-on-failure" in self.suite.args else None)

    def test_of(self, test_id: str, entry: Entry) -> Test:
        result = None
        if entry.properties.get("DISABLED"):
            result = Attempt(outcome="skipped", message="disabled by its DISABLED property")
        elif not entry.command and not entry.values("DEPENDS"):  # else one of those may build it
            result = entry.without_program()
        width = max(Counter(kind for group in entry.groups for kind, _ in group).values(), default=None)
        alone = bool(entry.properties.get("RUN_SERIAL"))
        return Test(id=test_id, width=width, alone=alone, result=result, listed=entry)

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        return CTestDriver(context, self.lost_servers)

    @cached_property
    def _changed_files(self) -> set[str]:
        return {str(self.suite.source / path) for path in self.changed}

    def enabled_by_change(self, test: Test) -> bool:
        entry: Entry = test.listed
        folder = entry.folder(self.suite.root)
        return any(os.path.normpath(folder / word) in self._changed_files for word in entry.command)


def _lock_name(project: str, lock: str) -> str:
    """The same in every checkout of a project, since what it guards, such as a port, may be the host's."""
    digest = hashlib.sha256(os.fsencode(f"{project}\0{lock}")).hexdigest()[:12]
    return f"ctest-{re.sub(r'[^A-Za-z0-9_.-]', '_', lock)[:40]}-{digest}"
