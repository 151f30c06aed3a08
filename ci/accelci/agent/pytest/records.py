"""From pytest's objects to what accelci is told: a collected test, and an attempt from the reports on one."""

from __future__ import annotations

import os
from typing import Any

import pytest

from ..wire import Message, clip

# The key in a test's stash for what a preset's plugin has read from it. pytest 6 must get far enough to be refused.
CONVENTIONS: Any = object()
_MESSAGE_BYTES = 2000
DETAILS_BYTES = 64 * 1024
_MOST_CASES = 1000
_MOST_PROPERTIES = 1000
_VALUE_BYTES = 16 * 1024


def _marked(item: pytest.Item, name: str) -> list[Any] | None:
    marks = [*item.iter_markers_with_node(name)]
    if not marks:
        return None
    # A parameter's mark comes after the function's, and is the more specific.
    mark = next((mark for node, mark in reversed(marks) if node is item), marks[0][1])
    return [*mark.args, *mark.kwargs.values()]


def _marked_nodes(item: pytest.Item) -> int | None:
    values = _marked(item, "nodes")
    if values is not None and not (len(values) == 1 and type(values[0]) is int and values[0] > 0):
        raise ValueError(f"the `nodes` mark takes one whole number, 1 or more, not {values!r}")
    return values[0] if values else None


def _marked_width(item: pytest.Item) -> int | str | None:
    values = _marked(item, "devices")
    if values is None:
        return None
    width: Any = values[0] if len(values) == 1 else None
    if width == "all" or (type(width) is int and width >= 0):
        return width  # type: ignore[no-any-return]
    raise ValueError(f"the `devices` mark takes one whole number, 0 or more, or 'all', not {values!r}")


def _xdist_group(item: pytest.Item) -> str | None:
    mark = item.get_closest_marker("xdist_group")
    return mark and f"xdist_group {mark.args[0] if mark.args else mark.kwargs.get('name', 'default')}"


def timeout_of(item: pytest.Item) -> Message | None:
    """Its `timeout` mark, else pytest-timeout's default. A value that is no number is that plugin's to refuse."""
    config, mark = item.config, item.get_closest_marker("timeout")
    options = {**dict(zip(("timeout", "method", "func_only"), mark.args)), **mark.kwargs} if mark else {}
    marked = options.get("timeout") is not None
    try:
        seconds = float(options["timeout"] if marked else getattr(config, "_env_timeout", None) or "")
    except (TypeError, ValueError):
        return None
    return {
        "seconds": seconds if seconds > 0 else 0,
        "marked": marked,
        "enforced": hasattr(config, "_env_timeout"),
        "body_only": bool(options.get("func_only", getattr(config, "_env_timeout_func_only", False))),
    }


def describe(item: pytest.Item) -> Message:
    """`width` is missing or None where the suite's holds; tests of one `group` must share a process."""
    found: Message = {"file": str(item.path), **item.stash.get(CONVENTIONS, {})}
    try:
        marked = {"width": _marked_width(item), "group": _xdist_group(item), "timeout": timeout_of(item)}
        marked["nodes"] = _marked_nodes(item)
    except ValueError as error:
        return {**found, "fault": str(error)}
    if any(mark.name in ("skip", "skipif", "xfail") and _may_hold(mark) for mark in item.iter_markers()):
        found["excused"] = True
    return {**found, **{key: value for key, value in marked.items() if value is not None}}


def _may_hold(mark: pytest.Mark) -> bool:
    conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
    return mark.name == "skip" or not conditions or any(each is not None and each is not False for each in conditions)


def by_id(items: list[pytest.Item]) -> dict[str, pytest.Item]:
    """Files outside pytest's rootdir can share ids. They are numbered by path, since a plugin may shuffle them."""
    named: dict[str, pytest.Item] = {}
    for item in sorted(items, key=lambda item: str(item.path)):
        name = item.nodeid.encode("utf-8", "backslashreplace").decode()
        unique, count = name, 1
        while unique in named:
            count += 1
            unique = f"{name} #{count}"
        named[unique] = item
    names = {item: name for name, item in named.items()}
    return {names[item]: item for item in items}


def text_of(report: Any) -> str:
    return clip(report.longreprtext, DETAILS_BYTES)


