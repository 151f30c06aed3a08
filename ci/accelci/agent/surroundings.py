"""What every job starts from, whether it is a set-up, a build or a test: the umask, the home and the interpreter."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys

from .wire import PYTHON_VARIABLE, SHELLS_OWN, SPARE_HOME

_ACTIVATE = 'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done >&2; exec env -0'
_ACTIVATE_SECONDS = 60
_NAMES = ("python3", "python")


def prepare(scratch: str) -> dict[str, str]:
    """Returns the variables. In a container, the agent itself runs in the runner's interpreter."""
    environ = {**os.environ, "TMPDIR": scratch}
    contained = PYTHON_VARIABLE not in environ
    python = environ.pop(PYTHON_VARIABLE, sys.executable)
    if environ.get("HOME", "/") == "/" or not os.access(environ["HOME"], os.W_OK):
        environ["HOME"] = SPARE_HOME if contained and os.access(SPARE_HOME, os.W_OK) else os.path.join(scratch, "home")
        os.makedirs(environ["HOME"], exist_ok=True)
    # Frameworks ask for the user's name, which a bare uid does not have.
    environ.setdefault("USER", "root" if os.getuid() == 0 else f"uid{os.getuid()}")
    if python:
        _put_first(python, environ, os.path.join(scratch, ".agent", "bin"), contained)
    if contained:
        os.umask(0o022)  # openEuler's engine sets 027, which hides from the tests' user what root installs
        _add_pips_folders(python, environ)
    return environ


def _folders(environ: dict[str, str]) -> list[str]:
    return environ.get("PATH", os.defpath).split(os.pathsep)


def _is_on_path(folder: str, environ: dict[str, str]) -> bool:
    return os.path.realpath(folder) in map(os.path.realpath, _folders(environ))


def _in_venv(python: str) -> bool:
    return os.path.exists(os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg"))


def _is_script(python: str) -> bool:
    with contextlib.suppress(OSError), open(python, "rb") as file:
        return file.read(2) == b"#!"
    return False


def _identity(python: str | None) -> object:
    """Virtual environments share one program."""
    return python and (os.path.realpath(python), _in_venv(python) and os.path.realpath(os.path.dirname(python)))


def _put_first(python: str, environ: dict[str, str], wrappers: str, contained: bool) -> None:
    """Makes `python3`, `python` and `pip` mean this interpreter. The order of what is on the PATH already stays."""
    folder = os.path.dirname(python)
    was_on_path = _is_on_path(folder, environ)
    was_first = _identity(shutil.which("python3", path=environ.get("PATH"))) == _identity(python)
    is_script = _is_script(python)
    if not was_on_path and not (is_script and os.path.basename(python) in _NAMES):
        environ["PATH"] = os.pathsep.join([folder, *_folders(environ)])
    prefix = os.path.dirname(folder)
    named = os.path.basename(os.path.dirname(prefix)) == "envs"  # conda itself would install into its base
    if (named or not was_on_path) and os.path.isdir(f"{prefix}/conda-meta") and environ.get("CONDA_PREFIX") != prefix:
        _activate_conda(prefix, environ)
    if was_first and not contained:
        return
    path = environ.get("PATH")
    own = shlex.quote(wrappers + os.pathsep)
    # A script may itself run `python3`, which must not lead back to it.
    start = f'/usr/bin/env PATH="${{PATH%%{own}*}}${{PATH#*{own}}}" ' if is_script else ""
    commands = {
        name: start + shlex.quote(python)
        for name in _NAMES
        if _identity(shutil.which(name, path=path)) != _identity(python)
    }
    for name in ("pip", "pip3"):
        if "python3" in commands or os.path.dirname(shutil.which(name, path=path) or "") != folder:
            commands[name] = "python3 -m pip"  # by the PATH, where a build's own environment comes first
    for name, command in commands.items():
        os.makedirs(wrappers, exist_ok=True)
        with open(os.path.join(wrappers, name), "w", encoding="utf-8") as file:
            file.write(f'#!/bin/sh\nexec {command} "$@"\n')
        os.chmod(file.name, 0o755)
    if commands:
        environ["PATH"] = os.pathsep.join([wrappers, *_folders(environ)])


def _activate_conda(prefix: str, environ: dict[str, str]) -> None:
    """Its packages name their compilers and libraries in scripts that `conda activate` would run."""
    import subprocess

    environ["CONDA_PREFIX"] = prefix
    if os.path.isdir(f"{prefix}/etc/conda/activate.d"):
        argv = [shutil.which("bash") or "/bin/sh", "-c", _ACTIVATE]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            said = subprocess.check_output(argv, env=environ, stdin=subprocess.DEVNULL, timeout=_ACTIVATE_SECONDS)
            variables = (entry.partition("=") for entry in os.fsdecode(said).split("\0") if entry)
            environ.update((name, value) for name, _, value in variables if name not in SHELLS_OWN)


def _add_pips_folders(python: str, environ: dict[str, str]) -> None:
    """pip puts programs beside the real interpreter, or in the user's own folder. Many images name neither."""
    beside = os.path.dirname(python if _in_venv(python) else os.path.realpath(python))
    for folder in (beside, os.path.join(environ.get("PYTHONUSERBASE") or f"{environ['HOME']}/.local", "bin")):
        if os.path.isdir(folder) and not _is_on_path(folder, environ):
            environ["PATH"] = os.pathsep.join([*_folders(environ), folder])
