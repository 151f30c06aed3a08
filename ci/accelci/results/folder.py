"""A run's folder. It holds relative paths only, so it can be moved."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter, ValidationError

from accelci.errors import UsageError
from accelci.model import Run
from accelci.results.fold import fold
from accelci.results.journal import check_format, read_journal
from accelci.results.results_file import results_json

REPORTS = Path("reports")
LATEST = REPORTS / "latest"


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def file_name(text: str) -> str:
    """A name that any file system and GitHub's artifacts accept, and that no other text maps to."""
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', text)[-80:].strip('-.')}-{digest}".lstrip("-")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes a file whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / "events.jsonl"
        self.results = path / "results.json"
        self.junit = path / "junit.xml"
        self.page = path / "index.html"

    @classmethod
    def create(cls, run_id: str, out: Path | None) -> "RunFolder":
        path = out or REPORTS / run_id
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise UsageError(f"{path} is not empty. Give --out a new or empty folder.")
            (path / "logs").mkdir()
            if out is None:
                _point_latest_at(run_id)
        except OSError as error:
            raise UsageError(f"cannot make the run's folder {path}: {error.strerror}") from None
        return cls(path)

    @classmethod
    def open(cls, run: Path | None) -> "RunFolder":
        """By its path, or by its id in `reports/`; by default the latest."""
        path = run or LATEST
        for folder in (cls(path), cls(REPORTS / path)):
            if folder.journal.is_file() or folder.results.is_file():
                return cls(Path(os.path.relpath(folder.path.resolve())) if folder.path.is_symlink() else folder.path)
        hint = "Name a run's folder" + ("." if run else ", or start a run with `accelci run`.")
        raise UsageError(f"{path} holds no run: it has neither results.json nor events.jsonl. {hint}")

    def write_log(self, cell: str, name: str, output: bytes) -> str:
        """Stores output under a name of its own, and returns its path within the folder."""
        folder = self.path / "logs" / file_name(cell)
        folder.mkdir(parents=True, exist_ok=True)
        number = 0
        while True:
            number += 1
            path = folder / f"{file_name(name)}.{number}.log"
            with contextlib.suppress(FileExistsError), path.open("xb") as log:
                log.write(output)
                return path.relative_to(self.path).as_posix()

    def log_path(self, log: str | None) -> Path | None:
        """Where a recorded log is. A run's folder may come from anyone, so it cannot point outside itself."""
        if not log:
            return None
        # Too long a name, one that no file can have, or a loop of links.
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = (self.path / log).resolve()
            if path.is_relative_to(self.path.resolve()) and path.is_file():
                return path
        return None

    def write_results(self, run: Run) -> None:
        with replacing(self.results) as file:
            file.writelines(results_json(run))

    def load(self) -> Run:
        """From the journal where there is one, since the journal is the truth."""
        try:
            return fold(read_journal(self.journal)) if self.journal.is_file() else self._read_results()
        except KeyError as cell:
            raise UsageError(f"{self.journal}: damaged: it speaks of a cell {cell} that it never planned") from None
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None

    def _read_results(self) -> Run:
        try:
            stored = json.loads(self.results.read_bytes())
            check_format(self.results, stored.get("format") if isinstance(stored, dict) else None)
            return TypeAdapter(Run).validate_python(stored)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        raise UsageError(f"{self.results}: not the results of a run: {cause}")


def _point_latest_at(run_id: str) -> None:
    draft = REPORTS / f".latest.{run_id}"
    draft.symlink_to(run_id)
    try:
        draft.replace(LATEST)
    finally:
        draft.unlink(missing_ok=True)
