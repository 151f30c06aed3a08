"""Runs where an environment is made, in its interpreter: standard library only, Python 3.8+.

`EnvironmentBuilder.ask` calls one of its functions.
"""

from __future__ import annotations

import contextlib
import glob
import importlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import site
import sys
import sysconfig
import urllib.parse
import venv
from typing import Iterator  # noqa: UP035

_LONG_AGO_NS = 10**9
_NOT_INSTALLED = (".git", ".agent", ".eggs", "build")


def _site_folders() -> list[str]:
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return [folder for folder in sys.path if folder in folders or folder.endswith(("site-packages", "dist-packages"))]


def identify() -> list[object]:
    packages = [name for folder in _site_folders() if os.path.isdir(folder) for name in os.listdir(folder)]
    return [sys.executable, sys.version, platform.machine(), sorted(n for n in packages if n.endswith("-info"))]


def versions(names: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        name = re.sub(r"[-.]", "_", package.metadata["Name"] or "").lower()
        if name in names:
            found.setdefault(name, package.version)
    return found


def installed() -> list[str]:
    """The entries of the site folders, but not of the user's own."""
    folders = [folder for folder in _site_folders() if folder != site.getusersitepackages() and os.path.isdir(folder)]
    return [os.path.join(folder, name) for folder in folders for name in os.listdir(folder)]


def remove_users_copies(before: list[str]) -> None:
    """Of what was `installed` since, because `~/.local` comes first. Only pip sees to that by itself."""
    names = {os.path.basename(path).partition(".")[0] for path in set(installed()) - set(before)}
    for path in (os.path.join(site.getusersitepackages(), name) for name in filter(str.isidentifier, names)):
        if os.path.isfile(os.path.join(path, "__init__.py")):  # a namespace holds other packages too
            shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(FileNotFoundError):
            os.remove(f"{path}.py")


def copied_from() -> list[str]:
    """The paths that this environment's own packages were copied from."""
    paths = []
    for package in importlib.metadata.distributions(path=[sysconfig.get_path("purelib")]):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("url", "").startswith("file:") and not origin.get("dir_info", {}).get("editable"):
            paths.append(urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path))
    return paths


def _programs() -> Iterator[str]:
    for package in importlib.metadata.distributions():
        record = package.read_text("RECORD") or ""
        listed = re.findall(r"(?m)^(\.\./[./]*bin/[^/,]+),", record)
        yield from (os.path.normpath(str(package.locate_file(path))) for path in listed)
        if not listed:  # as for a Linux distribution's package
            names = (point.name for point in package.entry_points if point.group == "console_scripts")
            yield from filter(None, map(shutil.which, names))


