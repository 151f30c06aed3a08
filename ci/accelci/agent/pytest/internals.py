"""A worker's changes to pytest's internals, where its hooks are not enough."""

from __future__ import annotations

import io
from typing import Any, Callable, Generator

import pytest
from _pytest.fixtures import FixtureDef


class _Silencer:
    """A plugin that discards what the terminal reporter prints for each report."""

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
    """Keeps pytest's own dots and file names out of the tests' logs."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None:
        return
    reporter.showfspath = reporter._show_progress_info = False
    plain = type(reporter).__module__.startswith("_pytest.") and not reporter.showlongtestinfo
    config.pluginmanager.register((_Silencer if plain else _VerboseSilencer)(reporter))


def announce_shared_teardowns(config: pytest.Config, announce: Callable[[int], None]) -> None:
    """Announces 1 as a fixture that outlives one test begins its teardown, and -1 if that ends well.

    The process may not live to report it afterwards. pytest's hooks would slow every fixture of every test.
    """
    finish = FixtureDef.finish

    def announced(self: Any, request: Any) -> None:
        __tracebackhide__ = True
        if request.scope == "function" or self.cached_result is None or request.config is not config:
            finish(self, request)
        else:
            announce(1)
            finish(self, request)
            announce(-1)

    FixtureDef.finish = announced  # type: ignore[method-assign]
