"""Which files differ between two runs, told without git: a gate has no checkout, and a shallow clone lacks the base.

A file's fingerprint is a hash of its path, followed by the start of git's id for its content.
"""

import contextlib
import hashlib
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from accelci.git import git_or_none

_DIGITS = 8
_ENTRY = re.compile(r" (\w{8})\w+\t([^\0]+)")
_UNCOMMITTED = "+"  # ends the fingerprint of a file that is not as in the commit
_MOST_BYTES = 1 << 20  # a larger file that is not committed is told by its size and time


def fingerprints_of(top: Path, commit: str | None, uncommitted: Iterable[str] = ()) -> str:
    """Of the commit's files, with these as they are in the folder now. Empty where git lacks the commit."""
    listing = git_or_none(top, "ls-tree", "-r", "-z", "--full-tree", "--end-of-options", commit) if commit else ""
    if listing is None:
        return ""
    contents = {path: content for content, path in _ENTRY.findall(listing)}
    for name in uncommitted:
        contents.pop(name, None)
        with contextlib.suppress(OSError):  # it was deleted
            contents[name] = _content_id(top / name) + _UNCOMMITTED
    return " ".join(_path_id(path) + content for path, content in contents.items())


def _path_id(path: str) -> str:
    return f"{zlib.crc32(path.encode(errors='backslashreplace')):08x}"


def _content_id(path: Path) -> str:
    facts = path.lstat()
    if path.is_symlink():
        data = os.fsencode(os.readlink(path))
    elif path.is_file() and facts.st_size <= _MOST_BYTES:
        data = path.read_bytes()
    else:
        data = f"{facts.st_size} {facts.st_mtime_ns}".encode()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()[:_DIGITS]


def has_uncommitted(fingerprints: str) -> bool:
    return _UNCOMMITTED in fingerprints


class ChangedFiles:
    """Owns the difference between two sources. It can be asked for a path, but it cannot list them."""

    def __init__(self, before: str, now: str) -> None:
        self.known = bool(before and now)
        old, new = (set(text.replace(_UNCOMMITTED, "").split()) for text in (before, now))
        self._paths = {fingerprint[:_DIGITS] for fingerprint in old ^ new} if self.known else set()

    @property
    def none(self) -> bool:
        return self.known and not self._paths

    def any_of(self, paths: Iterable[str]) -> bool:
        return any(_path_id(path) in self._paths for path in paths)
