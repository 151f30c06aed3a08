"""Sees a listing try a card that it does not have, in a framework that does not tell whether it has used one."""

from __future__ import annotations

import sys
import traceback
from types import FrameType
from typing import Any

from .callers import is_framework, is_of_project

_FRAMEWORKS = ("paddle", "mindspore", "jax", "cupy", "tensorflow")
_OF_NATIVE_CODE = (RuntimeError, OSError, ValueError, SystemError)  # where it leaves no frame of its own
_ROUTINE = (ImportError, AttributeError, StopIteration, GeneratorExit, KeyError, TypeError)


class FailedCalls:
    """Owns the trace function that notes an error from a framework's code, as it reaches other code."""

    def __init__(self) -> None:
        self._framework: str | None = None
        self._failed = False

    def start_if_needed(self) -> None:
        """Tracing slows imports down, so it begins only once such a framework is there."""
        if not self._framework:
            self._framework = next((name for name in _FRAMEWORKS if name in sys.modules), None)
            if self._framework and not sys.gettrace():
                for frame, _ in traceback.walk_stack(sys._getframe()):
                    frame.f_trace = self._on_call(frame, "call", None)
                sys.settrace(self._on_call)

    def finish(self, *, opened_a_card: bool) -> str | None:
        """What may have been a try. Beside another trace function, such as coverage's, any use of a card may."""
        traced = sys.gettrace() == self._on_call
        if traced:
            sys.settrace(None)
        if self._failed or (self._framework and opened_a_card and not traced):
            return f"a call of {self._framework}"
        return None

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        frame.f_trace_lines = False
        return None if is_framework(frame) else self._on_event

    def _on_event(self, frame: FrameType, event: str, raised: Any) -> Any:
        if event == "exception" and not issubclass(raised[0], _ROUTINE) and not self._failed:
            below = [each for each, _ in traceback.walk_tb(raised[2])][1:]
            is_native = raised[0] in _OF_NATIVE_CODE or raised[0].__module__.startswith(_FRAMEWORKS)
            by_framework = any(is_framework(each) for each, _ in traceback.walk_stack(frame))
            directly = not below and is_native and is_of_project(frame.f_code.co_filename)
            self._failed = not by_framework and (directly or any(map(is_framework, below)))
        return self._on_event
