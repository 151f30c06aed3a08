"""Loaded by every Python process of a job, so that the agent can ask for its stack and its rank when it hangs.

It also makes a process import from its workspace or revision, and starts the record of what it uses.
"""

import os
import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any, Callable  # noqa: F401


def _enable_stack_dumps():
    # type: () -> None
    import faulthandler
    import posix  # which a test's mocks of `open` and `os` do not reach

    folder = os.environ["ACCELCI_AGENT"]
    stacks = os.open(os.path.join(folder, "stacks"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    faulthandler.register(59, stacks)  # stacks.DUMP_SIGNAL

    # Launchers such as DeepSpeed's set RANK after the process has started, where /proc does not show it.
    set_variable = type(os.environ).__setitem__

    def note_rank(environ, name, value):
        # type: (os._Environ[str], str, str) -> None
        set_variable(environ, name, value)
        if name == "RANK" and posix.access(folder, os.W_OK):
            note = posix.open(folder + "/rank-" + str(posix.getpid()), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            posix.write(note, os.fsencode(value))
            posix.close(note)

    type(os.environ).__setitem__ = note_rank  # type: ignore[method-assign]


def _import_from_workspace():
    # type: () -> None
    """An editable install leads to the checkout, which lacks what the cell has built."""
    checkout, copy = os.environ["ACCELCI_CHECKOUT"], os.environ["ACCELCI_SOURCE"]

    def moved(path):
        # type: (str) -> str
        real = os.path.realpath(path)
        inside = (real + "/").startswith(checkout + "/") and "site-packages" not in real
        there = copy + real[len(checkout) :]
        return there if inside and (os.path.exists(there) or os.path.exists(there + ".py")) else path

    if copy != checkout and copy.endswith(checkout):
        _move_imports(moved)


def _move_imports(moved):
    # type: (Callable[[str], str]) -> None
    sys.path[:] = map(moved, sys.path)
    for name, finder in list(sys.modules.items()):
        if name.startswith("__editable__") and hasattr(finder, "MAPPING"):  # setuptools' own
            finder.MAPPING.update({package: moved(path) for package, path in finder.MAPPING.items()})


class _RevisionFinder:
    """Keeps the user's own tree out of a test of another revision. What cannot be led to that revision is refused."""

    def __init__(self):
        # type: () -> None
        self._users, self._tree = os.environ["ACCELCI_USERS_TREE"] + "/", os.environ["ACCELCI_REVISION_TREE"] + "/"
        ours = (self._tree, os.environ.get("ACCELCI_SOURCE", self._tree), os.environ.get("ACCELCI_AGENT", self._tree))
        folders = (os.path.realpath(each) + "/" for each in (*ours, sys.prefix, sys.base_prefix))
        self._no_source = tuple(each for each in folders if not self._users.startswith(each))
        self._asked = set()  # type: set[str]
        self._copies = {}  # type: dict[str, set[str]]

    def moved(self, path):
        # type: (str) -> str
        real = os.path.realpath(path) + "/"
        is_source = real.startswith(self._users) and not real.startswith(self._no_source) and "-packages/" not in real
        return (self._tree + real[len(self._users) :]).rstrip("/") if is_source else path

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name in self._asked:  # by another finder that asks all the others
            return None
        self._asked.add(name)
        try:
            later = [each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec")]
            spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        finally:
            self._asked.discard(name)
        if spec and spec.origin and spec.origin.startswith(self._users) and self.moved(spec.origin) != spec.origin:
            # No ImportError, which a test may take for a missing option.
            raise RuntimeError(spec.origin + " is in your own tree, and not of the revision under test")
        if spec and spec.origin and self._is_users_copy(spec.origin):
            raise RuntimeError(
                spec.origin + " was installed from your own tree, and is not of the revision under test. "
                "Install it with --editable, or in the suite's `build`"
            )
        return spec

    def _is_users_copy(self, path):
        # type: (str) -> bool
        start, packages, file = path.rpartition("-packages/")
        folder = start + packages
        if folder and folder not in self._copies:
            self._copies[folder] = set()  # the search imports modules too
            self._copies[folder] = self._installed_from_users_tree(folder)
        return file in self._copies.get(folder, ())

    def _installed_from_users_tree(self, folder):
        # type: (str) -> set[str]
        """The files of each package that was built there. A wheel that the revision has too is only a dependency."""
        import json
        from pathlib import Path
        from urllib.parse import unquote, urlsplit

        files = set()  # type: set[str]
        for note in Path(folder).glob("*.dist-info/direct_url.json"):
            try:
                origin, record = json.loads(note.read_bytes()), note.with_name("RECORD").read_text("utf-8")
                source = unquote(urlsplit(origin["url"]).path)
            except (OSError, ValueError, KeyError):
                continue
            there, is_editable = self.moved(source), origin.get("dir_info", {}).get("editable")
            if origin["url"].startswith("file:") and there != source and not (is_editable or os.path.isfile(there)):
                files.update(line.rsplit(",", 2)[0] for line in record.splitlines())
        return files


def _load_hidden_sitecustomize():
    # type: () -> None
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    others = [entry for entry in sys.path if not entry.endswith(os.path.join("accelci_agent", "site"))]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info[0] > 2:  # noqa: UP036 - a test may start any interpreter
    try:  # noqa: SIM105
        _enable_stack_dumps()
    except (KeyError, OSError):
        pass
    if "ACCELCI_USERS_TREE" in os.environ and "ACCELCI_REVISION_TREE" in os.environ:
        _finder = _RevisionFinder()
        _move_imports(_finder.moved)
        sys.meta_path.insert(0, _finder)
    if "ACCELCI_CHECKOUT" in os.environ and "ACCELCI_SOURCE" in os.environ:
        _import_from_workspace()
    if os.environ.get("ACCELCI_USAGE") and sys.version_info >= (3, 8):
        __import__("accelci_usage").start(os.environ)
    _load_hidden_sitecustomize()
