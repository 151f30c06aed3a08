"""The pytest plugin of a cell's controller. It collects nothing and runs no test: accelci tells it what workers do.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from types import SimpleNamespace
from typing import Any, Generator

import pytest

from ..connection import AgentConnection, job_spec
from ..wire import Message
from . import outputs
from .as_xdist import pose_as_xdist, take_over_options
from .basetemp import take_own_basetemp
from .callers import NODE_HOOKS, project_has
from .coverage_data import CoverageData
from .other_sessions import OtherSessions
from .replay import Replay, SessionStatus, TestsStatus, why_stopped
from .shared_files import keep_namesakes
from .transport import pack, unpack, write_file
from .variables import SetVariables

Wrapper = Generator[None, Any, None]

_VARIABLES = SetVariables()  # before the project's plugins


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    watch = outputs.OutputWatch()
    watch.start()
    others = OtherSessions(early_config, watch)
    pose_as_xdist(early_config)
    coverage = CoverageData(early_config, reports=True)
    yield
    early_config.pluginmanager.register(_Controller(early_config, coverage, watch, others), "accelci-controller")


class _Gateway:
    """Stands for execnet's."""

    def __init__(self, name: str) -> None:
        self.id = name
        self.spec = SimpleNamespace(id=name, popen=True, ssh=None, socket=None, chdir=None, python=None, env={})

    def _rinfo(self) -> SimpleNamespace:
        return SimpleNamespace(
            platform=sys.platform, version_info=tuple(sys.version_info), executable=sys.executable, cwd=os.getcwd()
        )


class _Node:
    """Stands for pytest-xdist's record of one worker process. It has a `workeroutput` once that has ended well."""

    workeroutput: Message

    def __init__(self, config: pytest.Config, name: str, count: int, uid: str) -> None:
        self.config, self.gateway = config, _Gateway(name)
        self.nodemanager = SimpleNamespace(roots=[], specs=[self.gateway.spec], testrunuid=uid, config=config)
        self.workerinput = {"workerid": name, "workercount": count, "testrunuid": uid, "mainargv": sys.argv}
        self.workerinfo = {
            **vars(self.gateway._rinfo()),
            "id": name,
            "spec": self.gateway.spec,
            "version": sys.version,
            "sysplatform": sys.platform,
            "platform": platform.system(),
        }

    def __repr__(self) -> str:
        return f"<WorkerController {self.gateway.id}>"


