"""What the reports say of a failure's cause: a bisection's answer, or that the order of the tests is to be searched."""

from typing import NamedTuple

from accelci.model import FAILURES, RunInfo, TestResult
from accelci.names import DEFAULT_WORKFLOW
from accelci.report.findings import CellTest, Findings
from accelci.report.text import one_line, shell_word

ORDER_TITLE = "Order is the suspect: failed after other tests, and passed alone"


class Note(NamedTuple):
    """One line about a test."""

    entry: CellTest
    text: str


def culprits(found: Findings) -> list[Note]:
    return [Note(entry, one_line(culprit.summary, 400)) for entry in found.failures if (culprit := entry.test.culprit)]


def _order_is_suspect(test: TestResult) -> bool:
    failed = [attempt for attempt in test.attempts if attempt.outcome in FAILURES]
    passed_alone = any(each.outcome == "passed" and each.process and not each.tests_before for each in test.attempts)
    return passed_alone and bool(failed) and all(attempt.tests_before for attempt in failed)


def order_commands(info: RunInfo, found: Findings) -> list[Note]:
    return [
        Note(entry, command_line("bisect", info, entry.cell, "--order", entry.test.id))
        for entry in (*found.failures, *found.flaky)
        if _order_is_suspect(entry.test)
    ]


def command_line(command: str, info: RunInfo, cell: str, *words: str) -> str:
    """For that cell of the run's workflow."""
    file = (info.workflow_file or str(DEFAULT_WORKFLOW)).removeprefix("./")
    where = [] if info.paths else [*([file] if file != str(DEFAULT_WORKFLOW) else []), "--cell", cell]
    trust = ["--untrusted", "--base", info.trusted_ref or "BASE"] if info.untrusted else []
    return " ".join(map(shell_word, ["accelci", command, *where, *trust, *words]))
