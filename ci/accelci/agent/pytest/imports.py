"""Which copy of a package the tests import: that on `PYTHONPATH`, else the build's, the checkout's or the image's.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import filecmp
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from pathlib import Path
from typing import Any

_SET_UP_NOTE = "accelci-set-up.json"  # see `note_set_up` in backends/environments/inside.py
_TEST_FILES = ("conftest.py", "test_*.py", "*_test.py")

_ahead: list[str] = []  # the entries of `sys.path` that win over the working folder
_behind: list[str] = []


def order_path(built: bool, image_path: list[str]) -> None:
    """`python -m` has put the working folder first. It goes behind the code under test, and stays ahead of the image.

    With `built`, this interpreter's own packages are the build's. `image_path` is the image's own `PYTHONPATH`.
    """
    root = os.getcwd()
    if sys.path[0] != root:  # as under PYTHONSAFEPATH
        return
    of_image = [entry for entry in sys.path[1:] if entry in map(os.path.abspath, filter(None, image_path))]
    path = [entry for entry in sys.path[1:] if entry not in of_image]
    given = set(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    end = next((at for at, entry in enumerate(path) if entry not in given), len(path))
    _ahead[:] = path[:end]
    sites = [at for at in range(end, len(path)) if path[at].endswith("-packages")]
    if built and sites and not _has_older_copy(path[sites[0]], root):
        end = sites[1] if sites[1:] else len(path)  # an editable install adds its folders in between
        _ahead.extend(path[sites[0] : end])
    _behind[:] = [*of_image, *path[end:]]
    sys.path[:] = [*path[:end], root, *_behind]


def _has_older_copy(site: str, root: str) -> bool:
    """In a pod, the build installs beside the `requirements`, which may have brought a release of the project."""
    note = Path(sys.prefix, _SET_UP_NOTE)
    for name, modified in json.loads(note.read_bytes()).items() if note.exists() else ():
        file = Path(site, name)
        if Path(root, name).exists() and file.exists() and int(file.stat().st_mtime) == modified:
            return True
    return False


def pytest_load_initial_conftests(early_config: Any) -> None:
    options = early_config.known_args_namespace
    named = options.file_or_dir or [early_config.rootpath / path for path in early_config.getini("testpaths")]
    paths = [Path(os.path.abspath(str(path).partition("::")[0])) for path in named or ["."]]
    doctests = getattr(options, "doctestmodules", False) or early_config.pluginmanager.has_plugin("doctestplus")
    finder = _BuiltPackageFinder(paths, ("*.py",) if doctests else _TEST_FILES)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)


class _BuiltPackageFinder:
    """Keeps that order where pytest puts the checkout first, as it does for a `conftest.py` or a package of tests."""

    def __init__(self, test_paths: list[Path], test_files: tuple[str, ...]) -> None:
        self._test_paths, self._test_files = test_paths, test_files
        self._tops = {os.getcwd(), os.environ.get("ACCELCI_SOURCE", ".")}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        own = {Path(top, name) for top in self._tops if os.path.isfile(os.path.join(top, name, "__init__.py"))}
        if not own:
            return self._in_src(name)
        built = PathFinder.find_spec(name, _ahead)
        usual, other = _folder_of(PathFinder.find_spec(name)), _folder_of(built)
        if usual and other and usual in own and not self._holds_tests(usual) and _adds_to(other, usual):
            return built
        return None

    def _in_src(self, name: str) -> ModuleSpec | None:
        """A copy that was installed from this very code stays, since it may have generated or compiled modules."""
        for own in (Path(top, "src", name) for top in sorted(self._tops, reverse=True)):
            usual = _folder_of(PathFinder.find_spec(name)) if os.path.isfile(own / "__init__.py") else None
            if usual and str(usual.parent) in _behind and _differs(usual, own):
                return PathFinder.find_spec(name, [str(own.parent)])
        return None

    def _holds_tests(self, package: Path) -> bool:
        """pytest refuses a test module that is imported from another copy."""
        if any(package in (path, *path.parents) for path in self._test_paths):
            return True
        searched = any(path in package.parents for path in self._test_paths)
        return searched and any(any(package.rglob(pattern)) for pattern in self._test_files)


def _folder_of(spec: ModuleSpec | None) -> Path | None:
    return Path(spec.origin).parent if spec and spec.origin and spec.submodule_search_locations else None


def _adds_to(copy: Path, package: Path) -> bool:
    """Whether it has any other module. If not, the checkout's is as good, and `--cov=FOLDER` measures only that."""
    modules = (file for file in copy.rglob("*") if file.name.endswith(tuple(all_suffixes())) and file.suffix != ".pyc")
    pairs = ((file, package / file.relative_to(copy)) for file in modules)
    return not all(own.is_file() and filecmp.cmp(file, own, shallow=False) for file, own in pairs)


def _differs(copy: Path, package: Path) -> bool:
    """In a module that both have."""
    pairs = ((file, copy / file.relative_to(package)) for file in package.rglob("*.py"))
    return any(other.is_file() and not filecmp.cmp(file, other, shallow=False) for file, other in pairs)
