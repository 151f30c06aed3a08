"""The checks that need a lease: a small test, the requirements of runners and suites, and the runner's `probe`."""

import re
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from accelci.app.devices import devices_on
from accelci.app.doctor import Finding, State, mirrors
from accelci.app.doctor.scratch import FRAMEWORKS, cause_of, failure_of, node_pattern, scratch_run
from accelci.causes import Why
from accelci.config.settings import Requires, Runner
from accelci.hosts.base import Host
from accelci.model import CellResult
from accelci.plan.cells import Cell
from accelci.suites.base import LeaseContext
from accelci.suites.endings import Ending, last_line
from accelci.vendors import VENDORS
from accelci.vendors.requirements import requirements_of

# What doctor runs on a lease, with the tests' Python, which may be 3.8. The programs go there as the run's source.
NO_FRAMEWORK, NO_NODE, CLOSED_NODE, NO_PIP, NOT_ON_INDEX = range(70, 75)  # exit statuses

# A framework prints as it exits, so what counts is printed after that.
_SMALL_TEST = f"""\
import glob, importlib.util, os, subprocess, sys

def end(status, words):
    print(words)
    sys.exit(status)

plugin, device, pattern = sys.argv[1:]
python = "Python %d.%d ran" % sys.version_info[:2]
nodes = glob.glob(pattern)
closed = [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]
if closed:
    end({CLOSED_NODE}, "the tests' user may not open " + ", ".join(closed))
if not plugin:
    end(0, python)
if not importlib.util.find_spec(plugin):
    if pattern and not nodes:
        end({NO_NODE}, "there is no " + pattern + " where the tests run")
    end({NO_FRAMEWORK}, python + ", but has no " + plugin + " to compute with")
summed = subprocess.run([sys.executable, "add_up.py", plugin, device], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
lines = summed.stdout.decode(errors="replace").splitlines()
said = [line.partition("accelci: ")[2] for line in lines if "accelci: " in line]
if summed.returncode == 0 and not said:
    end(0, plugin + " added up a tensor on the card")
end(1, said[-1] if said else plugin + " ended with status %d: " % summed.returncode + "".join(lines[-1:]))
"""
_ADD_UP = """\
import importlib, sys
try:
    import torch
    importlib.import_module(sys.argv[1])
    total = torch.ones(1024, device=sys.argv[2]).sum().item()
    if total != 1024:
        raise ArithmeticError("1024 ones add up to %r" % total)
except Exception as error:
    while error.__cause__:  # torch wraps the error of a backend that does not load
        error = error.__cause__
    sys.exit("accelci: %s: %s" % (type(error).__name__, " ".join(str(error).split())[:250]))
"""
# Only at its most verbose does pip say why it could not read an index.
_ASK_INDEX = f"""\
import importlib.util, re, subprocess, sys, tempfile
if not importlib.util.find_spec("pip"):
    print("the tests' Python has no pip")
    sys.exit({NO_PIP})
with tempfile.TemporaryDirectory() as folder:
    flags = "-vv --no-deps --no-cache-dir --no-input --disable-pip-version-check --retries 0 --timeout 10".split()
    argv = [sys.executable, "-m", "pip", "download", *flags, "--dest", folder, "pip"]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
said = done.stdout.decode(errors="replace")
refusals = re.findall(r"Could not fetch URL (\\S+): (.*) - skipping", said)
if done.returncode and refusals:
    address, why = max(refusals, key=lambda refusal: not refusal[1].startswith("404"))
    print("pip cannot read %s: %s" % (address, re.sub(r".*(Caused by |>: )", "", why).rstrip("')")[:200]))
    sys.exit({NOT_ON_INDEX} if why.startswith("404") else 1)
print("".join(re.findall(r"^ERROR: (.*)", said, re.MULTILINE)[-1:] or said.splitlines()[-1:]))
sys.exit(done.returncode)
"""
# A set-up falls back on ensurepip: in an image for the interpreter itself, which Debian forbids, and else in a venv.
_FIND_PIP = """\
import importlib.util, os, shutil, subprocess, sys, tempfile
backend, *commands = sys.argv[1:]
if importlib.util.find_spec("pip"):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")
    missing = [name for name in commands if name != "-m" and not shutil.which(name, path=path)]
    sys.exit("there is no command `%s`, only `python -m pip`" % missing[0] if missing else 0)
with tempfile.TemporaryDirectory() as folder:
    making = ["ensurepip", "--root"] if backend == "docker" else ["venv"]
    if subprocess.call([sys.executable, "-m", *making, folder]):
        sys.exit("the tests' Python has no pip, and ensurepip cannot add one")
"""
_DESCRIBE = """\
import os, threading
room = os.statvfs("/dev/shm") if os.path.isdir("/dev/shm") else None
try:
    threading.Thread().start()
    threads = 1
except RuntimeError:
    threads = 0
print(os.getuid(), room.f_blocks * room.f_frsize >> 20 if room else 0, threads)
"""

