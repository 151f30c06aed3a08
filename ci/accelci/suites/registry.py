"""The presets, and the table of all kinds. A preset is a kind with one project's conventions.

None imports the framework. What they read from the tests is in the agent's `presets/`.
"""

import hashlib
import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

from accelci.agent.wire import Message
from accelci.config.settings import NameList, Suite
from accelci.model import Attempt
from accelci.suites.base import DEFAULT_TIMEOUT, Driver, Kind, LeaseContext, Listing, Test
from accelci.suites.command import Command, Torchrun
from accelci.suites.ctest.entry import Entry
from accelci.suites.ctest.kind import CTest, CTestDriver
from accelci.suites.pytest.kind import Pytest

_LOCK = "checkpoint-engine"  # for ports 25400 and 25401, and the two scratch folders
_NO_P2P = "it needs Mooncake's P2P transfer, and the package `mooncake` is not installed"
_ACCELERATORS = {"cpu": "cpu", "ascend": "npu", "mlu": "mlu", "nvidia": "cuda"}
_CARD_FILTERS = {"ascend": "ASCEND_RT_VISIBLE_DEVICES", "mlu": "MLU_VISIBLE_DEVICES"}
_OP_SOURCES = ("csrc", "op_builder")
_FLAGS = {
    "ascend": {"FLAGS_npu_storage_format": "0"},
    "mlu": {"PADDLE_MLU_ALLOW_TF32": "0", "CNCL_MEM_POOL_MULTI_CLIQUE_ENABLE": "1"},
}
_BACKEND = re.compile(r"(?:^|/)backends/([^/]+)/")
_KERNEL = re.compile(r"(.+)_kernel\.(?:cc|cu|h|mlu)")
_MODULE = re.compile(r"[A-Za-z_][\w.]*|[^=]*\.py")
_TEST_FILE = re.compile(r"(?:^|[/.])(?!test_runner\.py$)(test_\w+)(?=$|\.[^/]*$)")


class CheckpointEngine(Pytest):
    """pytest, with the widths and the lock that checkpoint-engine's tests need."""

    plugin = "checkpoint_engine_plugin"

    def test_of(self, test_id: str, found: Message) -> Test:
        test, devices = super().test_of(test_id, found), self.suite.devices
        if not found.get("gpu"):
            return test
        if test.width is None:
            # On Ascend it asks npu-smi about cards 0, 1 and so on, and gives up at the first that its container lacks.
            test = replace(test, width="all" if devices == "all" or self.vendor == "ascend" else max(devices, 2))
        skip = Attempt(outcome="skipped", message=_NO_P2P) if found["lacks_p2p"] else None
        return replace(test, locks=(_LOCK,), result=test.result or skip)

    def environment(self, base: dict[str, str], width: int) -> dict[str, str]:
        # The ranks start from a script in tests/, and would import an installed release instead of this commit.
        tops = (self.suite.root, *self.suite.root.parents)
        for top in (top for top in tops if top.is_relative_to(self.suite.source)):
            if (top / "checkpoint_engine").is_dir():
                return {"PYTHONPATH": os.pathsep.join(filter(None, [str(top), base.get("PYTHONPATH")]))}
        return {}

    def units(self, tests: Sequence[Test], leases: int) -> Sequence[Sequence[Test]]:
        # With `workers`, tests of one unit run side by side, where the lock would not keep them apart.
        return [*super().units([test for test in tests if not test.locks], leases), *([t] for t in tests if t.locks)]


class DeepSpeed(Pytest):
    """pytest, with DeepSpeed's world sizes as widths, and the variables that its harness reads."""

    plugin = "deepspeed_plugin"
    start_up = "deepspeed_site"

    def test_of(self, test_id: str, found: Message) -> Test:
        test = super().test_of(test_id, found)
        return replace(test, stages=tuple(found.get("sizes", ())), alone=found.get("alone", False))

    def environment(self, base: dict[str, str], width: int) -> dict[str, str]:
        env = {
            "DS_ACCELERATOR": _ACCELERATORS[self.vendor],
            "LOCAL_SIZE": str(max(width, 1)),  # without it, the CPU accelerator counts NUMA nodes
            # Ours must strike first: DeepSpeed's takes no stacks, and then waits on the stuck ranks.
            "DS_UNITTEST_TIMEOUT": str(math.ceil(self.suite.timeout or DEFAULT_TIMEOUT) + 60),
        }
        if self.vendor in _CARD_FILTERS:
            # Unless this is set, the harness counts the cards itself: it cannot on MLU, and asks npu-smi on Ascend.
            # A pod has no filter, since it sees only its own cards.
            env["CUDA_VISIBLE_DEVICES"] = base.get(_CARD_FILTERS[self.vendor], ",".join(map(str, range(width))))
        if cache := base.get("ACCELCI_CACHE"):
            env["TORCH_EXTENSIONS_DIR"] = f"{cache}/torch_extensions/{self.vendor}-{self._ops_digest}"
        return env

    @cached_property
    def _ops_digest(self) -> str:
        """ninja goes by file times, which say nothing of whether a cached op is this commit's."""
        digest = hashlib.sha256(os.fsencode(self.suite.source))
        for file in sorted(file for folder in _OP_SOURCES for file in (self.suite.source / folder).rglob("*")):
            if file.suffix != ".pyc" and file.is_file() and os.access(file, os.R_OK):
                digest.update(os.fsencode(file) + hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()[:12]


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

    def entries_for(self, names: NameList, test_id: str) -> Sequence[str]:
        as_files = [entry for entry in names.patterns.matching(f"{test_id}.py") if entry.endswith(".py")]
        return [*super().entries_for(names, test_id), *as_files]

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

    def _run(self, test_id: str, entry: Entry, *, sets_up: bool) -> None:
        for index, (before, word) in enumerate(itertools.pairwise(entry.command), 1):
            if word.endswith("tools/test_runner.py") and os.path.basename(before).startswith("python"):
                script = f"{self.context.agent.folder}/accelci_agent/presets/paddle_runner.py"
                entry = replace(entry, command=[*entry.command[:index], script, *entry.command[index:]])
                break
        super()._run(test_id, entry, sets_up=sets_up)


_KINDS: dict[str, type[Kind]] = {
    "pytest": Pytest,
    "ctest": CTest,
    "torchrun": Torchrun,
    "command": Command,
    "deepspeed": DeepSpeed,
    "paddle": Paddle,
    "checkpoint-engine": CheckpointEngine,
}


def kind_of(name: str, suite: Suite, vendor: str, changed: Sequence[str], inherited: Mapping[str, str] = {}) -> Kind:
    return _KINDS[suite.preset or suite.kind](
        name=name, suite=suite, vendor=vendor, changed=changed, inherited=inherited
    )
