"""Which files skip a test. pytest names the test's own line, even where a fixture, a helper or a conftest did it."""

from __future__ import annotations

import dis
import os
import sys
import traceback
from itertools import islice
from types import FrameType
from typing import Any, Generator, Iterable

import pytest

_MARKS = ("skip", "skipif", "xfail")
_SKIPS = ("Skipped", "XFailed", "SkipTest")  # by name, since importing unittest takes time


def _files(frames: Iterable[FrameType]) -> list[str]:
    # A cached module's code keeps the path at which it was compiled.
    return [frame.f_globals.get("__file__") or frame.f_code.co_filename for frame in frames]


def _raised_in(error: BaseException | None) -> list[str]:
    """Every file on the way to the skip. An error that led to it, such as a failed import, asked for nothing."""
    files: list[str] = []
    while error is not None and type(error).__name__ in _SKIPS:
        files += _files(frame for frame, _ in traceback.walk_tb(error.__traceback__))
        error = error.__context__
    return files


def _is_by_mark(item: pytest.Item, error: BaseException) -> bool:
    """Or by `importorskip`, or by a test that has no condition. None of these depends on what other tests have done."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = [frame for frame in frames if frame.f_globals.get("__name__") != "_pytest.outcomes"]
    function = getattr(item, "obj", None)
    return (
        any(frame.f_globals.get("__name__") == "_pytest.skipping" for frame in callers[-1:])
        or any(frame.f_code.co_name == "importorskip" for frame in frames)
        or any(getattr(each, "__unittest_skip__", False) for each in (function, getattr(item, "cls", None)))
        or any(_has_no_branch(frame, function) and not error.__context__ for frame in callers[-1:])
    )


def _has_no_branch(frame: FrameType, function: object) -> bool:
    """Whether it is that function's, which came straight to where it is now."""
    before = (step for step in dis.get_instructions(frame.f_code) if step.offset < frame.f_lasti)
    jumps = {*dis.hasjrel, *dis.hasjabs}
    return frame.f_code is getattr(function, "__code__", None) and not any(step.opcode in jumps for step in before)


class SkipTracer:
    """A plugin that owns the record of where each skip was raised, and where each mark that can skip was written."""

    def __init__(self) -> None:
        self._raised: dict[str, list[str]] = {}  # by node id
        self._at_run_time: set[str] = set()  # the tests that skipped themselves as they ran
        self._marks: dict[int, tuple[object, set[str]]] = {}  # by the mark's id, which holding it keeps unique
        with_args, add_marker = pytest.MarkDecorator.with_args, pytest.Item.add_marker

        def traced_with_args(decorator: Any, /, *args: Any, **kwargs: Any) -> Any:
            made = with_args(decorator, *args, **kwargs)
            self._note(made.mark)
            return made

        def traced_add_marker(item: Any, marker: Any, append: bool = True) -> None:
            add_marker(item, marker, append)
            self._note(item.own_markers[-1 if append else 0])

        pytest.MarkDecorator.with_args = traced_with_args  # type: ignore[method-assign,assignment]
        pytest.Item.add_marker = traced_add_marker  # type: ignore[method-assign,assignment]

    def _note(self, mark: pytest.Mark) -> None:
        if mark.name in _MARKS:
            callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
            outside = (frame for frame in callers if not frame.f_globals.get("__name__", "").startswith("_pytest."))
            self._marks.setdefault(id(mark), (mark, set()))[1].update(_files(islice(outside, 1)))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.skipped and getattr(report, "call", None) and report.call.excinfo:
            self._raised[report.nodeid] = _raised_in(report.call.excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        caught = call.excinfo or next(iter(getattr(item, "_excinfo", None) or ()), None)  # a TestCase keeps its own
        if caught and (files := _raised_in(caught.value)):
            self._raised[item.nodeid] = files
            if not _is_by_mark(item, caught.value):
                self._at_run_time.add(item.nodeid)

    def by_mark(self, item: pytest.Item) -> bool:
        """An expected failure that ran raises no skip, so it counts as one."""
        return item.nodeid not in self._at_run_time

    def of_collector(self, nodeid: str) -> list[str]:
        return _of_the_project(self._raised.pop(nodeid, []))

    def of_test(self, item: pytest.Item, message: str) -> list[str]:
        """A mark counts if its reason is the one that was given."""
        marks = (mark for mark in item.iter_markers() if str(mark.kwargs.get("reason") or "")[:200] in message)
        marked_in = sorted(file for mark in marks if id(mark) in self._marks for file in self._marks[id(mark)][1])
        written_in = str(item.config.rootpath / item.location[0])  # another file, if the test is inherited
        return _of_the_project([str(item.path), written_in, *self._raised.pop(item.nodeid, []), *marked_in])


def _of_the_project(files: Iterable[str]) -> list[str]:
    """A virtual environment may lie inside the source."""
    return [os.path.abspath(file) for file in dict.fromkeys(files) if "-packages/" not in file]
