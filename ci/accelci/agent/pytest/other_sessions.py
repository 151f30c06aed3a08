"""Keeps the controllers of cells that run in one checkout from undoing each other's work.

Each would be the only session there under pytest-xdist. They find each other by locks on the files that they share.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
import traceback
from typing import Any, BinaryIO

import pytest

from .outputs import LOCK_ENDINGS, OutputWatch, is_below, named_by_options
from .stand_ins import StandIns

_REAL_UNLINK = os.unlink


def _try_lock(file: BinaryIO) -> bool:
    """False only where another process holds it. A disk that has no locks has no holder."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


class OtherSessions:
    """Owns this controller's locks on its conftests and on its reports.

    A conftest removes nothing while another session has it loaded. So the first to start clears a folder, and the last
    to end removes it. A report that another session is writing becomes a new file, so that both stay whole.
    """

    def __init__(self, config: pytest.Config, watch: OutputWatch) -> None:
        self._config, self._watch = config, watch
        self._conftests, self._for_good = contextlib.ExitStack(), contextlib.ExitStack()
        self._joined: dict[str, BinaryIO] = {}  # by the conftest's real path
        self._reports: dict[str, BinaryIO] = {}
        self._temporary: list[str] = []  # no other session knows these
        self._for_good.enter_context(StandIns().using(rmtree=self._remove, remove=self._remove, mkdir=self._mkdir))
        sys.addaudithook(self._on_event)

    def join(self) -> None:
        """Once the session has started."""
        for plugin in self._config.pluginmanager.get_plugins():
            if str(path := getattr(plugin, "__file__", "")).endswith("conftest.py"):
                with contextlib.suppress(OSError):
                    file = self._conftests.enter_context(open(path, "rb"))  # noqa: SIM115
                    fcntl.flock(file, fcntl.LOCK_SH)
                    self._joined[os.path.realpath(path)] = file

    def leave(self) -> None:
        """Before the session ends. Of two that end together, at least one then finds itself alone."""
        self._joined.clear()
        self._conftests.close()

    def own_reports(self) -> dict[str, bytes]:
        """What this session wrote to those that another has replaced since."""
        return {path: file.read() for path, file in self._reports.items() if not os.fstat(file.fileno()).st_nlink}

    def _is_shared(self, path: str) -> bool:
        callers = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())}
        conftests = (name for name in callers if name.endswith("conftest.py"))
        return not is_below(path, self._temporary) and any(map(self._is_loaded_elsewhere, conftests))

    def _is_loaded_elsewhere(self, conftest: str) -> bool:
        with contextlib.suppress(OSError), open(conftest, "rb") as file:
            own = self._joined.get(os.path.realpath(conftest))
            alone = _try_lock(own or file)  # a second handle would take this session's lock for another's
            if own:
                fcntl.flock(own, fcntl.LOCK_SH)
            return not alone
        return False

    def _remove(self, path: str, *_: Any, **__: Any) -> bool:
        is_lock = path.endswith(LOCK_ENDINGS)
        if spared := os.path.exists(path) and not is_lock and path not in self._reports and self._is_shared(path):
            self._watch.note(path)
        elif path in self._reports:
            self._reports.pop(path).close()
        return spared

    def _mkdir(self, path: str, *_: Any, **__: Any) -> bool:
        return os.path.isdir(path) and self._is_shared(path)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        with contextlib.suppress(OSError, TypeError):
            if event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
                self._temporary.append(os.path.abspath(os.fsdecode(arguments[0])))
            elif event == "os.rename":
                self._reports.pop(os.path.abspath(os.fsdecode(arguments[1])), None)
            elif event == "open" and arguments[2] & os.O_TRUNC:
                self._before_writing(os.path.abspath(os.fsdecode(arguments[0])))

    def _before_writing(self, path: str) -> None:
        if path in self._reports or os.path.islink(path) or path not in named_by_options(self._config):
            return
        while not _try_lock(file := os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o666), "rb")):
            file.close()
            _REAL_UNLINK(path)
        self._reports[path] = file
