"""From what the agent's `pytest.records` says to accelci's own records."""

import math
from collections.abc import Iterable
from dataclasses import replace

from accelci.agent.wire import Message
from accelci.config.settings import Suite
from accelci.model import Attempt, Case, Property, TestWarning
from accelci.suites.base import DEFAULT_TIMEOUT, LeaseContext

_GRACE_SECONDS = 30.0  # for pytest-timeout to fail the test by itself, and for its teardown


def attempt_from(said: Message, context: LeaseContext) -> Attempt:
    records: Message = {
        "file": said.get("file") and context.relative(said["file"]),
        "cases": tuple(Case(**case) for case in said["cases"]),
        "skip_files": context.in_repository(said["skip_files"]) if "skip_files" in said else (),
        "properties": tuple(Property(name=name, value=value) for name, value in said.get("properties", ())),
        "warnings": warnings_from(said.get("warnings", ()), context),
    }
    if said.get("message") == "bdb.BdbQuit" and not context.debugs:
        records |= {"message": "it reached a breakpoint. Use --pdb to get the debugger's prompt", "details": ""}
    return Attempt(**said | records)


def warnings_from(said: Iterable[Message], context: LeaseContext) -> tuple[TestWarning, ...]:
    found = (TestWarning(**each) for each in said)
    return tuple(replace(each, file=each.file and context.relative(each.file)) for each in found)


def timeout_of(found: Message, suite: Suite) -> float:
    """A collected test's limit: its own mark, else the suite's, else the longer of ours and pytest-timeout's."""
    default, own = suite.timeout or DEFAULT_TIMEOUT, found.get("timeout")
    if own is None or (suite.timeout and not own["marked"]):
        return default
    seconds: float = own["seconds"] or math.inf
    if own["enforced"]:
        seconds += default if own["body_only"] else _GRACE_SECONDS
    return seconds if own["marked"] else max(seconds, default)
