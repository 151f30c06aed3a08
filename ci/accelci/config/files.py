"""Reading the text files that people write, however their editor saved them."""

import codecs
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from accelci.errors import UsageError

MAX_SETTINGS_BYTES = 1 << 20
MAX_LIST_BYTES = 16 << 20
UNDECODABLE = "\N{REPLACEMENT CHARACTER}"

# UTF-32's mark begins with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True, slots=True)
class Place:
    """A line of a file."""

    file: Path
    line: int

    def __str__(self) -> str:
        return f"{shown(self.file)}:{self.line}"

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self}: {message.strip()}")


def shown(path: Path) -> str:
    """The path from the current folder, where it lies below that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def absolute(written: str | Path, folder: Path) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(written)))


def check_inside(path: Path, checkout: Path | None, refuse: Callable[[str], UsageError]) -> None:
    """`checkout` is a fork's, or None in a trusted run. This comes before any read, since errors quote files."""
    if checkout is None:
        return
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(checkout) or ".git" in real.relative_to(checkout).parts:
        raise refuse(f"{shown(path)} leads outside the source, which an untrusted run does not allow.")
    for folder in (real, *real.parents):
        if folder == checkout:
            return
        # Started in or below such a folder, git would obey the `config` there, which can name programs to run.
        if os.path.lexists(folder / "HEAD") and any(os.path.lexists(folder / n) for n in ("objects", "commondir")):
            raise refuse(f"{shown(folder)} is a bare git repository, which an untrusted run does not enter.")


def read_text(file: Path, limit: int, named_at: Place | None = None) -> str:
    """Bytes that are not text come back as UNDECODABLE: harmless in a comment, and refused anywhere else."""
    refuse = named_at.error if named_at else UsageError
    try:
        with file.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise refuse(f"cannot read {shown(file)}: {error.strerror}.") from None
    if len(data) > limit:
        raise refuse(f"{shown(file)} is larger than the limit of {limit >> 20} MiB.")
    return decode(data, file)


def decode(data: bytes, file: Path) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    text = data.decode(encoding, errors="replace").lstrip("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Place(file, line).error("this is not text: it holds a NUL byte. Save the file as UTF-8.")
    return text


def require_decoded(text: str, place: Place) -> str:
    if UNDECODABLE in text:
        raise place.error(f"'{text[:80]}' is not valid UTF-8. Save the file as UTF-8.")
    return text
