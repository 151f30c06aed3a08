"""Puts a comparison into its run, where `fail_on_new_skips` can change the verdict."""

from dataclasses import replace

from accelci.events import RunCompared
from accelci.model import CellInfo, CellResult, Run, TestResult
from accelci.results.verdict import cell_verdict, run_verdict

NEW_SKIPS = "new skips"  # the step that fails under `fail_on_new_skips`
_NAMED = 5


def is_new_skips(test: TestResult) -> bool:
    return test.step and test.id == NEW_SKIPS


def with_comparison(run: Run, event: RunCompared) -> Run:
    """New skips turn a cell red through an entry of their own, so that JUnit, `rerun` and `merge` all see them."""
    run = replace(run, comparison=event.comparison, info=replace(run.info, lineage=event.lineage))
    strict = {cell.name: cell for cell in run.info.cells if cell.fail_on_new_skips}
    skips: dict[str, list[str]] = {}
    for change in event.comparison.changes:
        if change.kind == "now_skipped" and change.cell in strict:
            skips.setdefault(change.cell, []).append(change.test)
    if not skips:
        return run
    cells = tuple(_red(cell, strict[cell.name], skips[cell.name]) if cell.name in skips else cell for cell in run.cells)
    verdict = run.verdict if run.verdict == "cancelled" else run_verdict(cell.verdict for cell in cells)
    return replace(run, cells=cells, verdict=verdict)


def _red(cell: CellResult, info: CellInfo, skips: list[str]) -> CellResult:
    names = ", ".join(skips[:_NAMED]) + (f" and {len(skips) - _NAMED:,} more" if len(skips) > _NAMED else "")
    message = f"fail_on_new_skips is set, and what used to run now skips: {names}"
    step = TestResult(id=NEW_SKIPS, outcome="failed", message=message, step=True)
    tests = (*(test for test in cell.tests if not is_new_skips(test)), step)
    return replace(cell, tests=tests, verdict=cell_verdict(tests, fail_on_flaky=info.fail_on_flaky))
