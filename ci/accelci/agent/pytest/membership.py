"""A process's place in its cell's session: as a worker of the controller, or as a plain session with no controller."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, ContextManager, Generator

import pytest

from ..connection import AgentConnection
from ..wire import Message
from . import outputs
from .as_xdist import pose_as_xdist
from .basetemp import take_own_basetemp
from .coverage_data import CoverageData
from .records import as_properties
from .replay import Replay
from .shared_files import SharedFiles
from .transport import pack, unpack, write_file

Wrapper = Generator[None, Any, None]


class _SuiteProperties:
    """A plugin that hears what `record_testsuite_property` is given. pytest drops that in a worker."""

    def __init__(self, on_property: Callable[[tuple[str, object]], None]) -> None:
        self._on_property = on_property

    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> object:
        if fixturedef.argname != "record_testsuite_property" or fixturedef.func.__module__ != "_pytest.junitxml":
            return None
        original = fixturedef.func(request)

        def record(name: str, value: object) -> None:
            original(name, value)
            self._on_property((name, value))

        fixturedef.cached_result = (record, fixturedef.cache_key(request), None)
        return record


class Member:
    """A plugin that owns what this process has to pass on: its reports, its warnings and its coverage data."""

    is_awaited = False  # whether the project's own hooks in the controller act on each worker's start or end

    def __init__(self, config: pytest.Config, *, lists: bool, reports: bool) -> None:
        self._config, self._lists = config, lists
        self._events: list[tuple[str, Any]] = []
        self._suite_properties: list[tuple[str, object]] = []
        self.coverage = CoverageData(config, reports=reports)
        config.pluginmanager.register(_SuiteProperties(self._suite_properties.append))

    def take_events(self) -> str:
        events, self._events = self._events, []
        return pack(events)

    def take_suite_properties(self) -> list[tuple[str, object]]:
        taken, self._suite_properties[:] = [*self._suite_properties], []
        self._events += [("suite_property", pair) for pair in as_properties(taken)]
        return taken

    def starting(self) -> ContextManager[None]:
        """Around the loading of conftests."""
        return contextlib.nullcontext()

    def after_tests(self, ran: set[str]) -> None:
        """`ran` are the tests that this process has run."""

    def last_words(self) -> Message:
        """Once its session has ended."""
        raise NotImplementedError

    def _note(self, kind: str, report: Any) -> None:
        self._events.append((kind, self._config.hook.pytest_report_to_serializable(config=self._config, report=report)))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._note("report", report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._lists and not report.passed:
            self._note("collection", report)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._lists:
            self._events.append(("ids", [item.nodeid for item in session.items]))

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str, location: Any) -> None:
        if when == "runtest" or (self._lists and when == "collect"):
            category, file, line = warning_message.category, warning_message.filename, warning_message.lineno
            warning = {"module": category.__module__, "name": category.__name__, "file": file, "line": line}
            warning["text"] = warning_message.message  # it becomes text as it is packed
            self._events.append(("warning", (warning, {"when": when, "nodeid": nodeid, "location": location})))


class Node(Member):
    """A worker. It has all that pytest-xdist gives one, and the files that its controller made, on any host."""

    def __init__(self, config: pytest.Config, answer: str, *, lists: bool) -> None:
        given = self._given = unpack(answer)
        self._name, self._source, self._began = given["input"]["workerid"], os.environ["ACCELCI_SOURCE"], outputs.now()
        self.is_awaited = given["has_node_hooks"]
        self._cards = {name: os.environ.get(name) for name in _CARD_VARIABLES}
        for name, (before, value) in given["variables"].items():
            if os.environ.get(name) == before and name not in self._cards:  # or it is this lease's own
                os.environ[name] = value
        os.environ["PYTEST_XDIST_TESTRUNUID"] = given["input"]["testrunuid"]
        vars(config).update(workerinput=given["input"], workeroutput={})
        pose_as_xdist(config)
        super().__init__(config, lists=lists, reports=False)
        for folder in given["folders"]:
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)
        for path, content in given["contents"].items():
            with contextlib.suppress(OSError):
                if not outputs.written_since(given["began"], [path]):
                    write_file(path, content)
        self._shared = SharedFiles(given["began"], given["folders"], given["files"], self._name)
        self._until_collected, self._until_started = contextlib.ExitStack(), contextlib.ExitStack()

    def starting(self) -> ContextManager[None]:
        return self._shared.kept([self._source, *self._given["folders"]])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        if base := self._given["basetemp"]:
            with contextlib.suppress(OSError):
                os.makedirs(base, exist_ok=True)
                own = os.path.join(base, f"popen-{self._name}")
                config.option.basetemp = f"{own}-{os.urandom(2).hex()}" if os.path.exists(own) else own
        self._until_collected.enter_context(self.starting())
        self._until_started.enter_context(self._shared.kept([self._source, *self._given["folders"]], from_open=True))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Wrapper:
        self._until_started.close()
        self._shared.aside.put_back()
        self._stay_on_leased_cards()
        yield
        self._until_collected.close()
        self._shared.aside.put_back()
        self._stay_on_leased_cards()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._shared.aside.put_back()  # only now, since one fixture may clear a place and the next one fill it
        super().pytest_runtest_logreport(report)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if fixturedef.scope != "session":
            yield
            return
        self._shared.begin_fixture()
        with self._shared.kept([*outputs.named_by_options(self._config), *self._given["folders"]]):
            yield
        fixturedef.addfinalizer(self._shared.begin_end)  # it runs before the fixture's own
        self._stay_on_leased_cards()

    def _stay_on_leased_cards(self) -> None:
        """A conftest may pick a card by its worker's number, and that card can be another test's."""
        for name, leased in self._cards.items():
            ours = leased.split(",") if leased is not None else map(str, range(int(os.environ["ACCELCI_DEVICE_COUNT"])))
            if not {*os.environ.get(name, "").split(",")} <= {*ours, "", "-1"}:
                del os.environ[name]
                os.environ.update({} if leased is None else {name: leased})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Wrapper:
        stops = {"shouldfail": session.shouldfail, "shouldstop": session.shouldstop}
        vars(self._config)["workeroutput"].update(exitstatus=int(exitstatus), **stops)
        self._shared.aside.put_back()
        self._shared.begin_end()
        self._until_collected.enter_context(self._shared.kept([]))  # for good: the controller ends the session
        yield

    def last_words(self) -> Message:
        identities = self._given["identities"]
        apart = {path for path, identity in identities.items() if outputs.identity_of(path) != identity}
        places = apart - {self._source} | (outputs.named_by_options(self._config) if self._source in apart else set())
        files, left_out = outputs.read_files(outputs.written_since(self._began, places))
        left = {"output": vars(self._config)["workeroutput"], "events": self._events, "files": files}
        return {"left": pack({**left, "coverage": self.coverage.own_data()}), "left_out": left_out}


_CARD_VARIABLES = ("ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES")


class PlainSession(Member):
    """A session as without accelci. After its tests it is shown those of earlier processes, for its reports."""

    def __init__(self, config: pytest.Config, earlier: list[Message], *, lists: bool) -> None:
        super().__init__(config, lists=lists, reports=True)
        self._earlier, self._watch, self._ran = earlier, outputs.OutputWatch(), False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self._watch.leave_out(config.option.basetemp)
        take_own_basetemp(config)
        for seeds in [unpack(entry["left"]).get("seeds", {}) for entry in self._earlier if entry.get("left")][-1:]:
            vars(config.option).update(seeds)  # ids may come from them
        yield

    def after_tests(self, ran: set[str]) -> None:
        self._ran = bool(ran)
        if not ran:
            self.coverage.make_no_report()
            return
        self._watch.start()
        for entry in self._earlier:
            if entry["op"] == "result" and entry["test"] not in ran:
                Replay(self._config).result(entry)
            elif entry.get("left"):
                self.coverage.add(unpack(entry["left"])["coverage"])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._ran:
            self.coverage.store()

    def last_words(self) -> Message:
        seeds = {name: value for name, value in vars(self._config.option).items() if name.endswith("_seed")}
        said: Message = {"left": pack({"seeds": seeds, "coverage": self.coverage.own_data()})}
        if self._ran:
            said["coverage"] = self.coverage.evidence()
            said["outputs"] = self._watch.outputs(self._config, self.coverage.for_the_checkout())
        return said


def join_session(config: pytest.Config, agent: AgentConnection, *, lists: bool) -> Member:
    """Waits until the controller has started the session, and has configured this worker."""
    agent.send({"op": "hello", "index": int(os.environ.get("ACCELCI_PROCESS", "0").partition("/")[0])})
    told = agent.receive()
    if "answer" in told:
        return Node(config, told["answer"], lists=lists)
    return PlainSession(config, told["earlier"], lists=lists)
