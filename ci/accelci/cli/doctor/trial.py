"""The checks made on a lease: a run of one cell, in which they take the place of the tests."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from accelci import events
from accelci.cli.doctor.findings import Finding
from accelci.config.settings import Runner, Suite
from accelci.dispatch.context import Options, RunContext, Visit
from accelci.dispatch.loop import Loop
from accelci.dispatch.recording import Recording
from accelci.dispatch.signals import Cancellation
from accelci.model import CellInfo, Run, RunInfo, Selection
from accelci.plan.cells import Cell, Plan
from accelci.results.folder import RunFolder
from accelci.suites.endings import Ending, last_line
from accelci.suites.site import Site

_RUN_SECONDS, _STEP_SECONDS, _BUSY_SECONDS = 1800, 180, 10  # the run may have to pull an image
_LEAST_SHM_MB = 1024
_PLUGINS = {"ascend": ("torch_npu", "npu"), "mlu": ("torch_mlu", "mlu"), "nvidia": ("torch", "cuda")}
_SHM = "import os; room = os.statvfs('/dev/shm'); print(room.f_blocks * room.f_frsize >> 20)"
_SMALL_TEST = """\
import glob, importlib.util, os, sys
plugin, device = sys.argv[1:]
if plugin and importlib.util.find_spec(plugin):
    import torch
    importlib.import_module(plugin)
    total = torch.ones(1024, device=device).sum().item()
    assert total == 1024, "1024 ones add up to %r" % total
    print("%s added up a tensor on the card" % plugin)
else:
    nodes = glob.glob("/dev/davinci[0-9]*") + glob.glob("/dev/cambricon_dev[0-9]*") if plugin else []
    closed = [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]
    assert not closed, "it may not open %s" % ", ".join(closed)
    print("Python %d.%d ran" % sys.version_info[:2] + (", but has no %s to compute with" % plugin) * bool(plugin))
"""
_ASK_INDEX = """\
import subprocess, sys, tempfile
with tempfile.TemporaryDirectory() as folder:
    flags = "--no-deps --no-cache-dir --no-input --disable-pip-version-check --retries 0 --timeout 10".split()
    sys.exit(subprocess.call([sys.executable, "-m", "pip", "download", *flags, "--dest", folder, "pip"]))
"""


def try_out(name: str, runner: Runner, installs: bool, cancellation: Cancellation) -> tuple[list[Finding], Run]:
    """`installs` says that a suite on it needs the package index."""
    findings: list[Finding] = []

    def job(site: Site) -> None:
        findings[:] = list(_on_lease(site, runner, installs))

    # A check-up neither waits long nor counts towards lifting a quarantine.
    runner = runner.model_copy(update={"busy_timeout": _BUSY_SECONDS, "lift_quarantine_after": None, "secrets": ()})
    with TemporaryDirectory(prefix="accelci-") as scratch:
        (source := Path(scratch, "source").resolve()).mkdir()
        (source / "small_test.py").write_text(_SMALL_TEST)  # so that the source's way to the host is tried too
        suite = Suite.model_construct(kind="command", command="true", root=source, source=source)
        cell = Cell(info=CellInfo(name=f"doctor/{name}", suite="doctor", runner=name), suite=suite, runner=runner)
        plan = Plan(name="doctor", file=source / "doctor", timeout=_RUN_SECONDS, selection=Selection(), cells=(cell,))
        info = RunInfo(id="doctor", workflow=plan.name, started=time.time(), cells=(cell.info,))
        recording = Recording(RunFolder.create(info.id, Path(scratch, "run")), lambda event: None)
        recording.emit(events.RunStarted(info=info))
        Loop(RunContext(info.id, plan, Options(visit=Visit(cell.name, job)), recording), cancellation).run()
        recording.close()
    run = recording.results.run()
    [result] = run.cells
    for versions in result.versions.values():
        findings += [Finding("ok", "versions", ", ".join(map(" ".join, versions.items())))] if versions else []
    if result.tests or not any(finding.check == "test" for finding in findings):
        cause = result.tests[-1].message if result.tests else "it never started"
        remedy = "Mend that, and run `accelci doctor` again."
        return [*findings, Finding("problem", "test", f"no test ran on a lease: {cause}", remedy)], run
    return [*findings, *map(_of_warning, run.warnings)], run


def _of_warning(warning: str) -> Finding:
    if "is sick: the probe" in warning:  # the checks on the host cannot see this one
        return Finding("problem", "cards", warning, "Run the `probe` on that card, or leave it out of `devices`.")
    return Finding("note", "test", warning)


def _python(site: Site, *args: str) -> Ending:
    site.spawn([site.python, *args])
    return site.wait(_STEP_SECONDS)


def _on_lease(site: Site, runner: Runner, installs: bool) -> Iterator[Finding]:
    if not (ending := _python(site, "-c", "pass")).clean:
        remedy = "Set the runner's `python` to an interpreter of version 3.8 or newer."
        yield Finding("problem", "test", ending.in_words("the tests' Python"), remedy)
        return
    yield _shared_memory(site, runner)
    yield _index(site, runner, installs)
    ending = _python(site, "small_test.py", *_PLUGINS.get(runner.vendor, ("", "")))
    where = f"on device {site.env.get('ACCELCI_DEVICES') or '?'}"
    if ending.clean:
        yield Finding("ok", "test", f"{where}: {last_line(ending.exit.output)}")
    else:
        remedy = "Check that the driver, the toolkit and the framework go together. `accelci shell` gets you there."
        yield Finding("problem", "test", f"{where}: {ending.in_words('it')}", remedy)


def _shared_memory(site: Site, runner: Runner) -> Finding:
    ending = _python(site, "-c", _SHM)
    remedy = "Enlarge /dev/shm." if runner.backend == "local" else "Set the runner's `shm_size`, such as 16g."
    if not (ending.clean and (size := last_line(ending.exit.output)).isdigit()):
        return Finding("problem", "shared memory", ending.in_words("measuring /dev/shm"), remedy)
    if int(size) < _LEAST_SHM_MB:
        text = f"{size} MB is too little for a collective library or a data loader"
        return Finding("note" if runner.vendor == "cpu" else "problem", "shared memory", text, remedy)
    return Finding("ok", "shared memory", f"{size} MB")


def _index(site: Site, runner: Runner, installs: bool) -> Finding:
    if runner.network == "none":
        text, remedy = "the runner has no network", "Put the packages in the image, or change `network`."
    elif (ending := _python(site, "-c", _ASK_INDEX)).clean:
        return Finding("ok", "package index", "pip can download where the tests run")
    else:
        text = ending.in_words("`pip download pip`")
        remedy = "Set `index`, `proxy` or `ca_bundle` in ~/.config/accelci/host.yaml, or install the packages first."
    if installs:
        return Finding("problem", "package index", text, remedy)
    return Finding("note", "package index", f"{text}. No suite has `requirements`", remedy)
