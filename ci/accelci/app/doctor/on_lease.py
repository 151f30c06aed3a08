"""The checks made on one leased card, where they take the place of a cell's tests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from accelci.app.doctor import programs
from accelci.app.doctor.findings import Finding, State
from accelci.app.doctor.scratch_run import EmptyCell, cause_of, never_started, scratch_run
from accelci.causes import Why
from accelci.config.settings import Runner
from accelci.suites.context import LeaseContext
from accelci.suites.endings import Ending, last_line
from accelci.vendors import VENDORS

_STEP_SECONDS = 180
_LEAST_SHM_MB = 1024
_PLUGINS = {"ascend": ("torch_npu", "npu"), "mlu": ("torch_mlu", "mlu"), "nvidia": ("torch", "cuda")}
_NODES = {"ascend": "/dev/*davinci[0-9]*", "mlu": "/dev/cambricon_dev[0-9]*"}
_TOGETHER = "Check that the driver, the toolkit and the framework go together. `accelci shell` gets you there."
_REMEDIES = {
    programs.NO_FRAMEWORK: "Install it beside the tests, unless a suite's `requirements` do or it uses no PyTorch.",
    programs.NO_NODE: "Check the container runtime and, on a cluster, the vendor's device plugin.",
    programs.CLOSED_NODE: "Let its group read and write it, or set the runner's `user` to its owner.",
}


@dataclass
class LeaseChecks:
    """What the checks on one lease found."""

    findings: list[Finding] = field(default_factory=list)
    uid: int | None = None  # the tests', once their Python has run
    probe_failed: bool = False


def check_on_lease(runner: Runner, memory: int | None, installs: bool) -> LeaseChecks:
    """With `memory` it takes a slice, as such a suite would. `installs` says that a suite needs the package index."""
    checks = LeaseChecks()

    def job(context: LeaseContext) -> None:
        checks.findings = list(_on_lease(context, runner, installs, checks))

    run = scratch_run([EmptyCell(runner, {"memory": memory})], job=job, files=programs.FILES)
    [result] = run.cells
    checks.probe_failed = cause_of(result, Why.CARD_FAILED_PROBE) is not None
    started = bool(checks.findings) and not result.tests
    for versions in filter(None, result.versions.values()):
        text = ", ".join(map(" ".join, versions.items()))
        if mismatch := VENDORS[runner.vendor].mismatch(versions):
            checks.findings.append(Finding("note", "versions", f"{text}: {mismatch}", "Install a set that matches."))
        else:
            checks.findings.append(Finding("ok", "versions", text))
    if not started:
        checks.findings.append(never_started(result))
    return checks


def _python(context: LeaseContext, *args: str) -> Ending:
    context.spawn([context.python, *args])
    return context.wait(_STEP_SECONDS)


def _words(ending: Ending) -> str:
    """Our programs say what they found in their last line."""
    return ending.in_words("it") if ending.crashed else last_line(ending.exit.output)


def _on_lease(context: LeaseContext, runner: Runner, installs: bool, checks: LeaseChecks) -> Iterator[Finding]:
    ending = _python(context, "describe.py")
    if not (ending.clean and (described := re.fullmatch(r"(\d+) (\d+)", last_line(ending.exit.output)))):
        remedy = "Set the runner's `python` to an interpreter of version 3.8 or newer."
        yield Finding("problem", "test", ending.in_words("the tests' Python"), remedy)
        return
    checks.uid = int(described[1])
    yield _shared_memory(int(described[2]), runner)
    yield _index(context, runner, installs)
    yield _small_test(context, runner)


def _small_test(context: LeaseContext, runner: Runner) -> Finding:
    # A local test sees nodes that are not the runner's. Its own have been checked on the host.
    nodes = "" if runner.backend == "local" or runner.privileged else _NODES.get(runner.vendor, "")
    ending = _python(context, "small_test.py", *_PLUGINS.get(runner.vendor, ("", "")), nodes)
    cards = context.env.get("ACCELCI_DEVICES")
    text = f"on device {cards}: {_words(ending)}" if cards else _words(ending)
    if ending.clean:
        return Finding("ok", "test", text)
    state: State = "note" if ending.exit.status == programs.NO_FRAMEWORK else "problem"
    return Finding(state, "test", text, _REMEDIES.get(ending.exit.status or 0, _TOGETHER))


def _shared_memory(size_mb: int, runner: Runner) -> Finding:
    if size_mb >= _LEAST_SHM_MB:
        return Finding("ok", "shared memory", f"{size_mb} MB")
    text = f"{size_mb} MB is too little for a collective library or a data loader"
    remedy = "Enlarge /dev/shm." if runner.backend == "local" else "Set the runner's `shm_size`, such as 16g."
    return Finding("note" if runner.vendor == "cpu" else "problem", "shared memory", text, remedy)


def _index(context: LeaseContext, runner: Runner, installs: bool) -> Finding:
    if runner.network == "none":
        text, remedy = "the runner has no network", "Put the packages in the image, or change `network`."
    elif (ending := _python(context, "ask_index.py")).clean:
        return Finding("ok", "package index", "pip can download where the tests run")
    elif ending.exit.status == programs.NO_PIP:  # a run tries `ensurepip` first
        return Finding("note", "package index", f"not checked: {_words(ending)}", "Install pip there.")
    elif ending.exit.status == programs.NOT_ON_INDEX:
        remedy = "Check the address, unless this index holds only some packages."
        return Finding("note", "package index", f"it answers, but {_words(ending)}", remedy)
    else:
        text = _words(ending)
        remedy = (
            "Set `index`, `proxy` or `ca_bundle` in ~/.config/accelci/host.yaml. "
            "Or install the packages first, and take them out of the suite's `requirements` and `setup`."
        )
    if installs:
        return Finding("problem", "package index", text, remedy)
    return Finding("note", "package index", f"{text}. No suite installs with pip", remedy)