def layer(folder: str) -> None:
    """A virtual environment that sees this interpreter's packages, also where this is one itself."""
    venv.create(folder, symlinks=True, with_pip=False)
    python = os.path.join(folder, "bin", "python")
    own = os.path.join(folder, "lib", "python{}.{}".format(*sys.version_info), "site-packages")
    # As plain lines too, since only those are hidden when pip isolates a build. The name sorts last.
    lines = [*_site_folders(), *(f"import site; site.addsitedir({below!a})" for below in _site_folders())]
    with open(os.path.join(own, "zz_accelci_below.pth"), "w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    for name in ("pip", "pip3") if importlib.util.find_spec("pip") else ():
        _write_wrapper(os.path.join(folder, "bin", name), [python, "-m", "pip"])
    # A script such as `pytest` names the interpreter below, which does not see what is installed here.
    for program in _programs():
        wrapper = os.path.join(folder, "bin", os.path.basename(program))
        if os.path.isfile(program) and not os.path.lexists(wrapper):
            with open(program, "rb") as script:
                is_python = re.match(rb"#!(.*python|/bin/sh\n'''exec')", script.read(512))
            _write_wrapper(wrapper, [python, program] if is_python else [program])


def _write_wrapper(path: str, argv: list[str]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    os.chmod(path, 0o755)


def _files_in(tops: list[str]) -> Iterator[str]:
    for parent, folders, names in (found for top in tops for found in os.walk(top)):
        folders[:] = [name for name in folders if name not in _NOT_INSTALLED]
        yield from (os.path.join(parent, name) for name in names)


def note_files(tops: list[str], notes: str) -> None:
    with open(notes, "w") as file:
        json.dump([*_files_in(tops)], file)


def _editable_folders() -> Iterator[str]:
    for package in importlib.metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            yield urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path)


def settle_installs(dropped: list[str], notes: str) -> str | None:
    """For folders that will be dropped: saves the metadata there, and returns something installed that is lost."""
    inside, editable = tuple(f"{folder}/" for folder in dropped), [*_editable_folders()]
    for link in (path for folder in _site_folders() for path in glob.glob(f"{glob.escape(folder)}/*.egg-link")):
        with open(link) as file:  # of `setup.py develop`, whose programs do not start without the metadata
            editable.append(project := file.readline().strip())
        for info in glob.glob(f"{glob.escape(project)}/*.egg-info") if f"{project}/".startswith(inside) else ():
            with contextlib.suppress(OSError):
                shutil.copytree(info, os.path.join(os.path.dirname(link), os.path.basename(info)))
    with open(notes) as file:
        new = sorted(set(_files_in(dropped)).difference(json.load(file)))
    importable = tuple(f"{folder}/" for folder in editable)
    for path in new:
        if path.endswith(".dist-info/INSTALLER"):
            return os.path.dirname(path)
        if path.endswith((".py", ".so")) and path.startswith(importable):
            return path
    return None


def note_set_up() -> None:
    """The modules that are installed here so far, so that they can be told from those of a later build."""
    own = sysconfig.get_path("purelib")
    names = (name if name.endswith(".py") else f"{name}/__init__.py" for name in os.listdir(own))
    times = {name: int(os.path.getmtime(f"{own}/{name}")) for name in names if os.path.isfile(f"{own}/{name}")}
    with open(os.path.join(sys.prefix, "accelci-set-up.json"), "w", encoding="utf-8") as file:
        json.dump(times, file)


def ensure_pip() -> None:
    if not importlib.util.find_spec("pip") and importlib.util.find_spec("ensurepip"):
        importlib.import_module("ensurepip").bootstrap(default_pip=True)


def _reset_access_time(path: str) -> None:
    os.utime(path, ns=(_LONG_AGO_NS, os.lstat(path).st_mtime_ns), follow_symlinks=False)


def _keeps_access_times(top: str) -> bool:
    probe = os.path.join(top, ".accelci-probe")
    with open(probe, "w") as file:
        file.write("probe")
    _reset_access_time(probe)
    _reset_access_time(top)
    with open(probe) as file:
        file.read()
    os.listdir(top)
    noted = all(os.lstat(path).st_atime_ns != _LONG_AGO_NS for path in (probe, top))
    os.remove(probe)
    return noted


def watch(tops: list[str], notes: str) -> bool:
    """Sets the times of access back, so that they show what is read. False on a file system that keeps none."""
    if not all(map(_keeps_access_times, tops)):
        return False
    paths = [*tops, *(os.path.join(at, name) for top in tops for at, a, b in os.walk(top) for name in a + b)]
    for path in paths:
        _reset_access_time(path)
    with open(notes, "w") as file:
        json.dump({path: None if os.path.isdir(path) else os.lstat(path).st_ctime_ns for path in paths}, file)
    return True


def read_since(notes: str) -> list[str]:
    """What was read, listed, moved or linked to since `watch`."""
    with open(notes) as file:
        changed_at = json.load(file)

    def untouched(path: str) -> bool:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            return status.st_atime_ns == _LONG_AGO_NS and changed_at[path] in (None, status.st_ctime_ns)
        return False

    return [path for path in changed_at if not untouched(path)]
