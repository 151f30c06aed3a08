"""Runs as root in a container that becomes an image, as `inside` does. It keeps what the tests would not find there.

That is what the set-up put in root's home, and in a VOLUME, which is no part of a stored image.
"""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
import shutil
import stat
from typing import Iterator  # noqa: UP035

_NOT_FOR_TESTS = (".cache/pip", ".cache/uv", ".ssh", ".gnupg", ".netrc", ".git-credentials")
_NAMING_FOLDERS = ("/activate", "/env", "/pyvenv.cfg", ".pth", ".sh", ".pc", ".cmake")  # besides scripts with `#!`
_LARGEST_SCRIPT = 1 << 20


def _mount_points() -> set[str]:
    with open("/proc/self/mountinfo", errors="surrogateescape") as file:
        return {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4]) for line in file}


def _below(folder: str, but: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    """A folder comes before what it holds."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder)):
            if entry.path not in but:
                yield entry.path, entry.stat(follow_symlinks=False)
                yield from _below(entry.path, but) if entry.is_dir(follow_symlinks=False) else ()


def _survey(folder: str) -> dict[str, int]:
    but = _mount_points() | {os.environ["TMPDIR"]}
    return {path: 0 if stat.S_ISDIR(found.st_mode) else found.st_ctime_ns for path, found in _below(folder, but)}


def mark(folders: list[str | None], notes: str) -> None:
    with open(notes, "w") as file:
        json.dump({folder: _survey(folder) for folder in [os.environ["HOME"], *folders] if folder}, file)


def _before(notes: str) -> dict[str, dict[str, int]]:
    with open(notes) as file:
        surveys: dict[str, dict[str, int]] = json.load(file)
    return surveys


def _copy(path: str, to: str, owner: tuple[int, int], copies: dict[int, str]) -> None:
    """Of a folder, only the folder itself. `copies` are by inode, so that hard links stay so."""
    found = os.lstat(path)
    if stat.S_ISDIR(found.st_mode):
        os.makedirs(to, exist_ok=True)
    elif found.st_ino in copies:
        os.link(copies[found.st_ino], to, follow_symlinks=False)
    elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
        copies[found.st_ino] = shutil.copyfile(path, to, follow_symlinks=False)
    else:
        return
    os.lchown(to, *owner)
    shutil.copystat(path, to, follow_symlinks=False)


def _repoint(path: str, old: str, new: str) -> None:
    """Scripts and links name the folder in which they were installed. A program's own bytes cannot change length."""
    pattern, found = re.compile(rb"(?<![\w./-])%s(?=/)" % re.escape(os.fsencode(old))), os.lstat(path)
    if stat.S_ISLNK(found.st_mode) and (target := os.readlink(path)).startswith(f"{old}/"):
        os.unlink(path)
        os.symlink(new + target[len(old) :], path)
    elif stat.S_ISREG(found.st_mode) and found.st_size < _LARGEST_SCRIPT:
        with open(path, "r+b") as file:
            text = file.read()
            if text.startswith(b"#!") or path.endswith(_NAMING_FOLDERS):
                file.seek(0)
                file.write(pattern.sub(lambda _: os.fsencode(new), text))
                file.truncate()
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def _account(user: str) -> tuple[int, int, str]:
    """The ids and the home of USER or USER:GROUP. One that does not exist counts as root."""
    name = user.partition(":")[0]
    with contextlib.suppress(KeyError):
        entry = pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
        return entry.pw_uid, entry.pw_gid, entry.pw_dir
    return int(name) if name.isdigit() else 0, 0, "/"


def home_of(user: str, stated: str | None) -> str | None:
    """None for root, and where the user has no home to write to. `stated` is the variable HOME."""
    uid, gid, home = _account(user)
    home = stated or home
    if not uid or home == "/" or not os.path.isdir(home):
        return None
    found = os.stat(home)
    return home if found.st_uid == uid or found.st_mode & (0o022 if found.st_gid == gid else 0o002) else None


def hand_over_home(user: str, stated: str | None, spare: str, notes: str) -> None:
    """The tests' user gets what is new in root's home, and owns what root has added to the user's own."""
    uid, gid, _ = _account(user)
    if not uid:
        return
    before, roots = _before(notes), os.environ["HOME"]
    if not (home := home_of(user, stated)):
        os.makedirs(home := spare, exist_ok=True)
        os.chown(home, uid, gid)
    known = before.get(home, {})
    for path in [path for path, changed in _survey(home).items() if known.get(path) != changed]:
        with contextlib.suppress(OSError):
            if not os.lstat(path).st_uid:
                os.lchown(path, uid, gid)
    private = tuple(f"{roots}/{name}/" for name in _NOT_FOR_TESTS)
    copies: dict[int, str] = {}
    now = _survey(roots) if roots != home else {}
    new = [path for path in now if before[roots].get(path) != now[path] and not f"{path}/".startswith(private)]
    mounted = tuple(point for point in _mount_points() if point.startswith(f"{home}/"))  # these are the host's files
    on_the_way = {path[: slash.start()] for path in new for slash in re.finditer("/", path)}
    for path in sorted(on_the_way.intersection(now).union(new)):
        to = home + path[len(roots) :]
        if not os.path.lexists(to) and not os.path.dirname(to).startswith(mounted):
            with contextlib.suppress(OSError):
                _copy(path, to, (uid, gid), copies)
                _repoint(to, roots, home)


def save_volumes(volumes: list[str], saved: str, notes: str) -> list[str]:
    """Copies those that have changed to `saved`/0, `saved`/1 and so on, and returns them."""
    before = _before(notes)
    changed = [volume for volume in volumes if _survey(volume) != before[volume]]
    for number, volume in enumerate(map(os.path.realpath, changed)):
        copies: dict[int, str] = {}
        for path in [volume, *_survey(volume)]:
            found = os.lstat(path)
            _copy(path, f"{saved}/{number}{path[len(volume) :]}", (found.st_uid, found.st_gid), copies)
    return changed
