"""`results.json`, in pieces: as one text it would take more memory than the run itself."""

from collections.abc import Iterator

from pydantic import TypeAdapter
from pydantic_core import to_json

from accelci.model import CellResult, Run, TestResult

_TESTS_A_PIECE = 1_000


def results_json(run: Run) -> Iterator[bytes]:
    tests = TypeAdapter(tuple[TestResult, ...])
    yield _open_at(run, "cells")
    for number, cell in enumerate(run.cells):
        yield b"," if number else b""
        yield _open_at(cell, "tests")
        for start in range(0, len(cell.tests), _TESTS_A_PIECE):
            yield b"," if start else b""
            yield tests.dump_json(cell.tests[start : start + _TESTS_A_PIECE])[1:-1]
        yield b"]}"
    yield b"]}\n"


def _open_at(record: Run | CellResult, field: str) -> bytes:
    """The record's other fields, and then this one up to its opening bracket."""
    return to_json(record, exclude={field}, inf_nan_mode="null")[:-1] + f',"{field}":['.encode()
