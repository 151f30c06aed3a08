"""Makes a controller and its workers look to other plugins as pytest-xdist's do, whether or not that is installed."""

from __future__ import annotations

import sys
from typing import Any

import pytest


class _Hooks:
    """pytest-xdist's hooks. A conftest may implement any of them once it has found a plugin of that name."""

    def pytest_xdist_setupnodes(self, config: Any, specs: Any) -> None: ...

    def pytest_xdist_newgateway(self, gateway: Any) -> None: ...

    def pytest_configure_node(self, node: Any) -> None: ...

    def pytest_testnodeready(self, node: Any) -> None: ...

    def pytest_testnodedown(self, node: Any, error: Any) -> None: ...

    def pytest_xdist_node_collection_finished(self, node: Any, ids: Any) -> None: ...

    # These are never called.

    def pytest_xdist_auto_num_workers(self, config: Any) -> None: ...

    def pytest_xdist_make_scheduler(self, config: Any, log: Any) -> None: ...

    def pytest_handlecrashitem(self, crashitem: Any, report: Any, sched: Any) -> None: ...

    def pytest_xdist_getremotemodule(self) -> None: ...

    def pytest_xdist_rsyncstart(self, source: Any, gateways: Any) -> None: ...

    def pytest_xdist_rsyncfinish(self, source: Any, gateways: Any) -> None: ...


class _StandIn:
    """Takes the name `xdist`, since plugins pass settings to workers only where a plugin has that name."""

    @pytest.fixture(scope="session")
    def worker_id(self, request: Any) -> str:
        return str(request.config.workerinput["workerid"])

    @pytest.fixture(scope="session")
    def testrun_uid(self, request: Any) -> str:
        return str(request.config.workerinput["testrunuid"])


def pose_as_xdist(config: pytest.Config) -> None:
    """After the plugins are loaded, and before the conftests."""
    plugins = config.pluginmanager
    if not getattr(getattr(config.hook, "pytest_configure_node", None), "spec", None):
        plugins.add_hookspecs(_Hooks)
    if not plugins.has_plugin("xdist"):
        plugins._name2plugin.pop("xdist", None)  # `-p no:xdist` blocks the name
        plugins.register(_StandIn(), "xdist")
    # pytest-rerunfailures would call its controller on 127.0.0.1, only to learn of crashes. accelci retries those.
    if rerunfailures := sys.modules.get("pytest_rerunfailures"):
        vars(rerunfailures)["HAS_PYTEST_HANDLECRASHITEM"] = False


def take_over_options(config: pytest.Config, *, processes: int | None = None) -> None:
    """Turns off what accelci does over the whole cell. Only a controller has `processes`."""
    option = config.option
    if hasattr(option, "numprocesses") or config.pluginmanager.has_plugin("xdist"):
        dist = getattr(option, "dist", "no")
        option.dist = "no" if processes is None else "load" if dist == "no" else dist
        option.numprocesses, option.tx, option.distload, option.loadgroup = processes, [], False, False
    option.maxfail = 0
    option.continue_on_collection_errors = True
    option.lf = option.stepwise = option.stepwise_skip = False  # they select by a cache that other cells write too
