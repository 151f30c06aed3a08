"""From CTest's entries to tests, and running them.

Each is judged by CTest's rules, then by what its test tool printed.
"""

import hashlib
import os
import random
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelci.agent.wire import Message
from accelci.config.ctest import CTestOptions
from accelci.model import FAILURES, Attempt
from accelci.protocol.client import Exit, JobMessage
from accelci.suites.base import DEFAULT_TIMEOUT, Driver, Kind, LeaseContext, Listing, Order, Test
from accelci.suites.ctest.entry import Entry, EntryList, command_of, environment_of, list_entries
from accelci.suites.endings import Ending, ending_of, last_line
from accelci.suites.narrowing import narrowing_variable
from accelci.suites.skip_files import files_of_entry

PASS, FAIL, SKIP = RULES = ("PASS_REGULAR_EXPRESSION", "FAIL_REGULAR_EXPRESSION", "SKIP_REGULAR_EXPRESSION")

_MOST_CASES = 1000
_NODES_LABEL = re.compile(r"nodes=([1-9][0-9]{0,5})")
# `cmake -E env` turns these ends of its program into status 1, and prints them last.
_CRASHES = (
    "Bus error",
    "Floating-point exception",
    "Illegal instruction",
    "Segmentation fault",
    "Subprocess aborted",
    "Subprocess killed",
    "Subprocess terminated",
)
_NO_PROGRAM = (b"no such file or directory", b"permission denied")
_WATCHED = frozenset({*RULES, "REQUIRED_FILES", "TIMEOUT_AFTER_MATCH"})
_AFTER_EXIT_SECONDS = 10.0  # for the watcher to see what an entry has left running


@dataclass(kw_only=True)
class CTest(Kind):
    """Turns a cell's CTest entries into tests. Each test's `listed` is its entry."""

    listing = "anywhere"
    # Shared by the drivers. A set-up's own writes to it before it reports, and so before any reader's test starts.
    lost_servers: dict[str, str] = field(init=False, default_factory=dict)

    def list(self, context: LeaseContext) -> Listing | None:
        listed = list_entries(context)
        if not isinstance(listed, EntryList):
            context.record.step_failed("collection", *listed)
            return None
        options = listed.options
        if not listed.entries and options.no_tests == "error":
            message = "CTest lists no test, and --no-tests (noTestsAction in a preset) makes that an error"
            context.record.step_failed("collection", Attempt(outcome="error", message=message))
            return None
        self._name_unused_options(context, listed)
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
                written_in=context.in_repository(entry.defined_in),
            )
            for test_id, entry in listed.entries.items()
        ]
        if options.shuffle:
            seed = random.randrange(2**31) if options.seed is None else options.seed
            context.record.notice("info", f"{self.name}: shuffled with --schedule-random-seed {seed}")
            places = random.Random(seed).sample(range(len(tests)), len(tests))
            tests = [
                replace(test, listed=replace(test.listed, place=at)) for test, at in zip(tests, places, strict=True)
            ]
        max_failures = 1 if options.stop_on_failure else None
        return Listing(tests=tests, max_failures=max_failures, narrowed_by=narrowing_variable(self.inherited))

    def _name_unused_options(self, context: LeaseContext, listed: EntryList) -> None:
        options, notice = listed.options, context.record.notice
        for why in dict.fromkeys(options.needless.values()):
            names = ", ".join(name for name, reason in options.needless.items() if reason == why)
            notice("info", f"{self.name}: not applied, since {why}: {names}")
        for name in options.unwritten:
            notice("warning", f"{self.name}: {name} gets no results. Use junit.xml and the logs in the run's folder.")
        if not listed.entries and options.no_tests == "ignore":
            notice("warning", f"{self.name}: CTest's --no-tests=ignore is not applied: a cell needs a test to pass")

    def units(self, tests: Sequence[Test], leases: int) -> Sequence[Sequence[Test]]:
        return sorted(super().units(tests, leases), key=lambda unit: unit[0].listed.place)

    def test_of(self, test_id: str, entry: Entry) -> Test:
        result = None
        if entry.properties.get("DISABLED"):
            result = Attempt(outcome="skipped", message="disabled by its DISABLED property")
        elif not entry.command and not entry.values("DEPENDS"):  # else one of those may build it
            result = entry.without_program()
        width = max(Counter(kind for group in entry.groups for kind, _ in group).values(), default=None)
        alone = bool(entry.properties.get("RUN_SERIAL"))
        test = Test(id=test_id, width=width, alone=alone, most_at_once=entry.options.jobs, result=result, listed=entry)
        counts = [int(found[1]) for label in entry.values("LABELS") if (found := _NODES_LABEL.fullmatch(label))]
        return replace(test, nodes=max(counts)) if counts else test

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        return CTestDriver(context, self.lost_servers)

    def enabled_by_change(self, test: Test) -> bool:
        entry: Entry = test.listed
        folder = entry.folder(self.suite.root)
        return any(os.path.normpath(folder / word) in self._changed_files for word in entry.command)


