"""A run's folder and its journal. They hold relative paths only, so the folder can be moved."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from accelci.errors import UsageError
from accelci.events import Event
from accelci.git import git_or_none, top_level
from accelci.masking.files import secret_in
from accelci.masking.mask import MASK
from accelci.model import RUN_FORMAT, CellResult, Run, TestResult
from accelci.names import storable
from accelci.results.fold import fold
from accelci.results.format_1 import with_sessions
from accelci.results.verdict import judge

REPORTS = Path("reports")
LATEST = REPORTS / "latest"
WITHHELD = ".accelci-withheld"  # ends the name of the note that stands for an artifact with a secret
ON_FAILURE = "on-failure.accelci"  # starts the name of a folder of `failure_artifacts`, which no other cell gets
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_IGNORE_HEADER = b"# Written by accelci, so that git ignores its runs.\n"
_TESTS_A_PIECE = 1_000
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def socket_of(run_id: str) -> str:
    """Where a live run answers on its own machine. It is no file, so nothing is left of it."""
    return f"\0accelci-{run_id}"[:100]


def file_name(text: str) -> str:
    """A name that any file system and GitHub's artifacts accept, and that no other text maps to."""
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', text)[-80:].strip('-.')}-{digest}".lstrip("-")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes a file whole or not at all."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        yield handle
    finally:
        os.close(handle)


class RunFolder:
    """Owns the paths in one run's folder, and reads and writes its logs and results."""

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
                _let_git_ignore(path, REPORTS, _patterns_of_runs())
            elif REPORTS.resolve() in path.resolve().parents:
                _let_git_ignore(path, path, ["*"])
        except OSError as error:
            raise UsageError(f"cannot make the run's folder {path}: {error.strerror}") from None
        return cls(path)

    @classmethod
    def open(cls, run: Path | None) -> "RunFolder":
        """By its path, or by its id in `reports/`; by default the latest."""
        path = run or _latest()
        for folder in (cls(path), cls(REPORTS / path)):
            if folder.journal.is_file() or folder.results.is_file():
                return cls(Path(os.path.relpath(folder.path.resolve())) if folder.path.is_symlink() else folder.path)
        hint = "Name a run's folder" + ("." if run else ", or start a run with `accelci run`.")
        raise UsageError(f"{path} holds no run: it has neither results.json nor events.jsonl. {hint}")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """By the run that writes it. The lock goes with its process."""
        with _opened(self.path) as folder:
            with contextlib.suppress(OSError):  # a file system with no locks
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield

    @property
    def is_live(self) -> bool:
        try:
            with _opened(self.path) as folder:
                fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def artifacts(self, cell: str) -> Path:
        return self.path / "artifacts" / file_name(cell)

    def outputs(self, cell: str) -> Path:
        """What pytest's plugins wrote, in a folder for each run."""
        return self.path / "outputs" / file_name(cell)

    def usage(self, cell: str) -> Path:
        """What its tests used, in a file for each run."""
        return self.path / "usage" / file_name(cell)

    def write_artifact(self, top: Path, name: str, source: Path, mode: int = 0o644) -> tuple[Path, str | None]:
        """Copies the file in, below a cell's `artifacts` or `outputs`.

        One that holds a secret gets a note in its place, whose text is returned too.
        """
        with source.open("rb") as file:
            secret = MASK.find(os.fsencode(name)) or secret_in(file)
        plain = top / MASK.name(name)
        path = Path(f"{plain}{WITHHELD}") if secret else top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        for earlier in (path, plain, f"{plain}{WITHHELD}"):
            if os.path.isfile(earlier):
                os.unlink(earlier)
        if not secret:
            shutil.copyfile(source, path)
            path.chmod(mode)
            return path, None
        why = MASK.text(f"the artifact {name} holds the secret {secret}, so it is kept out of the run's folder")
        path.write_text(f"{why}\n", encoding="utf-8")
        return path, why

    def write_log(self, cell: str, name: str, output: bytes) -> str:
        """Stores output, masked, under a name of its own. Returns its path within the folder."""
        name, output = MASK.name(name), MASK.output(output)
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

    def log_tail(self, log: str | None, size: int) -> str:
        """At most `size` bytes, from the start of a line. Empty if the log is gone or cannot be read."""
        if (path := self.log_path(log)) is None:
            return ""
        try:
            with path.open("rb") as file:
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
                text = MASK.output(file.read(size)).decode(errors="replace").rstrip()
        except OSError:
            return ""
        return (text.partition("\n")[2] or text) if start else text

    def load(self) -> Run:
        """Refuses a live run, which would pass for one that was killed."""
        if self.is_live:
            raise UsageError(f"the run in {self.path} is still running. `accelci watch` follows it.")
        return self.load_so_far()

    def load_so_far(self) -> Run:
        """From the journal where there is one, since the journal is the truth.

        It is masked again, since whoever wrote it may have known fewer secrets.
        """
        try:
            if not self.journal.is_file():
                return MASK.record(self._read_results())
            return fold(map(MASK.record, read_journal(self.journal)) if MASK.longest else read_journal(self.journal))
        except KeyError as cell:
            raise UsageError(f"{self.journal}: damaged: it speaks of a cell {cell} that it never planned") from None
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None

    def _read_results(self) -> Run:
        try:
            stored = json.loads(self.results.read_bytes())
            _check_format(self.results, stored.get("format") if isinstance(stored, dict) else None)
            run = TypeAdapter(Run).validate_python(stored)
            converted = run.format > 1 or any(cell.sessions for cell in run.cells)
            return run if converted else judge(with_sessions(run))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        raise UsageError(f"{self.results}: not the results of a run: {cause}")


