"""Makes a copy of the source from a store of files named by their content, and asks for those that it lacks.

It runs alone, as `python -c THIS STORE`, in a container in which no code under test runs. Its input is a series of
items, each in compressed pieces: the list of entries, then each file that it asked for.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import select
import sys
import tempfile
import time
import zlib
from typing import IO, Iterable, Iterator

PIECE_BYTES = 256 * 1024
_SILENCE_SECONDS = 20
_UNUSED_SECONDS = 7 * 86400


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(PIECE_BYTES), b"")


def packed(file: IO[bytes]) -> Iterator[bytes]:
    for piece in pieces_of(file):
        small = zlib.compress(piece, 1)
        yield len(small).to_bytes(4, "big") + small
    yield bytes(4)


def _read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = os.read(0, size - len(data)) if select.select([0], [], [], _SILENCE_SECONDS)[0] else b""
        if not more:
            sys.exit("the source stopped coming")
        data += more
    return data


def _item() -> Iterator[bytes]:
    while size := int.from_bytes(_read(4), "big"):
        yield zlib.decompress(_read(size))


def _write(pieces: Iterable[bytes], *files: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
        for file in files:
            file.write(piece)
    return digest.hexdigest()


def _copy(store: str, digest: str, path: str) -> bool:
    """False where the store lacks it, or has it damaged."""
    with contextlib.suppress(FileNotFoundError), open(f"{store}/{digest}", "rb") as kept, open(path, "wb") as copy:
        os.utime(kept.fileno())
        return _write(pieces_of(kept), copy) == digest
    return False


def _receive(store: str, path: str) -> None:
    """It is stored by what came, since the file may have been edited since it was listed."""
    with tempfile.NamedTemporaryFile(dir=store, delete=False) as kept, open(path, "wb") as copy:
        digest = _write(_item(), kept, copy)
    os.replace(kept.name, f"{store}/{digest}")


def _prune(store: str) -> None:
    for kept in os.scandir(store):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - kept.stat().st_mtime > _UNUSED_SECONDS:
                os.remove(kept.path)
    os.utime(store)  # tells `accelci clean` when it was last used


def main(store: str) -> None:
    owner, entries = json.loads(b"".join(_item()))
    missing = []
    for index, (path, kind, content, _, _) in enumerate(entries):
        if os.path.islink(path) or os.path.isfile(path):
            os.remove(path)
        if kind == "folder":
            os.makedirs(path, exist_ok=True)
        elif kind == "symlink":
            os.symlink(content, path)
        elif kind == "file" and not _copy(store, content, path):
            missing.append(index)
    print(json.dumps(missing), flush=True)
    for index in missing:
        _receive(store, entries[index][0])
    for path, content in ((entry[0], entry[2]) for entry in entries if entry[1] == "link"):
        os.link(f"/{content}", path)
    for path, kind, _, mode, changed in reversed(entries):
        os.lchown(path, *owner)
        if kind != "symlink":
            os.chmod(path, mode)
        os.utime(path, (changed, changed), follow_symlinks=False)
    _prune(store)
    print("true", flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(str(error))
