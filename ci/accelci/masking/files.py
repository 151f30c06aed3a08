"""Whether a file holds a secret, also inside an archive. A file cannot be masked: that would break it."""

import bz2
import contextlib
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from accelci.masking.mask import MASK

_BLOCK = 4 << 20
_DEPTH = 4  # such as a wheel in a .tar.gz
_LARGEST_NESTED = 1 << 30  # an archive in a tar file is read into memory
_ROOM_FOR_GAPS = 8  # a form that lies across two blocks can be this many times as long as it is
_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGED = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


def secret_in(file: IO[bytes], depth: int = _DEPTH) -> str | None:
    """The name of the first one."""
    if not MASK.longest:
        return None
    file.seek(0)
    head = block = file.read(_BLOCK)
    overlap = b""
    while block:
        if name := MASK.find(data := overlap + block):
            return name
        overlap, block = data[-_ROOM_FOR_GAPS * MASK.longest :], file.read(_BLOCK)
    file.seek(0)
    with contextlib.suppress(*_DAMAGED):
        for member in _members(file, head) if depth else ():
            with member, contextlib.suppress(*_DAMAGED):
                if name := secret_in(member, depth - 1):
                    return name
    return None


def _members(file: IO[bytes], head: bytes) -> Iterator[IO[bytes]]:
    yield from (unpack(file) for magic, unpack in _STREAMS.items() if head.startswith(magic))
    if head.startswith((b"PK\3\4", b"#!")):  # a zipapp or a PEX file has a line before it
        with zipfile.ZipFile(file) as archive:
            yield from map(archive.open, archive.infolist())
    elif head[257:262] == b"ustar":
        with tarfile.open(fileobj=file, mode="r|") as tar:
            for entry in tar:
                # Its plain members have been searched. Going back in a packed stream would unpack all of it again.
                if entry.isfile() and (member := tar.extractfile(entry)):
                    start = member.read(5)
                    if start.startswith((b"PK\3\4", *_STREAMS)):
                        yield io.BytesIO(start + member.read(_LARGEST_NESTED))
