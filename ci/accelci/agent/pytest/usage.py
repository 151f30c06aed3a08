"""The pytest plugin that tells the recorder whose turn it is: a test's, a shared fixture's or a collector's.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import linecache
import os
import posix
import sys
from typing import Any, Generator, Iterator

import pytest
from _pytest.assertion import rewrite

from .lasting import Attributes, Globals, fingerprint

Wrapper = Generator[None, Any, None]


class _Users:
    """Owns the stack of users in one pytest process, and finds the other processes that work for each."""

    def __init__(self, recorder: Any, variable: str) -> None:
        self._recorder, self._pid = recorder, posix.getpid()
        self._stack = [("session", "")]
        self._seen: set[str] = set()
        self._running: set[str] = set()
        self._globals = Globals(recorder.module_name)
        self._attributes = Attributes()
        self._holders: list[Any] = []  # pytest's config, and the collectors of the running test
        recorder.after_imports = self._add_new_modules
        self._fixtures: dict[Any, int] = {}  # the fingerprint of each of the project's shared ones that stands
        self._variables = _variables()
        recorder.postpones, recorder.folder = True, f"{recorder.log}.d"
        os.mkdir(recorder.folder)
        os.environ[variable] = recorder.folder
        recorder.switch("session", "")

    @contextlib.contextmanager
    def _turn_of(self, kind: str, name: str) -> Iterator[None]:
        outer = self._stack
        self._switch([*outer, (kind, name)])
        yield
        self._switch(outer)

    def _switch(self, stack: list[tuple[str, str]]) -> None:
        if posix.getpid() != self._pid:  # all that a forked child uses counts for its test
            return
        recorder = self._recorder
        # A server or a pool of ranks works for every test during which it runs.
        with contextlib.suppress(OSError):
            self._running |= {*posix.listdir(recorder.folder)} - self._seen
        self._seen |= self._running
        for log in self._running:
            recorder.note("child", log)
        self._running = {log for log in self._running if posix.access(f"/proc/{log.partition('-')[0]}", os.F_OK)}
        while recorder.sources_read:  # so that the next reader opens it again
            linecache.cache.pop(recorder.sources_read.pop(), None)
        with self._errors_as_unknown_state():
            self._note_what_it_leaves()
        self._stack = stack
        recorder.switch(*stack[-1])

    @contextlib.contextmanager
    def _errors_as_unknown_state(self) -> Iterator[None]:
        """An odd object must not end the session. What it holds is unknown, and so counts for all tests."""
        try:
            yield
        except Exception:
            self._recorder.note("fills environment", "")

    def _add_new_modules(self) -> None:
        with self._errors_as_unknown_state():
            self._globals.add_new_modules()

    def _note_what_it_leaves(self) -> None:
        recorder = self._recorder
        names, recorder.names_used = recorder.names_used, set()
        if names:  # the project's code has run, so a lambda may have
            names |= recorder.names_unprobed
        variables, self._variables = self._variables, _variables()
        if self._stack[-1][0] not in ("test", "fixture"):
            self._globals.add_new_modules()
        elif self._variables != variables and "environ" in names:  # torch sets some for itself
            recorder.note("fills environment", "")
        for path, name, is_def in self._globals.changed(names):
            recorder.note("fills closure" if is_def else "fills", f"{path}:{name}")
        in_pytest = (name for each in self._holders for name in self._attributes.changed(id(each), vars(each), names))
        for name in (*in_pytest, *self._globals.changed_in_other_packages(names)):
            recorder.note("fills attribute", name)
        for fixture, before in self._fixtures.items() if names else ():
            self._fixtures[fixture] = _fingerprint_of(fixture)
            if self._fixtures[fixture] != before:
                recorder.note("fills fixture", fixture.argname)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        with self._turn_of("collector", self._recorder.module_name(str(collector.path))):
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        if request.scope == "function":
            yield
            return
        user = "fixture", fixturedef.argname
        with self._turn_of(*user):
            yield
            self._note_fixtures(request)
        self._recorder.note(*user)
        if self._recorder.module_name(getattr(getattr(fixturedef.func, "__code__", None), "co_filename", "<")):
            self._fixtures[fixturedef] = _fingerprint_of(fixturedef)
        # Its teardown comes under some last test, which need not use it.
        request.addfinalizer(lambda: self._switch([*self._stack, user]))

    @pytest.hookimpl(trylast=True)
    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._fixtures.pop(fixturedef, None)
        if self._stack[-1] == ("fixture", fixturedef.argname):
            self._switch(self._stack[:-1])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        recorder = self._recorder
        with self._turn_of("test", item.config.pluginmanager.getplugin("accelci").id_of(item)):
            self._holders = [item.config, *item.listchain()[:-1]]
            with self._errors_as_unknown_state():
                self._globals.add_other_packages()
                for holder in self._holders:
                    self._attributes.add(id(holder), vars(holder))
            recorder.note("own", recorder.module_name(str(item.path)))
            for name in getattr(item, "fixturenames", ()):
                recorder.note("fixture", name)
            for node in item.listchain():
                recorder.note("collector", recorder.module_name(str(node.path)))
            # Several tests may get one object as a parameter. To pytest, its name is a fixture's.
            parameters = getattr(getattr(item, "callspec", None), "params", {})
            before = {name: fingerprint(value) for name, value in parameters.items()}
            yield
            for name in (name for name in before if fingerprint(parameters.get(name)) != before[name]):
                recorder.note("fills fixture", name)
            recorder.note("end", "")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> None:
        self._note_fixtures(getattr(item, "_request", None))

    def _note_fixtures(self, request: Any) -> None:
        """Only the request knows of those that were asked for by `getfixturevalue`."""
        for name in [*getattr(request, "_fixture_defs", ())]:
            self._recorder.note("fixture", name)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
            for path in {line.split(None, 5)[-1].rstrip("\n") for line in maps if ".so" in line}:
                name = self._recorder.name_of(path)
                self._recorder.note("library", name or path, 0 if name else _size(path))
        self._switch(self._stack)
        self._recorder.postpones = False


def _variables() -> dict[bytes, bytes]:
    """`os.environ` keeps them in this dictionary, which a test's mock does not reach."""
    return {name: value for name, value in posix.environ.copy().items() if name != b"PYTEST_CURRENT_TEST"}


def _fingerprint_of(fixture: Any) -> int:
    return fingerprint(fixture.cached_result and fixture.cached_result[0])


def _size(path: str) -> int:
    with contextlib.suppress(OSError):
        return posix.stat(path).st_size
    return 0


def _probe_rewritten_modules(recorder: Any, probes: Any) -> None:
    """pytest compiles test files and conftests by itself. Their bytecode gets a cache file of its own."""
    rewrite_asserts = rewrite.rewrite_asserts

    def with_probes(tree: Any, source: bytes, path: Any = None, *more: Any, **options: Any) -> None:
        rewrite_asserts(tree, source, path, *more, **options)
        if path and probes.takes_probes(source) and (name := recorder.module_name(str(path))):
            probes.add_probes(tree, name)

    rewrite.rewrite_asserts = with_probes  # type: ignore[assignment]
    rewrite.PYC_TAIL = f"-{probes.CACHE_TAG}".join(os.path.splitext(rewrite.PYC_TAIL))


_usage = sys.modules.get("accelci_usage")  # a wrapper of Python may have kept it out
if _usage and _usage.recorder:
    _probe_rewritten_modules(_usage.recorder, sys.modules["accelci_probes"])
    _USERS = _Users(_usage.recorder, _usage.VARIABLE)

    def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
        pluginmanager.register(_USERS, "accelci-usage")
