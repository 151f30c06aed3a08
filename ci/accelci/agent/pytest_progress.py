"""Keeps pytest's own dots and file names out of the tests' logs."""

from __future__ import annotations

import io
from typing import Any, Generator

import pytest


class _Silencer:
    def __init__(self, reporter: Any) -> None:
        self._writer = reporter._tw

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, Any, None]:
        file, self._writer._file = self._writer._file, io.StringIO()
        yield
        self._writer._file = file


class _VerboseSilencer(_Silencer):
    """A wrapper costs a short test much of its time, so these two are there only where needed."""

    pytest_runtest_logstart = pytest_runtest_logfinish = _Silencer.pytest_runtest_logreport


def silence_progress(config: pytest.Config) -> None:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None:
        return
    reporter.showfspath = reporter._show_progress_info = False
    plain = type(reporter).__module__.startswith("_pytest.") and not reporter.showlongtestinfo
    config.pluginmanager.register((_Silencer if plain else _VerboseSilencer)(reporter))
