"""What a repository and a host suggest for a first workflow: its runners, its suites, and their dependencies."""

import copy
import re
import shlex
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelci.errors import MachineError, ToolMissing
from accelci.git import git_or_none
from accelci.github.context import at
from accelci.hosts.base import LocalHost
from accelci.vendors import VENDORS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Keys = dict[str, Any]  # of a workflow, a runner or a suite

_NO_DEPENDENCIES = (
    "No dependency is installed: name what a fresh machine lacks in the suite's `requirements` or `setup`."
)
_PADDLE_BACKENDS = {"npu": "ascend", "mlu": "mlu"}
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements/requirements.txt")
_FOR_TESTS = ("test", "tests", "testing", "dev")  # the first that exists; `dev` tends to hold much else
_PIP = "python3 -m pip install"
# Such a build writes into the source, and what a set-up writes there is dropped.
_WRITES_FILES = r"ext[_-]modules|scikit[_-]build|maturin|mesonpy|[Cc]ython|write_to|version[_-]file"
_READS_GIT = r"setuptools[_-]scm|hatch[_-]vcs|versioneer"  # for the version, and git then reads every file


@dataclass(frozen=True)
class Suggestion:
    """The keys of a first accelci.yaml or of its suite, and what the user must still do."""

    keys: Keys = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    recognised: bool = True  # whether any tests were found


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


def first_workflow(top: Path, vendors: Collection[str], image: str | None) -> Suggestion:
    if backends := _paddle_backends(top, vendors):
        keys = {
            "runners": {vendor: _runner(vendor, image) for vendor in backends.values()},
            "suites": {f"ops_{backend}": _paddle_suite(top, backend) for backend in backends},
            "matrix": {"include": [{"suite": f"ops_{b}", "runner": vendor} for b, vendor in backends.items()]},
        }
        return Suggestion(keys, advice=[_NO_DEPENDENCIES])
    found = _suite(top)
    suite = found or {"kind": "pytest"}
    if suite.get("kind") == "ctest":  # its root does not exist yet, and its build is not pip's
        files = _requirement_files(top)
        needs = Suggestion({"requirements": files}) if files else Suggestion(advice=[_NO_DEPENDENCIES])
    else:
        uses_pytest = suite.get("kind") != "command"
        needs = _dependencies_of(top, suite.get("root", "."), uses_pytest=uses_pytest, in_image=image is not None)
    suite |= {key: needs.keys[key] for key in ("requirements", "setup", "build") if key in needs.keys}
    # GitHub's machines may be unable to pull or run the image. So with no card here, this host's CPUs get it.
    runners = {vendor: _runner(vendor, image) for vendor in vendors or (["cpu"] if image else [])}
    runners.setdefault("cpu", {"backend": "local", "vendor": "cpu", "labels": ["ubuntu-latest"]})
    return Suggestion({"runners": runners, **_cells(suite, runners)}, needs.advice, found is not None)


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
    return {**backend, "vendor": vendor, "labels": ["self-hosted", vendor]}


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


def mentions(file: Path, pattern: str) -> bool:
    try:
        return re.search(pattern, file.read_text(errors="replace")) is not None
    except OSError:
        return False


def _requirement_files(top: Path) -> list[str]:
    return [file for file in _REQUIREMENTS if (top / file).is_file()]