def _lock_name(project: str, lock: str) -> str:
    """The same in every checkout of a project, since what it guards, such as a port, may be the host's."""
    digest = hashlib.sha256(os.fsencode(f"{project}\0{lock}")).hexdigest()[:12]
    return f"ctest-{re.sub(r'[^A-Za-z0-9_.-]', '_', lock)[:40]}-{digest}"


@dataclass
class CTestDriver(Driver):
    """Runs entries on one lease, and owns the processes that their set-ups leave running."""

    lost_servers: dict[str, str]  # by fixture: what its set-up left running. The cell's drivers share it

    def run(self, order: Order) -> None:
        for test in order.tests:
            self.context.record.started(test.id)
            self._run(test.id, test.listed, sets_up=order.sets_up)

    def close(self) -> None:
        for process in self.context.agent.end_kept() if self.context.agent.keeping else ():
            self.context.record.leaked("", process)

    def _run(self, test_id: str, entry: Entry, *, sets_up: bool) -> None:
        record = self.context.record
        if not entry.command and isinstance(relisted := list_entries(self.context), EntryList):
            entry = relisted.entries.get(test_id, entry)  # an entry that it depends on may have built the program
        if not entry.command:
            record.finished(test_id, entry.without_program())
            return
        try:
            context = replace(self.context, env=environment_of(entry, self.context))
        except ValueError as error:
            record.finished(test_id, Attempt(outcome="error", message=str(error)))
            return
        if context.usage:
            context.env = {**context.env, **context.usage.variables_of_entry(context.agent, test_id, entry.command)}
        for left in reversed(range(entry.options.repeat[1])):
            ending, attempt = self._run_once(context, test_id, entry, sets_up=sets_up)
            again = bool(left) and _repeats(entry.options, ending, attempt)
            record.finished(test_id, attempt, ending.exit.output, again=again)
            context.report_leaks(ending, test_id)
            if not again:
                break
            record.started(test_id)

    def _run_once(self, context: LeaseContext, test_id: str, entry: Entry, *, sets_up: bool) -> tuple[Ending, Attempt]:
        command, timeout = command_of(entry, self.context), entry.properties.get("TIMEOUT", 0)
        timeout = timeout if timeout > 0 else entry.options.timeout or context.suite.timeout or DEFAULT_TIMEOUT
        ending = None
        if _WATCHED.isdisjoint(entry.properties) and not sets_up:
            context.spawn(command, cwd=str(entry.folder(context.suite.root)))
            ending = context.wait(timeout)
        if ending and not ending.exit.unstarted:
            attempt = judge(entry, ending, {})
        else:  # the watcher can also start a script without `#!`
            ending, attempt = _run_watched(context, entry, command, timeout, sets_up=sets_up)
        if attempt.outcome == "passed" and attempt.cases:
            text = f"{test_id} passes by its {PASS}, but its output shows {attempt.cases[0].name} failing"
            context.record.notice("warning", text)
        if attempt.outcome == "skipped":
            attempt = replace(attempt, skip_files=files_of_entry(context, entry, ending.exit.output))
        return ending, self._with_lost_servers(test_id, entry, attempt, ending)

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
        if lost and attempt.outcome in FAILURES:
            return replace(attempt, message=f"{attempt.message} ({lost})")
        return attempt


def _repeats(options: CTestOptions, ending: Ending, attempt: Attempt) -> bool:
    """Whether CTest's `--repeat` asks for a further run."""
    asked = {"until-fail": attempt.outcome == "passed", "until-pass": attempt.outcome in FAILURES}
    return asked.get(options.repeat[0], bool(ending.hang))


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
    while isinstance(received := context.agent.receive(deadline), JobMessage):
        said.update(received.body)
        if said.get("serving"):
            return _keep_server(context, entry, said, time.monotonic() - began)
        if "status" in said:
            deadline = time.monotonic() + _AFTER_EXIT_SECONDS
        if said.pop("cue", False) and after_match["timeout"] > 0:
            timeout = after_match["timeout"]
            deadline = time.monotonic() + timeout
    ending = ending_of(context.agent, received, began, timeout)
    if ending.hang and said.get("lingering") and "status" not in said:
        summary = f"{ending.hang.summary} (it had exited, but a process that it started kept its output open)"
        ending = replace(ending, hang=replace(ending.hang, summary=summary))
    if not ending.clean or said.keys().isdisjoint({"status", "unstarted"}):
        return ending, ending.as_error("it")
    ending = replace(ending, exit=replace(ending.exit, status=said.get("status"), unstarted=said.get("unstarted")))
    return ending, judge(entry, ending, said.get("found", {}))


