"""`events.jsonl`: one event a line, appended as it happens."""

import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from accelci.errors import UsageError
from accelci.events import Event
from accelci.model import RUN_FORMAT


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
        line = memoryview(_writer(kind).dump_json(event) + b"\n")
        size = len(line)
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError:  # half a line would spoil the next one
            self._file.truncate(self._file.seek(len(line) - size, os.SEEK_CUR))
            raise

    def close(self) -> None:
        self._file.close()


def check_format(path: Path, version: object) -> None:
    if isinstance(version, int) and version > RUN_FORMAT:
        raise UsageError(f"{path}: written in format {version}, and this accelci reads up to {RUN_FORMAT}. Upgrade it.")


def read_journal(path: Path) -> Iterator[Event]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if number == 1 and isinstance(first := json.loads(line), dict):
                    check_format(path, first.get("format"))
                yield _reader().validate_json(line)
            except (ValidationError, ValueError):
                if line.endswith(b"\n"):
                    raise UsageError(f"{path}:{number}: not an event: the journal is damaged") from None
                return  # torn by a kill or a full disk
