"""What a run is compared with: each cell's earlier results, from the history or from another run's folder."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from accelci.model import FAILURES, Baseline, CellResult, Outcome, Run, RunInfo, Selection, TestResult

RECORD_RUNS = 20
_CAUSE_CHARACTERS = 200


class BaselineResult(NamedTuple):
    """A test's result in one run. `not_run` is no result."""

    outcome: Outcome
    seconds: float = 0.0
    commit: str | None = None
    cause: str = ""
    step: bool = False


@dataclass(frozen=True)
class CellBaseline:
    """One cell's results on the base branch."""

    baseline: Baseline
    latest: Mapping[str, BaselineResult]
    whole: bool  # whether a test that `latest` lacks did not exist
    versions: Mapping[str, Mapping[str, str]]
    record: Callable[[str], Sequence[BaselineResult]]  # a test's latest results, oldest first
    recently_flaky: Container[str] = ()  # tests whose flakiness is forgotten unless this run's labels keep it


class BaselineSource(Protocol):
    """Finds each cell's baseline."""

    def cell(self, cell: CellResult) -> CellBaseline | None: ...


def failed_and_passed(test: TestResult) -> bool:
    """It both failed and passed: on a retry, or under `--repeat`."""
    return test.outcome == "flaky" or (
        test.outcome in FAILURES and any(attempt.outcome == "passed" for attempt in test.attempts)
    )


def baseline_result(test: TestResult, commit: str | None) -> BaselineResult:
    passes = [attempt.seconds for attempt in test.attempts if attempt.outcome == "passed"]
    seconds = passes[-1] if passes else test.attempts[-1].seconds if test.attempts else 0.0
    if test.outcome == "passed":
        return BaselineResult("passed", seconds, commit, "", test.step)
    cause = test.message.strip().partition("\n")[0][:_CAUSE_CHARACTERS]
    return BaselineResult("flaky" if failed_and_passed(test) else test.outcome, seconds, commit, cause, test.step)


def asks_for_whole_cells(selection: Selection) -> bool:
    return replace(selection, suites=(), runners=(), cells=(), hosted_only=False, repeat=1) == Selection()


def is_whole(cell: CellResult, info: RunInfo) -> bool:
    """Whether it names every test that the cell has. A step that failed, such as collection, may hide some."""
    hidden = any(test.step and test.outcome != "failed" for test in cell.tests)
    return cell.listed and not hidden and asks_for_whole_cells(info.selection)


class RunBaseline:
    """One run. What that run's own labels say of the runs before it is kept, so a chain of baselines has a memory."""

    def __init__(self, run: Run) -> None:
        info = run.info
        self._run = run
        branch = info.lineage.branch if info.lineage else info.branch
        self.baseline = Baseline(source="run", run=info.id, branch=branch, commit=info.commit)
        self._cells = {cell.name: cell for cell in run.cells}
        self._labels = {(label.cell, label.test): label for label in run.comparison.labels}

    def cell(self, cell: CellResult) -> CellBaseline | None:
        held = self._cells.get(cell.name) or self._only_foreign_cell(cell)
        if held is None:
            return None
        latest = {test.id: baseline_result(test, self._run.info.commit) for test in held.tests}

        def record(test: str) -> list[BaselineResult]:
            if (result := latest.get(test)) is None or result.outcome == "not_run":
                return []
            label = self._labels.get((held.name, test))
            since = label.commit if label and label.kind == "already_failing" else None
            earlier = (
                [BaselineResult(outcome, 0, since if outcome in FAILURES else None) for outcome in label.record]
                if label
                else []
            )
            return [*earlier, result][-RECORD_RUNS:]

        recently_flaky = {test for test in latest if any(result.outcome == "flaky" for result in record(test))}
        return CellBaseline(
            self.baseline, latest, is_whole(held, self._run.info), held.versions, record, recently_flaky
        )

    def _only_foreign_cell(self, cell: CellResult) -> CellResult | None:
        """Another tool's cell is named after its file, and `before.xml` is the baseline of `after.xml`."""
        if self._run.info.workflow_file is None and len(self._run.cells) == 1:
            [only] = self._run.cells
            if not {test.id for test in only.tests}.isdisjoint(test.id for test in cell.tests):
                return only
        return None
