"""Loaded by every Python process of a job, so that the agent can ask for its stack and its rank when it hangs.

It also makes a process in a workspace import from there, and starts the record of what it uses.
"""

import os
import sys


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
        sys.path[:] = map(moved, sys.path)
        for name, finder in list(sys.modules.items()):
            if name.startswith("__editable__") and hasattr(finder, "MAPPING"):  # setuptools' own
                finder.MAPPING.update({package: moved(path) for package, path in finder.MAPPING.items()})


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
    if "ACCELCI_CHECKOUT" in os.environ and "ACCELCI_SOURCE" in os.environ:
        _import_from_workspace()
    if os.environ.get("ACCELCI_USAGE") and sys.version_info >= (3, 8):
        __import__("accelci_usage").start(os.environ)
    _load_hidden_sitecustomize()
