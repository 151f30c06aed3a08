"""A run's artifacts. Its folder is uploaded, so one that holds a secret is kept elsewhere, until the run ends."""

import contextlib
import filecmp
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from accelci.masking.mask import MASK
from accelci.results.artifact_folders import changing, stamp_folder
from accelci.results.artifact_links import has_plain_way, write_link
from accelci.results.folder import ON_FAILURE, WITHHELD, RunFolder, file_name


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def are_same(one: Path, other: Path) -> bool:
    if one.is_symlink() and other.is_symlink():
        return os.readlink(one) == os.readlink(other)
    return (one.is_dir() and other.is_dir()) or (one.is_file() and other.is_file() and filecmp.cmp(one, other, False))


class Artifacts:
    """Owns the way of artifacts into the run's folder, and those that it withholds. Any thread may use it."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._withheld: dict[Path, tuple[str, Path]] = {}  # by the note in its place: its name, and the file
        self._first: dict[tuple[str, str], tuple[str, Path]] = {}  # by cell and name: its host, and the file
        self._modes: dict[Path, int] = {}  # as each was made, which the user's umask may not allow in the folder
        self._keeping = threading.Lock()
        self._at_close = contextlib.ExitStack()

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """A file with no name in any folder, so that no upload takes it before it is searched, even after a kill."""
        with tempfile.TemporaryFile(dir=self.folder.path) as file:
            os.fchmod(file.fileno(), self.folder.journal.stat().st_mode)  # as the user's umask has it
            yield Path(f"/proc/self/fd/{file.fileno()}")

    def keep(self, cell: str, name: str, host: str, draft: Path, mode: int, modified: int) -> str | None:
        """Returns what to tell the user if it is withheld. Another host's file of the same name gets a suffix."""
        with self._keeping:
            first_host, first = self._first.get((cell, name), (host, draft))
            if first_host != host:
                if filecmp.cmp(first, draft, shallow=False):
                    return None
                name = f"{name}.{file_name(host)}"
            top = self.folder.artifacts(cell)
            if not has_plain_way(top, name):
                return None
            with changing(top / name):
                if (top / name).is_symlink():
                    (top / name).unlink()
                file, why = self.folder.write_artifact(top, name, draft, self._within_umask(mode) | 0o400)
            if why:
                note, file = file, Path(shutil.copy(draft, Path(tempfile.mkdtemp(dir=self._private), "file")))
                self._withheld[note] = name, file
            os.utime(file, ns=(modified, modified))
            self._first[cell, name], self._modes[file] = (host, file), mode
            return why

    def _within_umask(self, mode: int) -> int:
        allowed = self.folder.journal.stat().st_mode
        return mode & (allowed | (allowed & 0o444) >> 2) & 0o777

    def keep_link(self, cell: str, name: str, target: str, modified: int) -> bool:
        """Returns whether it is kept. A file of that name stays."""
        top = self.folder.artifacts(cell)
        with self._keeping, changing(top / name):
            return (cell, name) in self._first or write_link(top, name, target, modified)

    def leads_to_one(self, cell: str, link: str) -> bool:
        """Whether a kept link leads to an artifact, even a withheld one."""
        end = os.path.realpath(self.folder.artifacts(cell) / link)
        return os.path.exists(end) or os.path.exists(end + WITHHELD)

    def keep_folder(self, cell: str, name: str, mode: int, modified: int, *, make: bool) -> None:
        """Without `make`, only if it holds an artifact already."""
        top = self.folder.artifacts(cell)
        with self._keeping:
            if not has_plain_way(top, name) or MASK.find(os.fsencode(name)):
                return
            if make and not os.path.lexists(top / name):
                with changing(top / name):
                    (top / name).mkdir(parents=True)
            if is_folder(top / name):
                stamp_folder(top / name, self._within_umask(mode), modified)
                self._modes[top / name] = mode

    def of(self, cell: str) -> dict[Path, Path | None]:
        """Each file, link and folder to hand on, by its path in the suite's root.

        None stands for a file that an earlier run withheld.
        """
        top, files = self.folder.artifacts(cell), dict[Path, Path | None]()
        for path in sorted(Path(at, name) for at, folders, names in os.walk(top) for name in folders + names):
            name = str(path.relative_to(top))
            if name.startswith(ON_FAILURE):
                continue
            name, file = self._withheld.get(path, (name.removesuffix(WITHHELD), None))
            files[Path(name)] = file if path.name.endswith(WITHHELD) else path
        return files

    def mode_of(self, file: Path) -> int | None:
        """Of one that `of` gave. None where an earlier run made it."""
        return self._modes.get(file)

    @cached_property
    def _private(self) -> str:
        return self._at_close.enter_context(tempfile.TemporaryDirectory(prefix="accelci-"))

    def close(self) -> None:
        self._at_close.close()
