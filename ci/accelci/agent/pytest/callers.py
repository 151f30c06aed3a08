"""Tells whose code is running: the project's, a framework's, or another package's."""

from __future__ import annotations

import os
import re
import sys
import traceback
from types import FrameType

# A framework opens each card that it counts. Its helpers for tests only choose tests by the count.
FRAMEWORK = re.compile(r"(?:torch|torch_mlu|torch_npu|paddle|mindspore|jax|cupy|tensorflow)(?:$|\.(?!testing))")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")


def is_framework(frame: FrameType) -> bool:
    return bool(FRAMEWORK.match(str(frame.f_globals.get("__name__"))))


def in_framework() -> bool:
    return any(is_framework(frame) for frame, _ in traceback.walk_stack(sys._getframe()))


def is_of_project(file: str) -> bool:
    """In the checkout, or in an installed copy of one of its packages."""
    source, (*site, name) = os.environ["ACCELCI_SOURCE"], _INSTALLED.split(file)
    if not site:
        return file.startswith(source)
    return any(os.path.isfile(os.path.join(source, top, name)) for top in ("", "src"))


def caller() -> FrameType | None:
    """The nearest frame that is neither ours nor the standard library's."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        is_standard = file.startswith(("<frozen", os.path.dirname(os.__file__))) and not _INSTALLED.search(file)
        if not is_standard and frame.f_globals.get("__package__") != __package__:
            return frame
    return None


def called_by_project() -> bool:
    frame = caller()
    return frame is not None and is_of_project(frame.f_code.co_filename)
