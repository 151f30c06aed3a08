"""The pytest plugin of a process that lists or runs tests. The job's spec gives it one of these modes:

- `serve`: collect, then run whichever tests accelci hands over. Given `files`, it collects only those;
- `list`: the same, and what it collects is the cell's listing;
- `warm`: as `serve`, but it starts before it has a lease, and may never get one. See `prewarm.py`.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import gc
import os
import sys
import time
import traceback
from functools import partial
from os import getpid
from pathlib import Path
from typing import Any, Generator

import pytest

from ..connection import AgentConnection, flush_output, job_spec, unread_bytes
from ..wire import METRICS_VARIABLE, Message, clip
from . import prewarm
from .as_xdist import take_over_options
from .callers import SESSION_HOOKS, project_has
from .debugging import Debugging
from .full_width import FullWidth
from .groups import Groups
from .internals import announce_shared_teardowns, silence_progress
from .membership import Member, join_session
from .metrics_file import MetricsFile
from .records import (
    DETAILS_BYTES,
    as_properties,
    attempt_of,
    by_id,
    cause_of,
    describe,
    properties_left_out,
    skip_reason,
    text_of,
)
from .replay import SessionStatus, TestsStatus, why_stopped
from .skips import SkipTracer
from .warning_log import WarningLog

Wrapper = Generator[None, Any, None]

# Tests mock `os.getpid` and freeze `time.monotonic`, and our hooks run while they do.
_now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)

# Nearly all that importing and collecting make is kept, so searching it for garbage only delays the tests.
_THRESHOLDS, _WHILE_IMPORTING = gc.get_threshold(), (1_000_000, *gc.get_threshold()[1:])


gc.set_threshold(*_WHILE_IMPORTING)

if int(pytest.__version__.split(".")[0]) < 7:
    sys.exit(f"accelci needs pytest 7 or newer where the tests run, and found {pytest.__version__}")

_UNSPLIT = {"splits": None, "num_shards": 1, "shard_id": 0}  # options of pytest-split and pytest-shard
_SKIPS = SkipTracer()  # before the first conftest, which may make marks
_WARNINGS = WarningLog()
_METRICS = MetricsFile() if METRICS_VARIABLE in os.environ else None  # before a conftest reads the variable
_SPEC = job_spec()
_FULL_WIDTH = FullWidth(**_SPEC["full_width"]) if "full_width" in _SPEC else None  # before the project's plugins


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    """Up to here, this process has started beside its controller."""
    side_by_side = "ACCELCI_PROCESS" in os.environ
    agent = prewarm.prewarmed.agent if prewarm.prewarmed else AgentConnection(own_output=side_by_side)
    member = join_session(early_config, agent, lists=_SPEC["mode"] == "list")
    if prewarm.prewarmed:
        prewarm.prewarmed.watch_pytest(early_config)
    with member.starting():
        yield
    early_config.pluginmanager.register(member, "accelci-member")
    early_config.pluginmanager.register(_Start(_SPEC, agent, member))


class _Start:
    """A plugin with the outermost hook that sees the parsed options, before pytest-xdist acts on them."""

    def __init__(self, spec: Message, agent: AgentConnection, member: Member) -> None:
        self._spec, self._agent, self._member = spec, agent, member

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        option, status, pid = config.option, SessionStatus(), getpid()
        asked = {
            "processes": bool(getattr(option, "numprocesses", None) or getattr(option, "tx", None)),
            "dist": getattr(option, "dist", "no"),
            "maxfail": option.maxfail or 0,
        }
        take_over_options(config)
        if self._spec["files"]:  # the listing has split the suite, and these would split its files again
            vars(option).update({name: whole for name, whole in _UNSPLIT.items() if hasattr(option, name)})
        self._member.coverage.take_over()
        worker = _Worker(config, self._spec, asked, self._agent, self._member, status)
        config.pluginmanager.register(worker, "accelci")
        config.pluginmanager.register(_SKIPS, "accelci-skips")
        config.pluginmanager.register(_WARNINGS, "accelci-warnings")
        config.pluginmanager.register(status)
        if _METRICS:
            config.pluginmanager.register(_METRICS, "accelci-metrics")
        if self._spec.get("debugs"):
            config.pluginmanager.register(Debugging(config, self._agent))
        outcome = yield
        # Failed tests are reported already, and may be muted or retried. So any status but 0 has another cause.
        if not outcome.excinfo and (not worker.judges_session or isinstance(outcome.get_result(), TestsStatus)):
            outcome.force_result(0)
        if getpid() == pid:
            self._agent.send({"op": "ended", "failed": status.failed, **self._member.last_words()})


def _is_stop_by_plugin(error: BaseException, item: pytest.Item) -> bool:
    """A test that ends the session from its own file has only crashed."""
    files = {frame.f_globals.get("__file__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    stops = isinstance(error, (pytest.exit.Exception, KeyboardInterrupt, pytest.Session.Failed))
    return stops and str(item.path) not in files


def _is_quit(error: BaseException) -> bool:
    return isinstance(error, pytest.exit.Exception) and str(error) == "Quitting debugger"


def _resume_garbage_collection() -> None:
    if gc.get_threshold() == _WHILE_IMPORTING:
        if not gc.get_freeze_count():  # this makes every object old without a search
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*_THRESHOLDS)


class _Worker:
    """Owns one pytest session: reports what it collects, runs the tests that accelci sends, and reports each."""

    def __init__(
        self,
        config: pytest.Config,
        spec: Message,
        asked: Message,
        agent: AgentConnection,
        member: Member,
        status: SessionStatus,
    ) -> None:
        self._config, self._asked, self._agent, self._member, self._status = config, asked, agent, member, status
        self._mode = spec["mode"]
        self._files = set(spec["files"]) or None
        self._only = [*map(Path, spec["only"])]  # the files and folders that the user has named
        self._pid, self._process = getpid(), os.urandom(4).hex()
        self._standard = [os.dup(1), os.dup(2)]
        self._streams = sys.stdout, sys.stderr
        self._displaced: list[object] = []
        self._items: dict[str, pytest.Item] = {}
        self._ids: dict[pytest.Item, str] = {}
        self._uncollected: list[Message] = []
        self._running: pytest.Item | None = None
        self._reports: list[pytest.TestReport] = []
        self._began = 0.0
        self._announced = False
        self._more_follow = False
        self._is_last = False  # pytest knows of no further test, so it tears down the session's fixtures
        self._ran: set[str] = set()
        self._ran_a_body = False
        self.judges_session = True
        self._dropped: list[str] = []
        self._load = os.open("/proc/loadavg", os.O_RDONLY)
        self._last_pid = b""

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "devices(n): how many devices accelci leases to this test")
        config.addinivalue_line("markers", "nodes(n): on how many hosts accelci runs this test at once")

    def id_of(self, item: pytest.Item) -> str:
        return self._ids.get(item, item.nodeid)

    # Collection: the user's own command line. A process for a few tests leaves out the files that hold none of them.

    def _unwanted(self, path: Path) -> bool:
        if self._only and not any(each in (path, *path.parents) or path in each.parents for each in self._only):
            return True
        return self._files is not None and str(path) not in self._files and path.is_file()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Wrapper:
        start = self._config.invocation_params.dir
        paths = {arg: Path(os.path.abspath(start / arg.partition("::")[0])) for arg in self._config.args}
        wanted = [arg for arg in self._config.args if not self._unwanted(paths[arg])]
        self._config.args[:] = wanted if wanted or self._only else self._config.args
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if collection_path.name != "__init__.py" and self._unwanted(collection_path) else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        entry = {"id": clip(report.nodeid, 4096)}
        if report.failed:
            cause, details = cause_of(report), text_of(report)
            self._uncollected.append({**entry, "outcome": "error", "message": cause, "details": details})
        elif report.skipped:
            files = _SKIPS.of_collector(report.nodeid)
            self._uncollected.append({**entry, "outcome": "skipped", "message": skip_reason(report), "files": files})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        found = [*items]
        yield
        self._items = by_id(items)
        self._ids = {item: name for name, item in self._items.items()}
        if self._mode == "list":
            self._dropped = [*by_id([item for item in found if item not in self._ids])]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        _resume_garbage_collection()
        tests = {name: describe(item) for name, item in self._items.items() if not self._unwanted(item.path)}
        said: Message = {"op": "collected", "tests": tests, "uncollected": self._uncollected, "asked": self._asked}
        if self._mode == "list":
            groups = Groups(self._config, [*self._ids], self._asked["dist"])
            for item, group in groups.names.items():
                tests[self._ids[item]].update(group=group, widens=True)
            said.update(dropped=self._dropped, why_plain=groups.why_plain())
            said.update(has_node_hooks=self._member.is_awaited)
            if _FULL_WIDTH:
                opened = not (prewarm.listing and prewarm.listing.nodes.exist) or prewarm.listing.nodes.opened
                said.update(unanswered=_FULL_WIDTH.unanswered, may_count=_FULL_WIDTH.may_count(opened_a_card=opened))
            if prewarm.listing:
                said.update(safe_imports=prewarm.listing.finish())
        self._agent.send_with_output({**said, "events": self._member.take_events()})

    # Running.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        silence_progress(self._config)
        announce_shared_teardowns(self._config, self._announce_teardown)
        if self._mode != "serve":
            hooks = any(project_has(each, SESSION_HOOKS) for each in self._config.pluginmanager.get_plugins())
            self._agent.send({"op": "ready", "has_session_hooks": hooks, "warnings": _WARNINGS.take()})
        self._run_orders(session)
        # A conftest may fail a session in which "no test has passed". Only a plain one knows of all the tests.
        self.judges_session = self._ran_a_body or bool(self._ran and not hasattr(self._config, "workerinput"))
        if not self._ran:
            gc.freeze()  # tests may wait for its cards, and it has run none whose garbage could matter
        self._member.after_tests(self._ran)
        self._status.failures = session.testsfailed
        return True

    def _run_orders(self, session: pytest.Session) -> None:
        """Until accelci has no more, or a plugin stops the session."""
        expected: pytest.Item | None = None
        while True:
            order = self._agent.receive()
            if prewarm.prewarmed:
                prewarm.prewarmed.end()
            items = [self._items[name] for name in order.get("run", ())]
            first = items[0] if items else None
            if expected is not None and first is not expected:
                self._tear_down_for(first, session)
            if (self._ran and self._is_stopped(session)) or not items:
                return
            self._spawned_since()
            for item, following in zip(items, [*items[1:], self._items.get(order["next"])]):
                if item is not first and not self._may_start(item, order["until"]):
                    break
                expected, self._more_follow, self._is_last = following, item is not items[-1], following is None
                self._ran.add(self._ids[item])
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                if self._is_stopped(session):
                    return

    def _is_stopped(self, session: pytest.Session) -> bool:
        if why := why_stopped(session):
            self._agent.send({"op": "stopped", "message": clip(why, 2000)})
        return bool(why)

    def _may_start(self, item: pytest.Item, until: float) -> bool:
        """It speaks first and looks at the clock after, so a test unannounced by `until` is sure never to start."""
        if _now() < until:
            self._agent.send({"op": "started", "test": self._ids[item]})
            self._announced = _now() < until
        if not self._announced:
            self._agent.send({"op": "paused"})
        return self._announced

    def _spawned_since(self) -> bool:
        """Whether any process may have started since the last call."""
        before, self._last_pid = self._last_pid, os.pread(self._load, 256, 0).rpartition(b" ")[2]
        return before != self._last_pid

    def _announce_teardown(self, change: int) -> None:
        if self._running and getpid() == self._pid:
            self._agent.send({"op": "shared_teardown", "change": change})

    def _tear_down_for(self, item: pytest.Item | None, session: pytest.Session) -> None:
        """Another worker took the test that was announced, so its fixtures are still standing."""
        try:
            session._setupstate.teardown_exact(item)
        except BaseException as error:
            message = clip(traceback.format_exception_only(type(error), error)[-1].strip(), 2000)
            details = clip(traceback.format_exc(), DETAILS_BYTES)
            self._agent.send_with_output({"op": "teardown_failed", "message": message, "details": details})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self._running = item
        self._restore_output()
        self._start()
        outcome = yield
        if getpid() != self._pid:
            os._exit(0)  # a child that the test forked and let fall through must not become a second worker
        if outcome.excinfo and _is_quit(outcome.excinfo[1]):
            if any(report.failed for report in self._reports):
                self._finish(again=False)
            self._agent.send({"op": "quit"})
        elif outcome.excinfo:  # such as pytest.exit(): the session is over, and the test has no result
            cause = traceback.format_exception_only(*outcome.excinfo[:2])[-1].strip()
            by_plugin = _is_stop_by_plugin(outcome.excinfo[1], item)
            self._agent.send({"op": "interrupted", "message": clip(cause, 2000), "by_plugin": by_plugin})
        else:
            self._finish(again=False)
        self._running = None

    def _start(self) -> None:
        assert self._running
        self._reports, self._began = [], _now()
        _WARNINGS.take()  # those of collecting, which the listing has reported
        if not self._announced:
            self._agent.send({"op": "started", "test": self._ids[self._running]})
        self._announced = False

    def _finish(self, *, again: bool) -> None:
        assert self._running
        start = str(self._config.invocation_params.dir)
        attempt = attempt_of(self._reports, str(self._running.path), start)
        attempt["seconds"], attempt["warnings"] = _now() - self._began, _WARNINGS.take()
        attempt["process"], attempt["tests_before"] = self._process, len(self._ran) - 1
        if of_suite := self._member.take_suite_properties():
            attempt["properties"] = [*attempt.get("properties", ()), *as_properties(of_suite)]
        if _METRICS:
            own = self._reports[-1].user_properties if self._reports else []
            left_out = properties_left_out(own) + properties_left_out(of_suite)
            attempt["properties"] = [*attempt.get("properties", ()), *_METRICS.take(left_out)]
        self._ran_a_body |= attempt["outcome"] != "skipped" or any(each.when == "call" for each in self._reports)
        if attempt["outcome"] == "skipped":
            attempt["by_mark"] = _SKIPS.by_mark(self._running)
            attempt["skip_files"] = _SKIPS.of_test(self._running, attempt["message"])
        test = self._ids[self._running]
        result = {"op": "finished", "test": test, "attempt": attempt, "again": again}
        if not again:
            result.update(events=self._member.take_events(), last=self._is_last)
        flush_output()
        # Waiting for the agent costs more than a short test, and only unread output or a new process calls for it.
        if self._more_follow and not again and not self._spawned_since() and not unread_bytes(self._standard[0]):
            self._agent.send_with_next(result)
        else:
            self._agent.send_with_output(result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if getpid() != self._pid:  # pytest-forked sent the child's output to files without bounds
            self._restore_output()

    def _restore_output(self) -> None:
        """As pytest's own capture does, so that what one test redirects or closes does not reach the next."""
        for standard, saved in enumerate(self._standard, 1):
            os.dup2(saved, standard)
        if (sys.stdout, sys.stderr) != self._streams:
            self._displaced += [sys.stdout, sys.stderr]  # a wrapper would close our stream as it is freed
            sys.stdout, sys.stderr = self._streams

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._running and getpid() == self._pid:
            self._reports.append(report)
            if str(report.outcome) == "rerun" and not hasattr(report, "context"):  # by pytest-rerunfailures
                self._finish(again=True)
                self._start()