def _dependencies_of(top: Path, root: str, *, uses_pytest: bool, in_image: bool) -> Suggestion:
    """How a fresh machine gets what the tests import. `root` is the suite's folder: `.`, or a folder at the top."""
    found = Suggestion()
    if files := _requirement_files(top):
        found.keys["requirements"] = files
    pyproject = _read(top / "pyproject.toml", found)
    extra = _for_tests(at(pyproject, "project", "optional-dependencies"))
    group = _for_tests(pyproject.get("dependency-groups"))
    enter = [] if root == "." else ["cd .."]
    words: list[str] = []
    if _is_package(top, pyproject):
        builds = any(mentions(top / file, f"{_WRITES_FILES}|{_READS_GIT}") for file in ("pyproject.toml", "setup.py"))
        itself, computed = (
            ["--editable", f".[{extra}]" if extra else "."],
            _computes_dependencies(top, pyproject, files),
        )
        if builds:
            found.keys["build"] = _script([*enter, f"{_PIP} {shlex.join(itself)}"])
            # A set-up that builds it is repeated after every edit. The build adds whatever this list comes to lack.
            words = itself if computed else _listed(pyproject, extra)
        elif computed or extra or (top / "src").is_dir() or at(pyproject, "project", "dependencies"):
            words = itself
        if not extra and any(mentions(top / file, "extras_require") for file in ("setup.py", "setup.cfg")):
            found.advice.append("Extras are read only from pyproject.toml: add those that the tests need to `setup`.")
    elif words := _listed(pyproject, extra):
        found.advice.append("pyproject.toml builds no package, so `setup` repeats its dependencies: keep both in step.")
    words += ["--group", group] if group else []
    if not (words or files or "build" in found.keys):
        found.advice.append(_NO_DEPENDENCIES)
    if uses_pytest and (words or in_image or not _host_has_pytest()):
        words.append("pytest")
    if words:
        newer = [f"{_PIP} 'pip>=25.1'"] if group else []  # the first with --group
        found.keys["setup"] = _script([*enter, *newer, f"{_PIP} {shlex.join(words)}"])
    if at(pyproject, "tool", "poetry", "group") or at(pyproject, "tool", "poetry", "dev-dependencies"):
        found.advice.append("pip cannot read Poetry's groups: add what the tests need from them to `setup`.")
    return found


def _host_has_pytest() -> bool:
    """accelci's own is of no use to the tests where it has an environment to itself, as under pipx."""
    try:
        return subprocess.run(["python3", "-c", "import pytest"], cwd="/", capture_output=True).returncode == 0
    except OSError:
        return False


def _read(file: Path, found: Suggestion) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        found.advice.append(f"pyproject.toml cannot be read, so nothing is installed from it: {error}")
        return {}


def _for_tests(table: Any) -> str | None:
    return next((name for name in _FOR_TESTS if at(table, name)), None)


def _is_package(top: Path, pyproject: dict[str, Any]) -> bool:
    """Whether pip can build it. With no word on that, setuptools guesses, and refuses most flat layouts."""
    if False in (at(pyproject, "tool", "uv", "package"), at(pyproject, "tool", "poetry", "package-mode")):
        return False
    named = "project" in pyproject or at(pyproject, "tool", "poetry") or mentions(top / "setup.cfg", r"\[metadata]")
    described = "build-system" in pyproject or at(pyproject, "tool", "setuptools") or (top / "src").is_dir()
    return (top / "setup.py").is_file() or bool(named and described)


def _computes_dependencies(top: Path, pyproject: dict[str, Any], files: list[str]) -> bool:
    """Whether only a build can tell them. The requirement files are installed anyway."""
    if at(pyproject, "tool", "poetry", "dependencies"):
        return True
    dynamic = re.search(r"\bdependencies", str(at(pyproject, "project", "dynamic")))
    in_setup = any(mentions(top / file, "install_requires") for file in ("setup.py", "setup.cfg"))
    describing = ("pyproject.toml", "setup.py", "setup.cfg")
    reads_them = any(mentions(top / file, re.escape(name)) for file in describing for name in files)
    return bool(dynamic or in_setup) and not reads_them


def _listed(pyproject: dict[str, Any], extra: str | None) -> list[str]:
    """An extra may name others of the project itself, for which pip would fetch a namesake from the index."""
    project = pyproject.get("project")
    name = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", str(at(project, "name")))))
    own = re.compile(rf"\s*{name}\s*(?:\[(.*?)].*)?", re.IGNORECASE)
    found, extras = _texts(at(project, "dependencies")), [extra] if extra else []
    for each in extras:
        for requirement in _texts(at(project, "optional-dependencies", each)):
            if itself := own.fullmatch(requirement):
                extras += [other for other in re.findall(r"[\w.-]+", itself[1] or "") if other not in extras]
            else:
                found.append(requirement)
    return found


def _texts(listed: Any) -> list[str]:
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []


def _script(lines: list[str]) -> str | list[str]:
    return lines[0] if len(lines) == 1 else lines
