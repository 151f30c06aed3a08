"""The agent's requests for files. No wildcard follows a link to a folder, which may be a loop or lead anywhere."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
from pathlib import PurePath
from typing import Callable, Iterator

from .wire import CHUNK_BYTES, Message


def _expand(folder: str, parts: list[str]) -> Iterator[tuple[str, bool]]:
    """Each match, and whether it may be entered."""
    if parts[0] == "**":
        for parent, folders, _ in os.walk(folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from _expand(parent, parts[1:] or ["*"])
        return
    for match in glob.glob(os.path.join(glob.escape(folder), parts[0])):
        may_enter = os.path.basename(match) == parts[0] or not os.path.islink(match)
        if not parts[1:]:
            yield match, may_enter
        elif may_enter:
            yield from _expand(match, parts[1:])


def _matching(root: str, pattern: str) -> Iterator[str]:
    """Relative to `root`. A folder stands for every file, link and empty folder below it."""
    for match, may_enter in sorted(_expand("/" if os.path.isabs(pattern) else root, pattern.split("/"))):
        below = []
        for parent, folders, names in os.walk(match) if may_enter else ():
            names += [name for name in folders if os.path.islink(os.path.join(parent, name))]
            below += [os.path.join(parent, name) for name in names] if names or folders else [parent]
        yield from (os.path.relpath(path, root) for path in sorted(below) or [match])


def _list(root: str, patterns: list[str]) -> dict[str, list[int]]:
    paths = {name: os.path.join(root, name) for pattern in patterns for name in _matching(root, pattern)}
    found = {name: os.stat(path) for name, path in paths.items() if os.path.isfile(path)}
    return {name: [s.st_mode, s.st_size, s.st_ctime_ns, int(s.st_mtime)] for name, s in found.items()}


def _entry(status: os.stat_result, link: str | None = None) -> list[object]:
    """As `protocol.client.Entry`."""
    return [status.st_mode, status.st_mtime_ns, status.st_ctime_ns, link]


def _describe(root: str, name: str, names: set[str]) -> list[object] | None:
    """A link to a file outside `names` would arrive broken, so it is that file."""
    path, link = os.path.join(root, name), None
    if os.path.islink(path):
        target = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
        if not os.path.isfile(path) or os.path.relpath(target, root) in names:
            link = os.path.relpath(target, os.path.dirname(path))
    if link is None and not os.path.isfile(path) and not os.path.isdir(path):
        return None  # such as a socket
    return _entry(os.stat(path, follow_symlinks=link is None), link)


def _survey(root: str, patterns: list[str]) -> dict[str, dict[str, list[object]]]:
    """With the folders on the way to each match, as far as they lie below `root`."""
    matches = {pattern: list(_matching(root, pattern)) for pattern in patterns}
    names = {name for matched in matches.values() for name in matched}
    entries = {name: entry for name in names for entry in [_describe(root, name, names)] if entry}
    found = {}
    for pattern, matched in matches.items():
        own = {name: entries[name] for name in matched if name in entries}
        inside = {os.path.dirname(name) for name in own if not name.startswith("../")}
        ways = {str(folder) for name in inside for folder in (PurePath(name), *PurePath(name).parents)} - {"."}
        folders = {name: entries.get(name) or _entry(os.stat(os.path.join(root, name))) for name in sorted(ways)}
        found[pattern] = {**folders, **own}
    return found


def _put_folder(request: Message) -> None:
    """Without a mode, it is made ready to be filled. A link in its place may lead to the user's own, so that stays."""
    path = request["path"]
    if os.path.islink(path):
        return
    os.makedirs(path, exist_ok=True)
    with contextlib.suppress(PermissionError):  # it is another user's
        if "mode" in request:
            os.chmod(path, request["mode"])
            os.utime(path, ns=(request["modified"],) * 2)
        else:
            os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)


def _put(request: Message, payload: bytes) -> None:
    """No bytes end a file."""
    path = request["path"]
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.environ['ACCELCI_LEASE']}"  # another cell may be reading the file
    if request.get("link"):
        os.symlink(request["link"], draft)
    else:
        with open(draft, "ab") as target:
            target.write(payload)
        if payload:
            return
        os.chmod(draft, request["mode"])
    with contextlib.suppress(PermissionError):
        os.utime(draft, ns=(request["modified"],) * 2, follow_symlinks=False)
    os.replace(draft, path)


def serve(request: Message, payload: bytes, send: Callable[[Message, bytes], None]) -> None:
    reply: Message = {"op": "done"}
    try:
        if request["op"] == "list":
            reply["files"] = _list(request["root"], request["patterns"])
        elif request["op"] == "survey":
            reply["matches"] = _survey(request["root"], request["patterns"])
        elif request["op"] == "get":
            with open(request["path"], "rb") as source:
                for chunk in iter(lambda: source.read(CHUNK_BYTES), b""):
                    send({"op": "chunk"}, chunk)
        elif request.get("folder"):
            _put_folder(request)
        else:
            _put(request, payload)
    except OSError as error:
        reply["error"] = f"{error.filename or request.get('path')}: {error.strerror}"
    send(reply, b"")