def _keep_server(context: LeaseContext, entry: Entry, said: Message, seconds: float) -> tuple[Ending, Attempt]:
    """A set-up that failed loses its processes, since they would be in the way of its retry."""
    failed = judge(entry, Ending(exit=Exit(status=said["status"]), seconds=seconds), said["found"]).outcome in FAILURES
    ended = context.agent.kill()[0] if failed else context.agent.keep()
    ending = Ending(exit=replace(ended, status=said["status"]), seconds=seconds)
    return ending, judge(entry, ending, said["found"])


def judge(entry: Entry, ending: Ending, found: Mapping[str, str]) -> Attempt:
    """`found` has, by rule, the pattern that the output matched."""
    attempt = _by_ctest(entry, ending, found)
    if not ending.exit.output or attempt.outcome == "skipped":
        return attempt
    if attempt.outcome == "passed" and (ending.exit.status or entry.properties.get("WILL_FAIL")):
        return attempt  # it was meant to fail

    from accelci.results.foreign import cases_in_output, nothing_ran

    output = ending.exit.output.decode(errors="replace")
    if attempt.outcome == "passed" and (why := nothing_ran(output)):
        return replace(attempt, outcome="skipped", message=why)
    failing = [case for case in cases_in_output(output) if case.outcome in FAILURES]
    if failing and attempt.outcome == "passed" and PASS not in found:  # a script on the way has lost the status
        attempt = replace(attempt, outcome="failed")
    if failing and attempt.outcome == "failed" and FAIL not in found:
        first = ": ".join(filter(None, [failing[0].name, failing[0].message]))
        message = first if len(failing) == 1 else f"{len(failing)} cases failed; {first}"
        attempt = replace(attempt, message=message if ending.exit.status else f"{message} (though it exited 0)")
    return replace(attempt, cases=tuple(failing[:_MOST_CASES]))


def _by_ctest(entry: Entry, ending: Ending, found: Mapping[str, str]) -> Attempt:
    status, seconds = ending.exit.status, ending.seconds
    if ending.hang or ending.exit.unstarted or status is None or status < 0:
        return ending.as_error("it")
    if status == entry.properties.get("SKIP_RETURN_CODE"):
        return Attempt(outcome="skipped", seconds=seconds, message=f"it exited with its SKIP_RETURN_CODE, {status}")
    if SKIP in found:
        return Attempt(outcome="skipped", seconds=seconds, message=f"its output matches {SKIP} {found[SKIP]}")
    fault = None
    if FAIL in found:
        fault = f"its output matches {FAIL} {found[FAIL]}"
    elif entry.values(PASS) and PASS not in found:
        fault = f"its output does not match {PASS} {' or '.join(entry.values(PASS))}"
    elif status and not entry.values(PASS):
        fault = ending.in_words("it")
    if bool(fault) == bool(entry.properties.get("WILL_FAIL")):
        return Attempt(outcome="passed", seconds=seconds)
    if crash := _crash_behind_cmake(entry, ending):
        return Attempt(outcome="error", seconds=seconds, message=crash)
    message = fault or "it succeeded, and WILL_FAIL says that it must not"
    return Attempt(outcome="error" if ending.crashed else "failed", seconds=seconds, message=message)


def _crash_behind_cmake(entry: Entry, ending: Ending) -> str | None:
    if not entry.through_cmake_env or ending.exit.status != 1:
        return None
    said = last_line(ending.exit.output)
    if ending.exit.output.strip().lower() in _NO_PROGRAM:
        program = next((word for word in entry.command[3:] if "=" not in word and not word.startswith("-")), "")
        return f"it could not be started: {program}: {said}"
    crash = next((words for words in _CRASHES if ending.exit.output.rstrip().endswith(words.encode())), None)
    if crash == "Subprocess killed" and ending.exit.out_of_memory:
        return "it was killed by the out-of-memory killer (SIGKILL)"
    return crash and f"it crashed: {crash}"
