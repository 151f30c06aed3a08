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
# With these, a session that runs no test could disturb another; and a controller waits for the end of each worker.
SESSION_HOOKS = ("pytest_sessionstart", "pytest_sessionfinish", "pytest_unconfigure")
NODE_HOOKS = ("pytest_configure_node", "pytest_testnodedown", "pytest_xdist_newgateway")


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


def project_has(plugin: object, hooks: tuple[str, ...]) -> bool:
    """Whether the project has written any of those hooks of the plugin."""
    functions = (getattr(plugin, name) for name in hooks if name in dir(plugin))
    files = (function.__code__.co_filename for function in functions if hasattr(function, "__code__"))
    return any(
        file.endswith("conftest.py") or (is_of_project(file) and "/accelci_agent/" not in file) for file in files
    )


def _caller() -> FrameType | None:
    """The nearest frame that is neither ours nor the standard library's."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        is_standard = file.startswith(("<frozen", os.path.dirname(os.__file__))) and not _INSTALLED.search(file)
        if not is_standard and frame.f_globals.get("__package__") != __package__:
            return frame
    return None


def called_by_project() -> bool:
    frame = _caller()
    return frame is not None and is_of_project(frame.f_code.co_filename)


def called_by_framework() -> bool:
    frame = _caller()
    return frame is not None and is_framework(frame)