_FILES = {
    "small_test.py": _SMALL_TEST,
    "add_up.py": _ADD_UP,
    "ask_index.py": _ASK_INDEX,
    "find_pip.py": _FIND_PIP,
    "describe.py": _DESCRIBE,
    **mirrors.FILES,
}
_STEP_SECONDS = 180
_LEAST_SHM_MB = 1024
_TOGETHER = "Check that the driver, the toolkit and the framework go together. `accelci shell` gets you there."
_REMEDIES = {
    NO_FRAMEWORK: "Install it beside the tests, unless a suite's `requirements` do or it uses no PyTorch.",
    NO_NODE: "Check the container runtime and, on a cluster, the vendor's device plugin.",
    CLOSED_NODE: "Let its group read and write it, or set the runner's `user` to its owner.",
}
_PROBE_SECONDS = 180  # a probe has 120


@dataclass
class LeaseChecks:
    """What the checks on one lease found."""

    findings: list[Finding] = field(default_factory=list)
    uid: int | None = None  # the tests', once their Python has run
    probe_failed: bool = False


def check_on_lease(
    runner: Runner, memory: int | None, installs: bool, pip: Collection[str], managers: Collection[str]
) -> LeaseChecks:
    """With `memory` it takes a slice, as such a suite would.

    `installs` says that a suite needs the package index, and `pip` how suites call pip. `managers` are such as apt.
    """
    checks = LeaseChecks()

    def job(context: LeaseContext) -> None:
        checks.findings = list(_on_lease(context, runner, installs, pip, checks))
        if managers and checks.uid is not None:
            checks.findings.append(_mirrors(context, managers))

    run = scratch_run([(runner, {"memory": memory})], job=job, files=_FILES)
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
        checks.findings.append(_never_started(result))
    return checks


def _python(context: LeaseContext, *args: str) -> Ending:
    context.spawn([context.python, *args])
    return context.wait(_STEP_SECONDS)


def _words(ending: Ending) -> str:
    """Our programs say what they found in their last line."""
    return ending.in_words("it") if ending.crashed else last_line(ending.exit.output)


def _on_lease(
    context: LeaseContext, runner: Runner, installs: bool, pip: Collection[str], checks: LeaseChecks
) -> Iterator[Finding]:
    ending = _python(context, "describe.py")
    if not (ending.clean and (described := re.fullmatch(r"(\d+) (\d+) ([01])", last_line(ending.exit.output)))):
        remedy = "Set the runner's `python` to an interpreter of version 3.8 or newer."
        yield Finding("problem", "test", ending.in_words("the tests' Python"), remedy)
        return
    checks.uid = int(described[1])
    yield _shared_memory(int(described[2]), runner)
    if described[3] == "0":
        yield Finding("problem", "threads", "no thread can start where the tests run", _for_threads(runner))
    if pip and not (ending := _python(context, "find_pip.py", runner.backend, *sorted(pip))).clean:
        remedy = "Install pip there, as with the package python3-pip, and call it as `python3 -m pip`."
        yield Finding("problem", "pip", f"a suite installs with pip, but {_words(ending)}", remedy)
    yield _index(context, runner, installs)
    yield _small_test(context, runner)


def _for_threads(runner: Runner) -> str:
    if runner.backend == "local":
        return "Raise this user's limit on processes: see `ulimit -u`."
    return (
        "Before Docker 20.10.10, seccomp refuses the `clone3` of glibc 2.34 and later. Update the engine, or take "
        "an older image, such as Ubuntu 20.04. For trusted code only, `security_opt: [seccomp=unconfined]` also works."
    )


def _small_test(context: LeaseContext, runner: Runner) -> Finding:
    framework = FRAMEWORKS.get(runner.vendor) if runner.vendor != "cpu" else None
    ending = _python(context, "small_test.py", *(framework[:2] if framework else ("", "")), node_pattern(runner))
    cards = context.env.get("ACCELCI_DEVICES")
    text = f"on device {cards}: {_words(ending)}" if cards else _words(ending)
    if ending.clean:
        return Finding("ok", "test", text)
    state: State = "note" if ending.exit.status == NO_FRAMEWORK else "problem"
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
    elif ending.exit.status == NO_PIP:
        return Finding("note", "package index", f"not checked: {_words(ending)}", "Install pip there.")
    elif ending.exit.status == NOT_ON_INDEX:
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