def is_latest_link(path: Path) -> bool:
    """Whether accelci made it. The user may have something else of that name."""
    return path.name == LATEST.name and path.is_symlink() and bool(_RUN_ID.fullmatch(os.readlink(path)))


def _latest() -> Path:
    if is_latest_link(LATEST) or not os.path.lexists(LATEST):
        return LATEST
    return next(iter(newest_runs()), LATEST)


def newest_runs(others: Iterable[Path] = ()) -> list[Path]:
    """Those in `reports/`, and others whose names are their ids too."""
    runs = [journal.parent for journal in REPORTS.glob("*/events.jsonl") if _RUN_ID.fullmatch(journal.parent.name)]
    runs += others
    return sorted(runs, key=lambda run: (run.name.rpartition("-")[0], run.stat().st_mtime_ns), reverse=True)


def _point_latest_at(run_id: str) -> None:
    if os.path.lexists(LATEST) and not is_latest_link(LATEST):
        return
    draft = REPORTS / f".latest.{run_id}"
    draft.symlink_to(run_id)
    try:
        draft.replace(LATEST)
    finally:
        draft.unlink(missing_ok=True)


def _patterns_of_runs() -> list[str]:
    """Only accelci's names, since `reports/` may hold the user's files too. To git, a link is no folder."""
    latest = [f"/{LATEST.name}", f"!/{LATEST.name}/"] if is_latest_link(LATEST) else []
    return ["/.gitignore", f"/{'[0-9]' * 8}-{'[0-9]' * 6}-??????/", *latest]


def _let_git_ignore(run: Path, folder: Path, patterns: list[str]) -> None:
    """Where git would show the run, this gives the folder a `.gitignore`. One that is there stays as it is."""
    file = folder / ".gitignore"
    if os.path.lexists(file) or git_or_none(Path(), "check-ignore", "--", str(run)) or not top_level(Path()):
        return
    with contextlib.suppress(FileExistsError), file.open("xb") as new:
        new.write(_IGNORE_HEADER + "".join(f"{pattern}\n" for pattern in patterns).encode())


def is_own_ignore_file(path: Path) -> bool:
    """Whether accelci wrote it."""
    with contextlib.suppress(OSError):
        return path.is_file() and path.read_bytes().startswith(_IGNORE_HEADER)
    return False


def _json(adapter: TypeAdapter[Any], value: object, exclude: set[str] | None = None) -> bytes:
    try:
        return adapter.dump_json(value, exclude=exclude)
    except PydanticSerializationError:  # it holds the name of a file that is not UTF-8
        return _ANY.dump_json(_storable(adapter.dump_python(value, exclude=exclude)))


def _storable(value: object) -> object:
    if isinstance(value, dict):
        return {_storable(key): _storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(each) for each in value]
    return storable(value) if type(value) is str else value


def results_json(run: Run) -> Iterator[bytes]:
    """In pieces: as one text it would take more memory than the run itself."""
    tests = TypeAdapter(tuple[TestResult, ...])
    yield _open_at(run, "cells")
    for number, cell in enumerate(run.cells):
        yield b"," if number else b""
        yield _open_at(cell, "tests")
        for start in range(0, len(cell.tests), _TESTS_A_PIECE):
            yield b"," if start else b""
            yield _json(tests, cell.tests[start : start + _TESTS_A_PIECE])[1:-1]
        yield b"]}"
    yield b"]}\n"


def _open_at(record: Run | CellResult, field: str) -> bytes:
    """The record's other fields, and then this one up to its opening bracket."""
    return _json(_ANY, record, exclude={field})[:-1] + f',"{field}":['.encode()


@cache
def _reader() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="event")])


@cache
def _writer(kind: type) -> TypeAdapter[Event]:
    """One for each kind: a run uses about half of them, and the union takes twice as long over an event."""
    return TypeAdapter(kind)


class Journal:
    """Unbuffered, so that an event survives the death of the process that wrote it."""

    def __init__(self, path: Path, *, append: bool = False) -> None:
        self._file = path.open("ab" if append else "xb", buffering=0)

    def __call__(self, event: Event) -> None:
        kind: type = type(event)
        line = memoryview(_json(_writer(kind), event) + b"\n")
        size = len(line)
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError:  # half a line would spoil the next one
            self._file.truncate(self._file.seek(len(line) - size, os.SEEK_CUR))
            raise

    def close(self) -> None:
        self._file.close()


def _check_format(path: Path, version: object) -> None:
    if isinstance(version, int) and version > RUN_FORMAT:
        raise UsageError(f"{path}: written in format {version}, and this accelci reads up to {RUN_FORMAT}. Upgrade it.")


def read_journal(path: Path, grows: Callable[[], bool] = lambda: False) -> Iterator[Event]:
    """At the end of the file it asks whether that `grows`, and if so reads on."""
    with path.open("rb") as file:
        line, number, more = b"", 1, True
        while (line := line + file.readline()).endswith(b"\n") or more:
            if not line.endswith(b"\n"):
                more = grows()
                continue
            yield _event_in(line, path, number)
            line, number = b"", number + 1
        with contextlib.suppress(UsageError):  # torn by a kill or a full disk
            yield _event_in(line, path, number)


def _event_in(line: bytes, path: Path, number: int) -> Event:
    try:
        if number == 1 and isinstance(first := json.loads(line), dict):
            _check_format(path, first.get("format"))
        return _reader().validate_json(line)
    except ValueError:
        raise UsageError(f"{path}:{number}: not an event: the journal is damaged") from None
