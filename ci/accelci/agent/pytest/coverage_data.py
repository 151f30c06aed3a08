"""pytest-cov. Each process measures into a folder of its own, and the one that reports is sent the others' data.

Its own support for pytest-xdist guesses from host names whether a disk is shared, and combines in the workers' folder.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import tempfile
from typing import Any

import pytest

from ..wire import Message
from .transport import write_file


class CoverageData:
    """Owns this process's folder of coverage data. It is made before pytest-cov starts, and does nothing without it."""

    def __init__(self, config: pytest.Config, *, reports: bool) -> None:
        self._config, self._reports = config, reports
        self._plugin: Any = None
        self._file = self._projects_file = ""
        self._target = 0.0
        options = config.known_args_namespace
        if not getattr(options, "cov_source", None) or getattr(options, "no_cov", False):
            return
        import coverage

        with contextlib.suppress(Exception):  # pytest-cov will say what is wrong with the settings
            data_file = coverage.Coverage(config_file=options.cov_config).config.data_file
            self._projects_file = os.path.abspath(data_file)
        folder = tempfile.mkdtemp(dir=os.environ["ACCELCI_AGENT"])
        self._file = os.environ["COVERAGE_FILE"] = os.path.join(folder, ".coverage")
        options.numprocesses, options.dist, options.distload = None, "no", False  # by these it picks its mode
        if reports and options.cov_append and os.path.isfile(self._projects_file):
            shutil.copyfile(self._projects_file, self._file)

    def take_over(self) -> None:
        """Once pytest-cov has started."""
        plugin = self._plugin = self._config.pluginmanager.get_plugin("_cov") if self._file else None
        if not plugin:
            return
        engine = plugin.cov_controller
        engine.configure_node = engine.testnodedown = lambda *_: None
        engine.cov._warn_no_data = engine.cov._warn_unimported_source = False
        plugin._is_worker = lambda session: False
        # The verdict holds the target against all of a cell's tests, of which this session may have only some.
        self._target, plugin.options.cov_fail_under = plugin.options.cov_fail_under or 0.0, 0
        if not self._reports:
            self.make_no_report()

    def make_no_report(self) -> None:
        if self._plugin:
            self._plugin._should_report = lambda: False

    def own_data(self) -> list[bytes]:
        found = []
        for path in glob.glob(f"{glob.escape(self._file)}*") if self._plugin else ():
            with open(path, "rb") as file:
                found.append(file.read())
        return found

    def add(self, data: list[bytes]) -> None:
        """Before pytest-cov combines."""
        for content in data if self._plugin else ():
            write_file(f"{self._file}.{os.urandom(8).hex()}", content)

    def store(self) -> None:
        """Puts the combined data where the project expects it."""
        if self._plugin and self._reports and self._projects_file and os.path.isfile(self._file):
            with open(self._file, "rb") as file, contextlib.suppress(OSError):
                write_file(self._projects_file, file.read())

    def for_the_checkout(self) -> dict[str, bytes]:
        """The project's data file. Its paths must outlive a workspace, or it could not be combined with others."""
        if not self._plugin or not os.path.isfile(self._file):
            return {}
        import sqlite3

        source, checkout = os.environ["ACCELCI_SOURCE"], os.environ.get("ACCELCI_CHECKOUT")
        with contextlib.closing(sqlite3.connect(self._file)) as data, data:
            if checkout:
                move = (
                    "update or ignore file set path = :to || substr(path, :size + 1) where substr(path, 1, :size) = :at"
                )
                data.execute(move, {"at": source, "size": len(source), "to": checkout})
        with open(self._file, "rb") as file:
            return {self._projects_file: file.read()}

    def evidence(self) -> Message | None:
        """The target, and for each file how many statements and branches it has, and which were missed."""
        if not self._plugin or not self._target:
            return None
        from coverage import CoverageException

        report, files = os.path.join(os.path.dirname(self._file), "report.json"), {}
        with contextlib.suppress(CoverageException):  # there is no data, which counts as 0%
            self._plugin.cov_controller.cov.json_report(outfile=report, ignore_errors=True)
            with open(report, encoding="utf-8") as file:
                files = json.load(file)["files"]
        return {
            "target": self._target,
            "precision": getattr(self._plugin.options, "cov_precision", None) or 0,
            "files": {name: _measured(found) for name, found in files.items()},
        }


def _measured(found: Message) -> tuple[int, str]:
    summary = found["summary"]
    branches = [f"{start}>{end}" for start, end in found.get("missing_branches", ())]
    branches += [f"?{n}" for n in range(len(branches), summary.get("missing_branches", 0))]  # before coverage 6.5
    missed = " ".join([*map(str, found["missing_lines"]), *branches])
    return summary["num_statements"] + summary.get("num_branches", 0), missed