class _Controller:
    """Owns the one session that a cell's plugins see, and a node for each worker process that it is told of."""

    def __init__(
        self, config: pytest.Config, coverage: CoverageData, watch: outputs.OutputWatch, others: OtherSessions
    ) -> None:
        self._config, self._coverage, self._watch, self._spec = config, coverage, watch, job_spec()
        self._others, self._agent = others, AgentConnection()
        self._replay, self._status = Replay(config), SessionStatus()
        self._nodes: dict[str, _Node] = {}
        self._up: dict[str, None] = {}  # the nodes that are ready, and not down yet
        self._ids: list[str] = []
        self._made: Message = {}  # at the session's start
        self._kept: dict[str, Any] = {}  # of what an earlier controller gave its workers
        self._reports = True
        self.shouldstop: bool | str = False  # plugins set this on pytest-xdist's `dsession`

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        take_over_options(config, processes=self._spec["count"])
        config.option.numprocesses = None  # until pytest-xdist has looked
        self._watch.leave_out(config.option.basetemp)
        take_own_basetemp(config)
        config.pluginmanager.register(self._status)
        self._coverage.take_over()
        outcome = yield
        if not outcome.excinfo and isinstance(outcome.get_result(), TestsStatus):
            outcome.force_result(0)
        if self._reports and self._status.failures is not None:
            evidence = self._coverage.evidence()
            kept = self._watch.outputs(config, {**self._others.own_reports(), **self._coverage.for_the_checkout()})
            self._agent.send({"op": "ended", "outputs": kept, "coverage": evidence})

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.numprocesses = self._spec["count"]
        config.option.testrunuid = self._spec["uid"] = getattr(config.option, "testrunuid", None) or self._spec["uid"]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Wrapper:
        plugins = self._config.pluginmanager
        for name in filter(plugins.has_plugin, ("dsession", "terminaldistreporter")):  # of pytest-xdist 2
            plugins.unregister(name=name)
        plugins._name2plugin["dsession"] = self
        self._session = session
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        specs = [_Gateway(f"gw{number}").spec for number in range(self._spec["count"])]
        self._config.hook.pytest_xdist_setupnodes(config=self._config, specs=specs)
        self._others.join()
        self._agent.send({"op": "ready"})
        while "entries" in (told := self._agent.receive()):
            answers = {}
            for entry in told["entries"]:
                if answer := getattr(self, f"_on_{entry['op']}")(entry):
                    answers[entry["node"]] = answer
            session.shouldstop = session.shouldstop or self.shouldstop
            self._agent.send({"op": "heard", "answers": answers, "stopped": why_stopped(session)})
        for name in [*self._up]:
            self._on_down({"node": name})
        self._others.leave()
        if told["cut_short"]:  # hooks must not be told of a success. An interruption would cost pytest-cov its report
            session.testsfailed = session.testsfailed or 1
        self._status.failures, self._reports = session.testsfailed, told["reports"]
        if not self._reports:
            self._coverage.make_no_report()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._coverage.store()

    # What it is told.

    def _on_start(self, entry: Message) -> str | None:
        """Returns what the worker needs before it loads any conftest."""
        for other in [other for other in self._up if self._nodes[other].gateway.id == entry["name"]]:
            self._on_down({"node": other})
        node = self._nodes[entry["node"]] = _Node(self._config, entry["name"], entry["count"], self._spec["uid"])
        self._config.hook.pytest_xdist_newgateway(gateway=node.gateway)
        self._config.hook.pytest_configure_node(node=node)
        if entry.get("answer"):  # ids may come from a seed, so later workers need the one that earlier workers had
            self._kept = {key: value for key, value in unpack(entry["answer"])["input"].items() if "seed" in key}
        node.workerinput.update(self._kept)
        self._made = self._made or self._made_at_start()
        answer = {**self._made, "input": node.workerinput, "variables": _VARIABLES.inherited()}
        answer["has_node_hooks"] = any(
            project_has(each, NODE_HOOKS) for each in self._config.pluginmanager.get_plugins()
        )
        return pack(answer if entry["lacks_files"] else {**answer, "contents": {}})

    def _made_at_start(self) -> Message:
        factory, named = getattr(self._config, "_tmp_path_factory", None), outputs.named_by_options(self._config)
        basetemp = factory and str(factory.getbasetemp())
        folders = {path for path in self._watch.folders if os.path.isdir(path) and path != basetemp}
        files = outputs.written_since(self._watch.began, {*self._watch.files, *folders})
        shared = {path: size for path, size in files.items() if path not in named}  # not the reports that it has begun
        return {
            "began": self._watch.began,
            "basetemp": basetemp,
            "folders": sorted(folders),
            "files": sorted(files),
            "contents": outputs.read_files(shared)[0] if self._spec["contained"] else {},
            "identities": {path: outputs.identity_of(path) for path in (*folders, os.environ["ACCELCI_SOURCE"])},
        }

    def _on_collected(self, entry: Message) -> None:
        node, self._up[entry["node"]] = self._nodes[entry["node"]], None
        self._config.hook.pytest_testnodeready(node=node)
        events = unpack(entry["events"])
        self._ids = next((ids for kind, ids in events if kind == "ids"), self._ids)
        self._session.testscollected = len(self._ids)
        self._replay.others(events)
        self._config.hook.pytest_xdist_node_collection_finished(node=node, ids=self._ids)

    def _on_result(self, entry: Message) -> None:
        self._replay.result(entry, self._nodes.get(entry.get("node", "")))

    def _on_down(self, entry: Message) -> None:
        if self._up.pop(entry["node"], True):
            return
        node, error = self._nodes[entry["node"]], None
        if entry.get("left"):
            left = unpack(entry["left"])
            node.workeroutput = left["output"]
            self._replay.others(left["events"])
            self._coverage.add(left["coverage"])
            for path, content in left["files"].items():
                with contextlib.suppress(OSError):
                    if path not in self._made["files"]:
                        if outputs.written_since(self._watch.began, [path]):
                            keep_namesakes(path, node.gateway.id)
                        write_file(path, content)
        else:
            error = "Not properly terminated"
        self._config.hook.pytest_testnodedown(node=node, error=error)