def _mirrors(context: LeaseContext, managers: Collection[str]) -> Finding:
    ending = _python(context, "ask_mirrors.py", *sorted(managers))
    if ending.exit.status == mirrors.MIRROR_DOWN:
        remedy = "Check the mirror, the runner's `network`, and `proxy` in ~/.config/accelci/host.yaml."
        return Finding("problem", "mirrors", _words(ending), remedy)
    if not ending.clean:
        return Finding("note", "mirrors", f"not checked: {_words(ending)}", "Try the set-up in `accelci shell`.")
    return Finding("ok", "mirrors", _words(ending))


def check_requirements(
    runner: Runner, cells: Sequence[Cell], on_last_host: Sequence[Cell]
) -> Generator[Finding, None, tuple[list[Cell], set[int] | None]]:
    """Returns the cells that can run here and, if any has requirements, their cards."""
    needs = [_needs_of(cell) for cell in cells]
    if not any(map(_has_requirements, cells)):
        return list(cells), None
    distinct = [each for number, each in enumerate(needs) if each not in needs[:number]]
    run = scratch_run([(runner, {"devices": 0, **each}) for each in distinct])
    results = [run.cells[distinct.index(each)] for each in needs]
    if broken := [each for each in results if each.verdict != "passed" and not cause_of(each, Why.HOST_UNFIT)]:
        yield _never_started(broken[0])
        return [], None
    fitting = [cell for cell, result in zip(cells, results, strict=True) if result.verdict == "passed"]
    if met := [cell.name for cell in fitting if _has_requirements(cell)]:
        yield Finding("ok", "requires", f"met for {', '.join(met)}")
    for cell, result in zip(cells, results, strict=True):
        if unfit := cause_of(result, Why.HOST_UNFIT):
            why = unfit.facts["lack"]
            remedy = "Install what it needs, add a host that has it, or change the suite's or the runner's `requires`."
            if cell in on_last_host:
                yield Finding("problem", "requires", f"{cell.name} can run on none of its hosts. Here {why}", remedy)
            else:
                yield Finding("note", "requires", f"{cell.name} does not run on this host: {why}", remedy)
    yield from (
        Finding("note", "requires", str(unchecked), "See docs/kubernetes.md.")
        for warning in run.warning_causes.values()
        for unchecked in warning.find(Why.REQUIREMENT_UNCHECKED)
    )
    return fitting, {device for cards in run.cards for device in cards.devices}


def _has_requirements(cell: Cell) -> bool:
    return bool(cell.suite.memory) or any(each != Requires() for each in requirements_of(cell.runner, cell.suite))


def _needs_of(cell: Cell) -> dict[str, Any]:
    """A suite's variables can choose among the toolkits of an image."""
    suite = cell.suite
    toolkit = any(each.toolkit or each.cann or each.neuware for each in requirements_of(cell.runner, suite))
    return {"requires": suite.requires, "memory": suite.memory, "env": suite.env if toolkit else {}}


def probe_cards(host: Host, runner: Runner, memory: int | None) -> Iterator[Finding]:
    """Each free card on a lease of its own. At low priority, so that no other run is asked to give a card up."""
    inventory = devices_on(host, [runner])
    yield from (Finding("problem", "probe", str(error)) for error in inventory.errors)
    rows = inventory.devices
    missed = {row.id: f"it is {row.state}" for row in rows if row.state != "free"}
    free = [row.id for row in rows if row.state == "free"]
    parts = [(runner.model_copy(update={"devices": (card,)}), {"memory": memory}) for card in free]
    results = scratch_run(parts, seconds=_PROBE_SECONDS, low_priority=True).cells if parts else ()
    failed = {card: cell for card, cell in zip(free, results, strict=True) if cell.verdict != "passed"}
    if passed := [card for card in free if card not in failed]:
        yield Finding("ok", "probe", f"it passes on device{'s' * (len(passed) > 1)} {', '.join(map(str, passed))}")
    for card, cell in failed.items():
        if not (cause := cause_of(cell, Why.CARD_FAILED_PROBE)):
            missed[card] = failure_of(cell)
            continue
        where = f" --host {host.address}" * host.remote
        remedy = f"Keep runs off it: accelci quarantine {card} --vendor {runner.vendor}{where} --reason probe"
        if not passed:
            remedy = "It passes on no card, so check the `probe` itself. Here it has none of a suite's `requirements`."
        yield Finding("problem", "probe", f"device {card}: {cause.facts['output']}", remedy)
    for card, why in sorted(missed.items()):
        yield Finding("note", "probe", f"device {card} was not probed: {why}", "Run doctor again once it is free.")


def _never_started(cell: CellResult) -> Finding:
    return Finding("problem", "test", f"no test could start: {failure_of(cell)}", "Fix that, and run doctor again.")
