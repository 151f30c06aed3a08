"""Runs where an environment is made, in its interpreter: standard library only, Python 3.8+.

The arguments are a file for the answer, and a JSON list of a function's name and its arguments.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)  # nothing is imported from the working folder

import contextlib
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
import sysconfig
import urllib.parse
import venv
from typing import Any, Iterator  # noqa: UP035

_LONG_AGO_NS = 10**9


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
    # A script such as `pytest` names the interpreter below, which does not see what is installed here.
    for program in _programs():
        wrapper = os.path.join(folder, "bin", os.path.basename(program))
        if os.path.isfile(program) and not os.path.lexists(wrapper):
            with open(program, "rb") as script:
                is_python = re.match(rb"#!(.*python|/bin/sh\n'''exec')", script.read(512))
            with open(wrapper, "w", encoding="utf-8") as file:
                file.write(f'#!/bin/sh\nexec {shlex.join([python, program] if is_python else [program])} "$@"\n')
            os.chmod(wrapper, 0o755)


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


def index_trouble(indexes: list[str]) -> str | None:
    """Asks as pip does, so with its proxy, certificates and, unless `indexes` are given, its addresses."""
    try:
        command: Any = importlib.import_module("pip._internal.commands").create_command("install")
        options = command.parse_args([])[0]
        session = command._build_session(options, retries=0, timeout=10)
    except Exception:  # with no pip that we understand, nothing shows that the index is down
        return None
    for index in indexes or ([] if options.no_index else [options.index_url, *options.extra_index_urls]):
        if index.startswith("http"):
            address = re.sub(r"(?<=://)[^/]*@", "", index)
            try:
                status = session.head(f"{index.rstrip('/')}/pip/").status_code
            except Exception as error:
                refusal = re.search(r"too many (\d+) error|Tunnel connection failed: (\d+)", str(error))
                if not refusal:
                    return f"{address} cannot be reached ({type(error).__name__})"
                return f"{address} answers with status {refusal[1] or refusal[2]}"
            if status in (407, 429) or (status >= 500 and status != 501):
                return f"{address} answers with status {status}"
    return None


if __name__ == "__main__":
    function, *arguments = json.loads(sys.argv[2])
    answer = json.dumps(globals()[function](*arguments))
    with open(sys.argv[1], "w") as out:
        out.write(answer)
