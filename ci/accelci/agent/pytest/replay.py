"""Shows a session's plugins what has happened in other processes, and tells its own status from that of the tests."""

from __future__ import annotations

import sys
import warnings
from typing import Any, Generator, cast

import pytest
from _pytest.junitxml import xml_key

from ..wire import Message
from .transport import unpack


class Replay:
    """Calls the hooks that a worker's events stand for, as pytest-xdist's controller does."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._hook = config, config.hook

    def result(self, entry: Message, node: Any = None) -> None:
        """One test. It has no reports if it took its process with it."""
        events = unpack(entry["events"]) if entry.get("events") else []
        reports = [self._report(data) for kind, data in events if kind == "report"] or [_crash(entry)]
        where = {"nodeid": reports[0].nodeid, "location": reports[0].location}
        self._hook.pytest_runtest_logstart(**where)
        for report in reports:
            if entry.get("output") and (report.when != "setup" or not report.passed):  # pytest's capture is off
                report.sections = [("Captured stdout call", entry["output"]), *report.sections]
            if node:
                report.node, report.worker_id = node, node.gateway.id
                report.testrun_uid = node.workerinput["testrunuid"]
            self._hook.pytest_runtest_logreport(report=report)
        self._hook.pytest_runtest_logfinish(**where)
        self.others(events)

    def others(self, events: list[tuple[str, Any]]) -> None:
        for kind, data in events:
            if kind == "collection":
                self._hook.pytest_collectreport(report=self._report(data))
            elif kind == "suite_property":
                junit = self._config.stash.get(xml_key, None)
                if junit and tuple(data) not in junit.global_properties:  # a session's fixture runs in each worker
                    junit.add_global_property(*data)
            elif kind == "warning":
                self._hook.pytest_warning_recorded.call_historic(
                    kwargs={**data[1], "warning_message": _warning(data[0])}
                )

    def _report(self, data: Message) -> Any:
        return self._hook.pytest_report_from_serializable(config=self._config, data=data)


def _crash(entry: Message) -> pytest.TestReport:
    file, _, name = entry["test"].partition("::")
    return pytest.TestReport(entry["test"], (file, None, name or file), {}, "failed", entry["failure"], "call")


def _warning(data: Message) -> warnings.WarningMessage:
    """Its class is never imported, since that could open a card."""
    category: Any = getattr(sys.modules.get(data["module"]), data["name"], None)
    if not isinstance(category, type) or not issubclass(category, Warning):
        category = type(data["name"], (Warning,), {"__module__": data["module"]})
    try:  # its constructor may want other arguments
        message = cast(Any, category).__new__(category)
        message.args = (data["text"],)
        str(message)
    except Exception:
        message = Warning(data["text"])
    return warnings.WarningMessage(message, category, data["file"], data["line"])


class TestsStatus(int):
    """The exit status for failed tests, which can be told from an equal one."""


class SessionStatus:
    """A plugin that finds whether another has failed the session. A failed test's status 1 must not cover that."""

    def __init__(self) -> None:
        self.failures: int | None = None  # as pytest counted them after its last test
        self.failed = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        if not self.failures or session.exitstatus != 1:
            yield
            return
        session.exitstatus = for_the_tests = TestsStatus(1)
        yield
        if session.testsfailed > self.failures or (session.exitstatus and session.exitstatus is not for_the_tests):
            session.exitstatus, self.failed = int(session.exitstatus), True


def why_stopped(session: pytest.Session) -> str | None:
    reason = session.shouldfail or session.shouldstop
    return None if not reason else "a plugin gave no reason" if reason is True else str(reason)
