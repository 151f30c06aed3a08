"""What a repository and a host suggest for a first workflow."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.app.init.dependencies import (
    NO_DEPENDENCIES,
    Dependencies,
    Keys,
    dependencies_of,
    mentions,
    requirement_files,
)
from accelci.errors import MachineError, ToolMissing
from accelci.git import git_or_none
from accelci.hosts.local import LocalHost
from accelci.vendors import VENDORS

_PADDLE_BACKENDS = {"npu": "ascend", "mlu": "mlu"}


@dataclass(frozen=True)
class SuggestedWorkflow:
    """A first accelci.yaml, and what the user must still do."""

    keys: Keys  # of a workflow
    recognised: bool = True  # whether any tests were found
    advice: Sequence[str] = ()


def cards_here() -> dict[str, str]:
    """In words, by vendor. A tool that is there but fails still shows what the host is for."""
    host, found = LocalHost(), {}
    for name in (name for name in VENDORS if name != "cpu"):
        try:
            if devices := VENDORS[name].discover(host):
                found[name] = f"{len(devices)} x {devices[0].model}"
        except ToolMissing:
            continue
        except MachineError as error:
            found[name] = f"cards that cannot be listed now ({error})"
    return found


def default_branch(top: Path) -> str:
    remote = git_or_none(top, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD") or ""
    for name in (remote.removeprefix("refs/remotes/origin/"), "main", "master", "develop"):
        if name and (remote or git_or_none(top, "rev-parse", "--verify", "--quiet", f"refs/heads/{name}")):
            return name
    return git_or_none(top, "symbolic-ref", "--short", "--quiet", "HEAD") or "main"


def has_submodules(top: Path) -> bool:
    return mentions(top / ".gitmodules", r"\[submodule")


def first_workflow(top: Path, vendors: Collection[str], image: str | None) -> SuggestedWorkflow:
    if backends := _paddle_backends(top, vendors):
        keys = {
            "runners": {vendor: _runner(vendor, image) for vendor in backends.values()},
            "suites": {f"ops_{backend}": _paddle_suite(top, backend) for backend in backends},
            "matrix": {"include": [{"suite": f"ops_{b}", "runner": vendor} for b, vendor in backends.items()]},
        }
        return SuggestedWorkflow(keys, advice=[NO_DEPENDENCIES])
    found = _suite(top)
    suite = found or {"kind": "pytest"}
    if suite.get("kind") == "ctest":  # its root does not exist yet, and its build is not pip's
        files = requirement_files(top)
        needs = Dependencies({"requirements": files}) if files else Dependencies(advice=[NO_DEPENDENCIES])
    else:
        uses_pytest = suite.get("kind") != "command"
        needs = dependencies_of(top, suite.get("root", "."), uses_pytest=uses_pytest, in_image=image is not None)
    suite |= {key: needs.keys[key] for key in ("requirements", "setup", "build") if key in needs.keys}
    runners = {vendor: _runner(vendor, image) for vendor in [*vendors, "cpu"]}  # the last needs no host of the user's
    if vendors and not image:
        runners["cpu"]["env"] = _without_cards(vendors)
    return SuggestedWorkflow({"runners": runners, **_cells(suite, runners)}, found is not None, needs.advice)


def _cells(suite: Keys, vendors: Collection[str]) -> Keys:
    if suite.get("preset") != "checkpoint-engine":
        return {"suites": {"tests": suite}}
    able = {"ascend", "nvidia"}.intersection(vendors)  # its update tests fail anywhere else
    without_gpu = copy.deepcopy(suite) | {"args": ["-m", "not gpu"]}  # YAML would write an alias for a shared list
    if not able:
        return {"suites": {"tests": without_gpu}}
    cells = [{"suite": "tests" if vendor in able else "tests_without_gpu", "runner": vendor} for vendor in vendors]
    return {"suites": {"tests": suite, "tests_without_gpu": without_gpu}, "matrix": {"include": cells}}


def _runner(vendor: str, image: str | None) -> Keys:
    backend = {"backend": "docker", "image": image} if image else {"backend": "local"}
    return {**backend, "vendor": vendor, "labels": ["ubuntu-latest"] if vendor == "cpu" else ["self-hosted", vendor]}


def _without_cards(vendors: Collection[str]) -> dict[str, str]:
    """What a lease of no card is told. A local process would otherwise see those that others have leased."""
    told = (VENDORS[vendor].environment((), sees_host=True) for vendor in vendors)
    return {name: value for each in told for name, value in each.items() if name.endswith("_VISIBLE_DEVICES")}


def _paddle_backends(top: Path, vendors: Collection[str]) -> dict[str, str]:
    """Those that this host can run, or else all."""
    present = {b: vendor for b, vendor in _PADDLE_BACKENDS.items() if (top / f"backends/{b}/CMakeLists.txt").is_file()}
    return {backend: vendor for backend, vendor in present.items() if vendor in vendors} or present


def _paddle_suite(top: Path, backend: str) -> Keys:
    folder = f"backends/{backend}"
    script = 'PYTHONPATH="$PWD/python:$PYTHONPATH" bash ../tools/compile.sh'
    build = script if (top / folder / "tools/compile.sh").is_file() else "cmake .. -DWITH_TESTING=ON && cmake --build ."
    suite: Keys = {"preset": "paddle", "root": f"{folder}/build", "build": build}
    suite["when"] = ["**", "!backends/**", f"{folder}/**"]
    # The lists are by generation: 910A and 910B are the first, 910B1 to 910B4 the second.
    models = {"npu": ["*910*A", "*910*B"], "npu_910b": ["*910B?*"], "mlu": ["*"]}
    lists = [(f"{folder}/tools/disable_ut_{name}", model) for name, globs in models.items() for model in globs]
    if disable := [{"file": file, "model": model} for file, model in lists if (top / file).is_file()]:
        suite["disable"] = disable
    return suite


def _suite(top: Path) -> Keys | None:
    tests = next((name for name in ("tests", "test") if _holds_tests(top / name, "**/")), None)
    if mentions(top / "tests/unit/common.py", "DistributedTest") or (
        (top / "deepspeed").is_dir() and (top / "tests/unit").is_dir()
    ):
        return {"preset": "deepspeed", "root": "tests", "paths": ["unit"]}
    if tests and (top / "checkpoint_engine").is_dir():
        return {"preset": "checkpoint-engine", "paths": [tests]}
    if mentions(top / "CMakeLists.txt", r"(?i)enable_testing\s*\(|include\s*\(\s*CTest") and not tests:
        return {"kind": "ctest", "root": "build", "build": "cmake .. && cmake --build ."}
    # Where the project tells pytest its own `testpaths`, a path here would override them.
    if any(mentions(top / file, "testpaths") for file in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")):
        return {"kind": "pytest"}
    if tests:
        return {"kind": "pytest", "paths": [tests]}
    if any(_holds_tests(top, depth) for depth in ("", "[!.]*/", "[!.]*/*/")):
        return {"kind": "pytest"}
    return {"kind": "command", "command": "make test"} if mentions(top / "Makefile", r"(?m)^test\s*:") else None


def _holds_tests(folder: Path, below: str) -> bool:
    return any(any(folder.glob(below + name)) for name in ("test_*.py", "*_test.py"))
