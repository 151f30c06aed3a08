"""Starting pytest with our plugins, and holding what a process collects against the listing."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.suites.base import DEFAULT_TIMEOUT, LeaseContext, Test
from accelci.suites.pytest.process import PytestProcess
from accelci.suites.pytest.reported import timeout_of

_NUMBER = re.compile(r" #\d+$")


@dataclass(frozen=True)
class Listed:
    """All that the listing collected, whether this run takes it or not."""

    tests: Mapping[str, Message] = field(default_factory=dict)
    dropped: frozenset[str] = frozenset()  # by an option or a plugin

    @cached_property
    def by_file(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for test_id, test in self.tests.items():
            found.setdefault(test["file"], set()).add(test_id)
        return found

    @cached_property
    def has_repeated_ids(self) -> bool:
        return any(" #" in test_id for test_id in self.tests)


@dataclass(frozen=True, kw_only=True)
class PytestLauncher:
    """Starts pytest on a lease, and checks what it collects against the listing."""

    context: LeaseContext
    listed: Listed
    plugin: str | None = None
    start_up: str | None = None
    only_paths: Sequence[str] = ()

    @property
    def timeout(self) -> float:
        return self.context.suite.timeout or DEFAULT_TIMEOUT

    def timeout_of(self, test: str | None) -> float:
        return timeout_of(self.listed.tests.get(test or "", {}), self.context.suite)

    def spawn(self, mode: str, process: PytestProcess, **more: object) -> None:
        spec: Message = {
            "mode": mode,
            "files": sorted(process.files),
            "debugs": self.context.debugs,
            **self._only,
            **more,
        }
        self.context.spawn(self._argv("plugin"), env=self._variables() | self._identity_of(process), spec=spec)

    def spawn_listing(self, process: PytestProcess, as_width: int | None) -> None:
        context = self.context
        more: Message = {"nodes": context.card_nodes} if context.card_nodes else {}
        if as_width:
            more["full_width"] = {"width": as_width, "variables": self._card_lists, "sees_host": context.sees_host}
        self.spawn("list", process, **more)

    def spawn_prewarmed(self, process: PytestProcess, safe_imports: Sequence[str]) -> None:
        safe, variables = safe_imports if self.context.card_nodes else None, [*self._card_lists, "ACCELCI_DEVICE_COUNT"]
        self.spawn("warm", process, prewarm={"safe_imports": safe, "variables": variables})

    @property
    def _only(self) -> Message:
        return {"only": [os.path.normpath(self.context.suite.source / path) for path in self.only_paths]}

    @property
    def _card_lists(self) -> list[str]:
        return ["ACCELCI_DEVICES", *(name for name in self.context.env if name.endswith("_VISIBLE_DEVICES"))]

    def spawn_side_by_side(self, processes: Sequence[PytestProcess]) -> None:
        own = [self._identity_of(each) | {"ACCELCI_PROCESS": f"{each.index}/{len(processes)}"} for each in processes]
        spec = {"mode": "serve", "files": [], "argv": self._argv("plugin"), "variables": own, **self._only}
        self.context.spawn(self.context.helper("pytest.side_by_side"), env=self._variables(), spec=spec)

    def spawn_controller(self) -> None:
        session = self.context.session
        assert session.identity
        spec = {"uid": session.identity.uid, "count": session.identity.count, "contained": session.contained}
        self.context.spawn(self._argv("controller"), env=self._variables(), spec=spec)

    def _argv(self, role: str) -> list[str]:
        # pytest's capture would hold output without bounds, and lose it in a crash.
        ours = ["-p", f"accelci_agent.pytest.{role}", "-p", "accelci_agent.pytest.imports", "--capture=no"]
        ours += ["-p", "accelci_agent.pytest.usage"] if self.context.env.get("ACCELCI_USAGE") else []
        ours += ["-p", f"accelci_agent.presets.{self.plugin}"] if self.plugin else []
        return [*pytest_command(self.context), *self.context.suite.args, *ours, *self.context.suite.paths]

    def _variables(self) -> dict[str, str]:
        context = self.context
        path = [*context.env["PYTHONPATH"].split(os.pathsep), context.agent.folder]
        if self.start_up:  # behind the agent's own sitecustomize, and ahead of the user's
            path.insert(1, f"{context.agent.folder}/accelci_agent/presets/{self.start_up}")
        return {"PYTHONPATH": os.pathsep.join(path)}

    def _identity_of(self, process: PytestProcess) -> dict[str, str]:
        if not (identity := self.context.session.identity):
            return {}
        return {
            "PYTEST_XDIST_WORKER": str(process.name),
            "PYTEST_XDIST_WORKER_COUNT": str(identity.count),
            "PYTEST_XDIST_TESTRUNUID": identity.uid,
        }

    # What a process has collected.

    def with_namesakes(self, files: set[str]) -> set[str]:
        """A worker numbers a repeated id as the listing did only if it collects every file that has it."""
        if not self.listed.has_repeated_ids:
            return files
        homes = [(_NUMBER.sub("", test_id), found["file"]) for test_id, found in self.listed.tests.items()]
        names = {name for name, file in homes if file in files}
        return files | {file for name, file in homes if name in names}

    def has_other_files(self, files: set[str]) -> bool:
        return not files.issuperset(self.listed.by_file)

    def agrees_with_listing(self, process: PytestProcess) -> bool:
        """Whether its files, collected alone, have given the tests that they gave among all."""
        planned = {test_id for file in process.files for test_id in self.listed.by_file.get(file, ())}
        return set(process.collected["tests"]) - (self.listed.dropped - planned) == planned

    def may_be_disturbed(self, collected: Message, tests: Iterable[Test]) -> bool:
        """Whether it has lost or excused any of these. A test that ran as it collected may be the cause."""
        found, listed = collected["tests"], self.listed.tests
        return any(
            test.id not in found or (found[test.id].get("excused") and not listed[test.id].get("excused"))
            for test in tests
        )

    def check_for_unlisted(self, collected: Message, tests: Iterable[Test]) -> None:
        """In the files of these tests. Other files may be meant for other widths."""
        files, listed = {test.file for test in tests}, self.listed
        found = (test_id for test_id, test in collected["tests"].items() if test["file"] in files)
        if unlisted := [test_id for test_id in found if test_id not in listed.tests and test_id not in listed.dropped]:
            message = f"{self._a_worker} collected {len(unlisted)} test(s) that the listing did not: {unlisted[0]}"
            details = "\n".join([*unlisted[:100], "", _WHY_IDS_DIFFER])
            self.context.record.step_failed("collection", Attempt(outcome="error", message=message, details=details))

    def mismatch(self, test: Test, collected: Message) -> Attempt | None:
        """Why this worker cannot run the test as it was planned."""
        found = collected["tests"].get(test.id)
        if found is None:
            causes = [entry for entry in collected["uncollected"] if test.id.startswith(entry["id"])]
            cause = f": {causes[0]['message']}" if causes else ""
            details = (causes[0].get("details") if causes else None) or _WHY_IDS_DIFFER
            return Attempt(outcome="error", message=f"{self._a_worker} did not collect it{cause}", details=details)
        if (width := found.get("width")) != (planned := self.listed.tests[test.id].get("width")):
            message = f"its width changed from {planned} in the listing to {width} in {self._a_worker}"
            return Attempt(outcome="error", message=message)
        if found.get("nodes") != self.listed.tests[test.id].get("nodes"):
            return Attempt(outcome="error", message=f"its `nodes` mark in {self._a_worker} is not that of the listing")
        return None

    @property
    def _a_worker(self) -> str:
        return f"a worker with {self.context.width} device(s)"


def pytest_command(context: LeaseContext) -> list[str]:
    imports = {"built": bool(context.suite.build), "image_path": context.image_path.split(os.pathsep)}
    return [context.python, "-m", "accelci_agent.pytest", json.dumps(imports)]


_WHY_IDS_DIFFER = (
    "A test's id must be the same in every process. Ids that hold the device count, a random number, an address "
    "or the time are not. Give such parameters fixed `ids`, or mark each with the `devices` that it needs."
)
