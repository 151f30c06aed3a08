"""How a fresh machine gets what a Python project's tests import."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Keys = dict[str, Any]  # of a workflow, a runner or a suite

NO_DEPENDENCIES = (
    "No dependency is installed: name what a fresh machine lacks in the suite's `requirements` or `setup`."
)
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements/requirements.txt")
_FOR_TESTS = ("test", "tests", "testing", "dev")  # the first that exists; `dev` tends to hold much else
_PIP = "python3 -m pip install"
# Such a build writes into the source, and what a set-up writes there is dropped.
_WRITES_FILES = r"ext[_-]modules|scikit[_-]build|maturin|mesonpy|[Cc]ython|write_to|version[_-]file"


@dataclass(frozen=True)
class Dependencies:
    """The keys that install them, and what the user must still do."""

    keys: Keys = field(default_factory=dict)  # of a suite
    advice: list[str] = field(default_factory=list)


def mentions(file: Path, pattern: str) -> bool:
    try:
        return re.search(pattern, file.read_text(errors="replace")) is not None
    except OSError:
        return False


def requirement_files(top: Path) -> list[str]:
    return [file for file in _REQUIREMENTS if (top / file).is_file()]


def dependencies_of(top: Path, root: str, *, uses_pytest: bool, in_image: bool) -> Dependencies:
    """`root` is the suite's working folder: `.`, or a folder at the top."""
    found = Dependencies()
    if files := requirement_files(top):
        found.keys["requirements"] = files
    pyproject = _read(top / "pyproject.toml", found)
    extra = _for_tests(_at(pyproject, "project", "optional-dependencies"))
    group = _for_tests(pyproject.get("dependency-groups"))
    enter = [] if root == "." else ["cd .."]
    words: list[str] = []
    if _is_package(top, pyproject):
        builds = any(mentions(top / file, _WRITES_FILES) for file in ("pyproject.toml", "setup.py"))
        if builds or extra or (top / "src").is_dir() or _declares_dependencies(top, pyproject, files):
            words = ["--editable", f".[{extra}]" if extra else "."]
        if builds:
            found.keys["build"] = _script([*enter, f"{_PIP} --no-deps --editable ."])
        if not extra and any(mentions(top / file, "extras_require") for file in ("setup.py", "setup.cfg")):
            found.advice.append("Extras are read only from pyproject.toml: add those that the tests need to `setup`.")
    elif words := _listed(pyproject, extra):
        found.advice.append("pyproject.toml builds no package, so `setup` repeats its dependencies: keep both in step.")
    words += ["--group", group] if group else []
    if not (words or files):
        found.advice.append(NO_DEPENDENCIES)
    if uses_pytest and (words or in_image or not _host_has_pytest()):
        words.append("pytest")
    if words:
        newer = [f"{_PIP} 'pip>=25.1'"] if group else []  # the first with --group
        found.keys["setup"] = _script([*enter, *newer, f"{_PIP} {shlex.join(words)}"])
    if _at(pyproject, "tool", "poetry", "group") or _at(pyproject, "tool", "poetry", "dev-dependencies"):
        found.advice.append("pip cannot read Poetry's groups: add what the tests need from them to `setup`.")
    return found


def _host_has_pytest() -> bool:
    """accelci's own is of no use to the tests where it has an environment to itself, as under pipx."""
    try:
        return subprocess.run(["python3", "-c", "import pytest"], cwd="/", capture_output=True).returncode == 0
    except OSError:
        return False


def _read(file: Path, found: Dependencies) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        found.advice.append(f"pyproject.toml cannot be read, so nothing is installed from it: {error}")
        return {}


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _for_tests(table: Any) -> str | None:
    return next((name for name in _FOR_TESTS if _at(table, name)), None)


def _is_package(top: Path, pyproject: dict[str, Any]) -> bool:
    """Whether pip can build it. With no word on that, setuptools guesses, and refuses most flat layouts."""
    if False in (_at(pyproject, "tool", "uv", "package"), _at(pyproject, "tool", "poetry", "package-mode")):
        return False
    named = "project" in pyproject or _at(pyproject, "tool", "poetry") or mentions(top / "setup.cfg", r"\[metadata]")
    described = "build-system" in pyproject or _at(pyproject, "tool", "setuptools") or (top / "src").is_dir()
    return (top / "setup.py").is_file() or bool(named and described)


def _declares_dependencies(top: Path, pyproject: dict[str, Any], files: list[str]) -> bool:
    """Other than by reading the requirement files, which are installed anyway."""
    if _at(pyproject, "project", "dependencies") or _at(pyproject, "tool", "poetry", "dependencies"):
        return True
    dynamic = re.search(r"\bdependencies", str(_at(pyproject, "project", "dynamic")))
    in_setup = any(mentions(top / file, "install_requires") for file in ("setup.py", "setup.cfg"))
    describing = ("pyproject.toml", "setup.py", "setup.cfg")
    reads_them = any(mentions(top / file, re.escape(name)) for file in describing for name in files)
    return bool(dynamic or in_setup) and not reads_them


def _listed(pyproject: dict[str, Any], extra: str | None) -> list[str]:
    """An extra may name others of the project itself, for which pip would fetch a namesake from the index."""
    project = pyproject.get("project")
    name = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", str(_at(project, "name")))))
    own = re.compile(rf"\s*{name}\s*(?:\[(.*?)].*)?", re.IGNORECASE)
    found, extras = _texts(_at(project, "dependencies")), [extra] if extra else []
    for each in extras:
        for requirement in _texts(_at(project, "optional-dependencies", each)):
            if itself := own.fullmatch(requirement):
                extras += [other for other in re.findall(r"[\w.-]+", itself[1] or "") if other not in extras]
            else:
                found.append(requirement)
    return found


def _texts(listed: Any) -> list[str]:
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []


def _script(lines: list[str]) -> str | list[str]:
    return lines[0] if len(lines) == 1 else lines