def skip_reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return clip(f"expected to fail: {report.wasxfail}".rstrip(": "), _MESSAGE_BYTES)
    reason = str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr)
    return clip(reason.replace("Skipped: ", "", 1), _MESSAGE_BYTES)


def cause_of(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return clip(crash.message, _MESSAGE_BYTES)
    lines = report.longreprtext.strip().splitlines() or ["failed"]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return clip((marked or lines)[-1], _MESSAGE_BYTES)


def _location(report: Any, test_file: str, start: str) -> Message:
    """The last line of the test's own file in the traceback, which is where a reader wants to be sent."""
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", [])
    for place in (getattr(entry, "reprfileloc", None) for entry in reversed(entries)):
        if place and os.path.abspath(os.path.join(start, str(place.path))) == test_file:
            return {"file": test_file, "line": place.lineno}
    line = report.location[1]
    return {"file": test_file, "line": None if line is None else line + 1}


def _is_subtest(report: Any) -> bool:
    return hasattr(report, "context")


def _is_failure(report: Any) -> bool:
    return bool(report.outcome in ("failed", "rerun"))


def _case(report: Any) -> Message:
    name = clip(str(report.head_line).partition(" ")[2] or "subtest", _MESSAGE_BYTES)
    if _is_failure(report):
        return {"name": name, "outcome": "failed", "message": cause_of(report), "details": clip(text_of(report), 4096)}
    return {"name": name, "outcome": report.outcome, "message": skip_reason(report) if report.skipped else ""}


def as_properties(recorded: list[Any]) -> list[list[str]]:
    """As text, which is how pytest's own JUnit has them."""
    kept = _as_text(recorded[:_MOST_PROPERTIES])
    return kept + ([["properties left out", str(len(recorded) - len(kept))]] if len(recorded) > len(kept) else [])


def properties_left_out(recorded: list[Any]) -> list[list[str]]:
    return _as_text(recorded[_MOST_PROPERTIES:])


def _as_text(recorded: list[Any]) -> list[list[str]]:
    pairs = (pair if isinstance(pair, (tuple, list)) and len(pair) == 2 else ("", pair) for pair in recorded)
    return [[clip(_text(part), _VALUE_BYTES) for part in pair] for pair in pairs]


def _text(value: object) -> str:
    try:
        return str(value)
    except Exception:  # the test has passed all the same
        return object.__repr__(value)


def attempt_of(reports: list[Any], test_file: str, start: str) -> Message:
    phases = [report for report in reports if not _is_subtest(report)]
    subtests = sorted(filter(_is_subtest, reports), key=lambda report: not _is_failure(report))
    attempt: Message = {"cases": [_case(report) for report in subtests[:_MOST_CASES]]}
    if reports and reports[-1].user_properties:  # each report holds all that were recorded before it
        attempt["properties"] = as_properties(reports[-1].user_properties)
    failures = [report for report in reports if _is_failure(report)]
    skips = [report for report in phases if report.skipped]
    if failures:
        first = failures[0]
        # Any other phase is a fixture's, or what pytest-forked calls a child that crashed.
        prefix = f"in {first.when}: " if first.when in ("setup", "teardown") else ""
        logs = [f"{title}\n{text}" for title, text in failures[-1].sections]
        return {
            **attempt,
            **_location(first, test_file, start),
            "outcome": "failed" if first.when == "call" else "error",
            "message": prefix + cause_of(first),
            "details": clip("\n\n".join([*map(text_of, failures[:10]), *logs]), DETAILS_BYTES),
        }
    expected = next((report for report in phases if hasattr(report, "wasxfail")), None)
    if expected and expected.passed and not skips:
        message = clip(f"expected to fail, but passed: {expected.wasxfail}".rstrip(": "), _MESSAGE_BYTES)
        return {**attempt, "outcome": "passed", "xfail": "xpassed", "message": message}
    if skips:
        attempt["xfail"] = "xfailed" if skips[0] is expected else None
        return {**attempt, "outcome": "skipped", "message": skip_reason(skips[0])}
    if subtests and all(report.skipped for report in subtests):
        return {**attempt, "outcome": "skipped", "message": "every subtest was skipped"}
    if any(report.when == "call" for report in phases):
        return {**attempt, "outcome": "passed"}
    return {**attempt, "outcome": "error", "message": "pytest reported no result for the test's body"}
