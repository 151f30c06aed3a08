"""Preset `paddle`, for the tests in Paddle's own tree and those of PaddleCustomDevice."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.suites.base import Driver, LeaseContext, Listing, Test
from accelci.suites.ctest.driver import CTestDriver
from accelci.suites.ctest.entry import Entry
from accelci.suites.ctest.kind import CTest

_FLAGS = {
    "ascend": {"FLAGS_npu_storage_format": "0"},
    "mlu": {"PADDLE_MLU_ALLOW_TF32": "0", "CNCL_MEM_POOL_MULTI_CLIQUE_ENABLE": "1"},
}
_BACKEND = re.compile(r"(?:^|/)backends/([^/]+)/")
_KERNEL = re.compile(r"(.+)_kernel\.(?:cc|cu|h|mlu)")
_MODULE = re.compile(r"[A-Za-z_][\w.]*|[^=]*\.py")
_TEST_FILE = re.compile(r"(?:^|[/.])(?!test_runner\.py$)(test_\w+)(?=$|\.[^/]*$)")


class Paddle(CTest):
    """CTest, with Paddle's rules for widths, labels and disable lists."""

    def list(self, context: LeaseContext) -> Listing | None:
        if not (listing := super().list(context)):
            return None
        unsized = {test.id: self._file_candidates(test.listed) for test in listing.tests if test.width is None}
        said, ending = context.run_helper("presets.paddle_sources", spec=unsized)
        if said is None:
            context.record.step_failed("collection", ending.as_error("reading the tests' files"), ending.exit.output)
            return None
        collective = set(said["collective"])
        return replace(listing, tests=[replace(t, width=2) if t.id in collective else t for t in listing.tests])

    def test_of(self, test_id: str, entry: Entry) -> Test:
        test = super().test_of(test_id, entry)
        labels = [label.removeprefix("RUN_TYPE=") for label in entry.values("LABELS") if label.startswith("RUN_TYPE=")]
        types = {part for label in labels for part in label.split(":")}
        if "EXCLUSIVE" in types:
            test = replace(test, width="all")
        elif "DIST" in types:
            test = replace(test, width=test.width or 2)
        if "NIGHTLY" in types and not self.suite.nightly:
            return replace(test, result=Attempt(outcome="skipped", message="it is nightly: set `nightly: true`"))
        return test

    def _file_candidates(self, entry: Entry) -> Message:
        """What may name an entry's Python file, and the folders that it may be in."""
        settings = [*entry.command, *entry.values("ENVIRONMENT")]
        paths = [word.partition("=")[2] for word in settings if word.startswith("PYTHONPATH=")]
        folder = entry.folder(self.suite.root)
        others = [*map(os.path.dirname, entry.defined_in), *(part for path in paths for part in path.split(":"))]
        return {
            "modules": [entry.name, *filter(_MODULE.fullmatch, entry.command)],
            "folders": [str(folder / other) for other in ["", *others]],
        }

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        return _PaddleDriver(context, self.lost_servers)

    def environment(self, base: dict[str, str], width: int) -> dict[str, str]:
        return {"FLAGS_call_stack_level": "2", **_FLAGS.get(self.vendor, {})}

    def names(self, entry: str, test: Test) -> bool:
        return super().names(entry, test) or (entry.endswith(".py") and super().names(entry[:-3], test))

    @cached_property
    def _changed_here(self) -> Sequence[PurePath]:
        """Backends name their tests and kernels alike, so another's do not count."""
        ours = _BACKEND.findall(f"{self.suite.root}/")[-1:]
        return [PurePath(path) for path in self.changed if not ours or _BACKEND.findall(path)[-1:] in ([], ours)]

    def enabled_by_change(self, test: Test) -> bool:
        entry: Entry = test.listed
        # An entry such as `test_gather_op_static` runs another's file, with other flags.
        names = {entry.name, *(name for word in entry.command if "=" not in word for name in _TEST_FILE.findall(word))}
        kernels = (kernel[1] for path in self._changed_here if (kernel := _KERNEL.fullmatch(path.name)))
        changed = (path.stem for path in self._changed_here if path.suffix == ".py")
        return not names.isdisjoint(changed) or any(stem in name for stem in kernels for name in names)


class _PaddleDriver(CTestDriver):
    """Starts Paddle's test_runner.py through a script that makes it print its report."""

    def entry_of(self, test: Test) -> Entry:
        entry = super().entry_of(test)
        for index, (before, word) in enumerate(itertools.pairwise(entry.command), 1):
            if word.endswith("tools/test_runner.py") and os.path.basename(before).startswith("python"):
                script = f"{self.context.agent.folder}/accelci_agent/presets/paddle_runner.py"
                return replace(entry, command=[*entry.command[:index], script, *entry.command[index:]])
        return entry
