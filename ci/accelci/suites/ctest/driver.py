"""Running entries on a lease."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from accelci.agent.wire import Message
from accelci.model import FAILURES, Attempt
from accelci.suites.base import DEFAULT_TIMEOUT, Order
from accelci.suites.ctest.entry import Catalogue, Entry, read_catalogue
from accelci.suites.ctest.launch import command_of, environment_of
from accelci.suites.ctest.verdict import RULES, judge
from accelci.suites.endings import Ending
from accelci.suites.site import Site

_WATCHED = frozenset({*RULES, "REQUIRED_FILES", "TIMEOUT_AFTER_MATCH"})


@dataclass
class CTestDriver:
    site: Site
    entries: Mapping[str, Entry]
    lost_servers: dict[str, str]  # by fixture: what its set-up left running. The cell's drivers share it

    def run(self, order: Order) -> None:
        for test in order.tests:
            self.site.record.started(test.id)
            self._run(test.id, self.entries[test.id])

    def close(self) -> None:
        pass

    def _run(self, test_id: str, entry: Entry) -> None:
        record = self.site.record
        if not entry.command and isinstance(again := read_catalogue(self.site), Catalogue):
            entry = again.entries.get(test_id, entry)  # an entry that it depends on may have built the program
        if not entry.command:
            record.finished(test_id, entry.without_program())
            return
        try:
            site = replace(self.site, env=environment_of(entry, self.site))
        except ValueError as error:
            record.finished(test_id, Attempt(outcome="error", message=str(error)))
            return
        command, timeout = command_of(entry, self.site), entry.properties.get("TIMEOUT", 0)
        timeout = timeout if timeout > 0 else site.suite.timeout or DEFAULT_TIMEOUT
        if _WATCHED.isdisjoint(entry.properties):
            site.spawn(command, cwd=str(entry.folder(site.suite.root)))
            ending = site.wait(timeout)
            attempt = judge(entry, ending, {})
        else:
            ending, attempt = _run_watched(site, entry, command, timeout)
        if attempt.outcome == "passed" and attempt.cases:
            text = f"{test_id} passes by CTest's rules, but its output shows {attempt.cases[0].name} failing"
            record.notice("warning", text)
        record.finished(test_id, self._with_lost_servers(test_id, entry, attempt, ending), ending.exit.output)
        site.report_leaks(ending, test_id)

    def _with_lost_servers(self, test_id: str, entry: Entry, attempt: Attempt, ending: Ending) -> Attempt:
        """Under CTest a set-up's processes live on. Here they would outlive its lease, so they are ended."""
        if attempt.outcome == "passed" and ending.exit.leaks and entry.values("FIXTURES_SETUP"):
            text = (
                f"the fixture's set-up {test_id} left {ending.exit.leaks[0][1]} running, and accelci ended it. "
                "Start a server inside the test that uses it, or run ctest as a `command` suite"
            )
            self.lost_servers.update(dict.fromkeys(entry.values("FIXTURES_SETUP"), text))
            self.site.record.notice("warning", text)
        fixtures = [*entry.values("FIXTURES_REQUIRED"), *entry.values("FIXTURES_CLEANUP")]
        lost = next(filter(None, map(self.lost_servers.get, fixtures)), None)
        return (
            replace(attempt, message=f"{attempt.message} ({lost})") if lost and attempt.outcome in FAILURES else attempt
        )


def _run_watched(site: Site, entry: Entry, command: list[str], timeout: float) -> tuple[Ending, Attempt]:
    after_match = entry.properties.get("TIMEOUT_AFTER_MATCH", {})
    spec = {
        "command": command,
        "rules": {rule: entry.values(rule) for rule in RULES},
        "cues": after_match.get("regex", []),
        "required_files": entry.values("REQUIRED_FILES"),
    }
    site.spawn(site.helper("ctest_watch"), cwd=str(entry.folder(site.suite.root)), spec=spec)
    said: Message = {}
    began = time.monotonic()
    deadline = began + timeout
    while (frame := site.link.receive(deadline)) and frame[0]["op"] != "exited":
        said.update(frame[0].get("body", {}))
        if said.pop("cue", False) and after_match["timeout"] > 0:
            timeout = after_match["timeout"]
            deadline = time.monotonic() + timeout
    if frame:
        ending = Ending(exit=site.link.exit_of(frame), seconds=time.monotonic() - began)
    else:
        ending = site.time_out(timeout, began, lambda frame: None)
    if not ending.clean or said.keys().isdisjoint({"status", "unstarted"}):
        return ending, ending.as_error("it")
    ending = replace(ending, exit=replace(ending.exit, status=said.get("status"), unstarted=said.get("unstarted")))
    return ending, judge(entry, ending, said.get("found", {}))
