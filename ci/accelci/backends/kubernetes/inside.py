"""Runs in a pod: standard library only, Python 3.8+. The argument is a JSON list of a function's name and arguments.

A layer is a tar archive of whole paths. Its member REMOVED lists those that must go.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import tarfile
import time
from typing import Iterator  # noqa: UP035

REMOVED = ".accelci-removed"
_UNUSED_SECONDS = 14 * 86400


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def _make_writable(folders: set[str]) -> dict[str, os.stat_result]:
    """Those that are there, and the user's. Returns how they were."""
    before = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            status = os.stat(folder)
            os.chmod(folder, status.st_mode | stat.S_IWUSR)
            before[folder] = status
    return before


def unpack(layer: str) -> None:
    with tarfile.open(layer) as archive:
        archive.extraction_filter = lambda member, path: member
        members = {f"/{member.name}": member for member in archive if member.name != REMOVED}  # the later one wins
        removed = []
        with contextlib.suppress(KeyError):
            removed = json.load(archive.extractfile(REMOVED) or io.BytesIO(b"[]"))
        before = _make_writable({os.path.dirname(path) for path in (*removed, *members)})
        for path in removed:
            _remove(path)
        for path, member in members.items():
            if not (member.isdir() and os.path.isdir(path)):
                _remove(path)
        archive.extractall("/", members.values(), numeric_owner=True)
    for folder in before.keys() - members.keys() - set(removed):
        with contextlib.suppress(OSError):
            os.chmod(folder, before[folder].st_mode)
            os.utime(folder, ns=(before[folder].st_mtime_ns,) * 2)


def take(layer: str, kept: str | None) -> None:
    """Unpacks a layer that has just arrived. A copy at `kept` spares later pods the transfer."""
    unpack(layer)
    if kept:
        draft = f"{kept}.{os.environ['ACCELCI_LEASE']}"
        with contextlib.suppress(OSError):  # a full or read-only volume only costs time
            os.makedirs(os.path.dirname(kept), exist_ok=True)
            for old in os.scandir(os.path.dirname(kept)):
                if old.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    os.remove(old)
            os.replace(shutil.copyfile(layer, draft), kept)
        with contextlib.suppress(OSError):
            os.remove(draft)
    os.remove(layer)


def take_kept(kept: str) -> None:
    with contextlib.suppress(OSError):
        os.utime(kept)
    unpack(kept)


def make_caches(places: dict[str, str | None]) -> None:
    """Each becomes a link to a folder of the cache volume, or else a folder. One that holds files is left alone."""
    for written, kept in places.items():
        place = os.path.expanduser(written)
        os.makedirs(place, exist_ok=True)
        if kept and not os.path.islink(place) and not os.listdir(place):
            os.makedirs(kept, exist_ok=True)
            os.rmdir(place)
            os.symlink(kept, place)


def prepare(caches: dict[str, str | None], tops: list[str], config_home: str, variables: dict[str, str]) -> None:
    """Prints `config_home` if the tests must have that as their XDG_CONFIG_HOME."""
    make_caches(caches)
    env = {**os.environ, **variables}
    if os.getuid() and any(_git_refuses(top, env) for top in tops):
        _trust(tops, env.get("XDG_CONFIG_HOME") or f"{env.get('HOME', '')}/.config", config_home)
        print(config_home)


def _git_refuses(top: str, env: dict[str, str]) -> bool:
    """Before 2.38, git takes `safe.directory` only from the system's and the user's files."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return (
            b"safe.directory"
            in subprocess.run(["git", "rev-parse"], cwd=top, env=env, capture_output=True, timeout=30).stderr
        )
    return False


def _trust(tops: list[str], theirs: str, ours: str) -> None:
    """The user's home may be read-only, or a mount that we must not change. So `ours` links to all in `theirs`."""
    _remove(ours)
    os.makedirs(f"{ours}/git")
    for folder in ("", "git/"):
        with contextlib.suppress(OSError):
            for name in {folder + name for name in os.listdir(f"{theirs}/{folder}")} - {"git", "git/config"}:
                os.symlink(f"{theirs}/{name}", f"{ours}/{name}")
    included = [("include.path", f"{theirs}/git/config")] if os.access(f"{theirs}/git/config", os.R_OK) else []
    with open(f"{ours}/git/config", "wb") as file:
        for key, value in [*included, *(("safe.directory", top) for top in tops)]:
            file.write(os.fsencode("[{}]\n{} = {}\n".format(*key.split("."), json.dumps(value, ensure_ascii=False))))


def turn_into_links(folder: str, links: dict[str, str]) -> None:
    _remove(folder)
    for place, target in links.items():
        os.makedirs(os.path.dirname(place), exist_ok=True)
        os.symlink(target, place)


def _below(folder: str, device: int, but: set[str]) -> Iterator[tuple[str, list[int]]]:
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(folder)):
            status = entry.stat(follow_symlinks=False)
            if entry.path in but or stat.S_ISSOCK(status.st_mode):
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield entry.path, [status.st_mode, status.st_size, status.st_ctime_ns]
            elif status.st_dev == device:
                yield entry.path, [status.st_mode, status.st_mtime_ns]
                yield from _below(entry.path, device, but)


def _survey(tops: list[str], but: list[str]) -> dict[str, list[int]]:
    folders = filter(os.path.isdir, map(os.path.expanduser, tops))
    skipped = set(map(os.path.expanduser, but))
    return {
        path: stamp
        for top in folders
        if not os.path.islink(top)
        for path, stamp in _below(top, os.stat(top).st_dev, skipped)
    }


def mark(notes: str, tops: list[str], but: list[str]) -> None:
    with open(notes, "w") as file:
        json.dump([tops, but, _survey(tops, but)], file)
    time.sleep(0.02)  # files' times are coarse


def pack(paths: list[str], layer: str) -> None:
    """As much of them as is there, and the user may read."""
    with tarfile.open(layer, "w:gz", compresslevel=1) as archive:
        for path in filter(os.path.exists, paths):
            archive.add(path, filter=lambda member: member if os.access(f"/{member.name}", os.R_OK) else None)


def pack_changes(notes: str, layer: str) -> None:
    with open(notes) as file:
        tops, but, before = json.load(file)
    after = _survey(tops, but)
    with tarfile.open(layer, "w:gz", compresslevel=1) as archive:
        entry, removed = tarfile.TarInfo(REMOVED), json.dumps(sorted(before.keys() - after.keys())).encode()
        entry.size = len(removed)
        archive.addfile(entry, io.BytesIO(removed))
        for path in sorted(after):
            if after[path] != before.get(path):
                with contextlib.suppress(FileNotFoundError):
                    archive.add(path, recursive=False)


if __name__ == "__main__":
    function, *arguments = json.loads(sys.argv[1])
    globals()[function](*arguments)
