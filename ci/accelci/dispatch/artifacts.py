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

from accelci.results.folder import WITHHELD, RunFolder, file_name


class Artifacts:
    """Owns the way of artifacts into the run's folder, and those that it withholds. Any thread may use it."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._withheld: dict[Path, tuple[str, Path]] = {}  # by the note in its place: its name, and the file
        self._first: dict[tuple[str, str], tuple[str, Path]] = {}  # by cell and name: its host, and the file
        self._keeping = threading.Lock()
        self._at_close = contextlib.ExitStack()

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """A file with no name in any folder, so that no upload takes it before it is searched, even after a kill."""
        with tempfile.TemporaryFile(dir=self.folder.path) as file:
            os.fchmod(file.fileno(), self.folder.journal.stat().st_mode)  # as the user's umask has it
            yield Path(f"/proc/self/fd/{file.fileno()}")

    def keep(self, cell: str, name: str, host: str, draft: Path) -> str | None:
        """Returns what to tell the user if it is withheld. Another host's file of the same name gets a suffix."""
        with self._keeping:
            first_host, first = self._first.get((cell, name), (host, draft))
            if first_host != host:
                if filecmp.cmp(first, draft, shallow=False):
                    return None
                name = f"{name}.{file_name(host)}"
            top = self.folder.artifacts(cell)
            stored, why = self.folder.write_artifact(top, name, draft, draft.stat().st_mode & 0o777)
            if why:
                private = Path(shutil.copy(draft, Path(tempfile.mkdtemp(dir=self._private), "file")))
                self._withheld[stored] = name, private
            self._first[cell, name] = host, private if why else stored
            return why

    def of(self, cell: str) -> dict[Path, Path | None]:
        """Each file, by its path in the suite's root. None stands for one that an earlier run withheld."""
        top, files = self.folder.artifacts(cell), dict[Path, Path | None]()
        for path in sorted(path for path in top.rglob("*") if path.is_file()):
            name = str(path.relative_to(top))
            name, file = self._withheld.get(path, (name.removesuffix(WITHHELD), None))
            files[Path(name)] = file if path.name.endswith(WITHHELD) else path
        return files

    @cached_property
    def _private(self) -> str:
        return self._at_close.enter_context(tempfile.TemporaryDirectory(prefix="accelci-"))

    def close(self) -> None:
        self._at_close.close()
