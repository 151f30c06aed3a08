"""Running entries on a lease."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from accelci.agent.wire import Message
from accelci.model import FAILURES, Attempt
from accelci.protocol.client import Exit
from accelci.suites.base import DEFAULT_TIMEOUT, Driver, Order
from accelci.suites.context import LeaseContext
from accelci.suites.ctest.entry import Entry, EntryList, list_entries
from accelci.suites.ctest.launch import command_of, environment_of
from accelci.suites.ctest.verdict import RULES, judge
from accelci.suites.endings import Ending

_WATCHED = frozenset({*RULES, "REQUIRED_FILES", "TIMEOUT_AFTER_MATCH"})
_AFTER_EXIT_SECONDS = 10.0  # for the watcher to see what an entry has left running


@dataclass
class CTestDriver(Driver):
    """Runs entries on one lease, and owns the processes that their set-ups leave running."""

    context: LeaseContext
    entries: Mapping[str, Entry]
    lost_servers: dict[str, str]  # by fixture: what its set-up left running. The cell's drivers share it

    def run(self, order: Order) -> None:
        for test in order.tests:
            self.context.record.started(test.id)
            self._run(test.id, self.entries[test.id], sets_up=order.sets_up)

    def close(self) -> None:
        for process in self.context.agent.end_kept() if self.context.agent.keeping else ():
            self.context.record.leaked("", process)

    def _run(self, test_id: str, entry: Entry, *, sets_up: bool) -> None:
        record = self.context.record
        if not entry.command and isinstance(again := list_entries(self.context), EntryList):
            entry = again.entries.get(test_id, entry)  # an entry that it depends on may have built the program
        if not entry.command:
            record.finished(test_id, entry.without_program())
            return
        try:
            context = replace(self.context, env=environment_of(entry, self.context))
        except ValueError as error:
            record.finished(test_id, Attempt(outcome="error", message=str(error)))
            return
        command, timeout = command_of(entry, self.context), entry.properties.get("TIMEOUT", 0)
        timeout = timeout if timeout > 0 else context.suite.timeout or DEFAULT_TIMEOUT
        ending = None
        if _WATCHED.isdisjoint(entry.properties) and not sets_up:
            context.spawn(command, cwd=str(entry.folder(context.suite.root)))
            ending = context.wait(timeout)
        if ending and not ending.exit.unstarted:
            attempt = judge(entry, ending, {})
        else:  # the watcher can also start a script without `#!`
            ending, attempt = _run_watched(context, entry, command, timeout, sets_up=sets_up)
        if attempt.outcome == "passed" and attempt.cases:
            text = f"{test_id} passes by CTest's rules, but its output shows {attempt.cases[0].name} failing"
            record.notice("warning", text)
        record.finished(test_id, self._with_lost_servers(test_id, entry, attempt, ending), ending.exit.output)
        context.report_leaks(ending, test_id)

    def _with_lost_servers(self, test_id: str, entry: Entry, attempt: Attempt, ending: Ending) -> Attempt:
        """A set-up that does not share its worker with the fixture's tests cannot keep its processes."""
        if attempt.outcome == "passed" and ending.exit.leaks and entry.values("FIXTURES_SETUP"):
            text = (
                f"the fixture's set-up {test_id} left {ending.exit.leaks[0][1]} running, and accelci ended it. "
                "Give the fixture a FIXTURES_CLEANUP entry, and it is kept"
            )
            self.lost_servers.update(dict.fromkeys(entry.values("FIXTURES_SETUP"), text))
            self.context.record.notice("warning", text)
        fixtures = [*entry.values("FIXTURES_REQUIRED"), *entry.values("FIXTURES_CLEANUP")]
        lost = next(filter(None, map(self.lost_servers.get, fixtures)), None)
        return (
            replace(attempt, message=f"{attempt.message} ({lost})") if lost and attempt.outcome in FAILURES else attempt
        )


def _run_watched(
    context: LeaseContext, entry: Entry, command: list[str], timeout: float, *, sets_up: bool
) -> tuple[Ending, Attempt]:
    after_match = entry.properties.get("TIMEOUT_AFTER_MATCH", {})
    spec = {
        "command": command,
        "rules": {rule: entry.values(rule) for rule in RULES},
        "cues": after_match.get("regex", []),
        "required_files": entry.values("REQUIRED_FILES"),
        "sets_up": sets_up,
        "may_serve": bool(entry.values("FIXTURES_SETUP")),
    }
    context.spawn(context.helper("ctest.watch"), cwd=str(entry.folder(context.suite.root)), spec=spec)
    said: Message = {}
    began = time.monotonic()
    deadline = began + timeout
    while (frame := context.agent.receive(deadline)) and frame[0]["op"] != "exited":
        said.update(frame[0].get("body", {}))
        if said.get("serving"):
            return _keep_server(context, entry, said, time.monotonic() - began)
        if "status" in said:
            deadline = time.monotonic() + _AFTER_EXIT_SECONDS
        if said.pop("cue", False) and after_match["timeout"] > 0:
            timeout = after_match["timeout"]
            deadline = time.monotonic() + timeout
    if frame:
        ending = Ending(exit=context.agent.exit_of(frame), seconds=time.monotonic() - began)
    else:
        ending = context.time_out(timeout, began, lambda frame: None)
    if ending.hang and said.get("lingering") and "status" not in said:
        summary = f"{ending.hang.summary} (it had exited, but a process that it started kept its output open)"
        ending = replace(ending, hang=replace(ending.hang, summary=summary))
    if not ending.clean or said.keys().isdisjoint({"status", "unstarted"}):
        return ending, ending.as_error("it")
    ending = replace(ending, exit=replace(ending.exit, status=said.get("status"), unstarted=said.get("unstarted")))
    return ending, judge(entry, ending, said.get("found", {}))


def _keep_server(context: LeaseContext, entry: Entry, said: Message, seconds: float) -> tuple[Ending, Attempt]:
    """A set-up that failed loses its processes, since they would be in the way of its retry."""
    bare = Exit(status=said["status"], output=b"", unstarted=None, out_of_memory=False, leaks=())
    failed = judge(entry, Ending(exit=bare, seconds=seconds), said["found"]).outcome in FAILURES
    ended = context.agent.kill()[0] if failed else context.agent.keep()
    ending = Ending(exit=replace(ended, status=said["status"]), seconds=seconds)
    return ending, judge(entry, ending, said["found"])
