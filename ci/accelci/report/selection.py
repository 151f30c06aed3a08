"""What the reports say of selection by use. The page has its own words, in both languages."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from accelci.events import TestsChosen
from accelci.model import Run, TestChoice
from accelci.report.text import duration, one_line, plural
from accelci.results.selection import SelectionResult, selection_in
from accelci.results.skips import some

Row = tuple[str, str, str, str]  # a test's width, time, id and remark


def selections_of(run: Run) -> Iterator[tuple[str, SelectionResult]]:
    return ((cell.name, result) for cell in run.cells if (result := selection_in(cell)))


def selection_in_words(result: SelectionResult, quoted: Callable[[str], str] = str) -> str:
    """`quoted` gets all that may hold the user's words."""
    if result.why_whole:
        said = f"ran whole: {quoted(one_line(str(result.why_whole), 400))}"
    else:
        count = f"{len(result.left_out):,} of {plural(result.tests, 'test')}"
        saved = f"about {duration(sum(result.left_out.values()))} of card time"
        said = f"left out {count}, and saved {saved}"
        if not result.applied:
            said = f"ran whole. `auto` would have {said}"
    if result.missed:
        said += (
            f". It would have missed {plural(len(result.missed), 'failure')}: {quoted(one_line(some(result.missed)))}"
        )
    if (total := result.total).runs:
        said += f". Score: {total.missed:,} of {plural(total.failures, 'failure')} missed"
        said += f" in {plural(total.runs, 'whole run')}"
    return said


def choice_in_words(choice: TestChoice) -> str:
    """For `plan --tests`."""
    if choice.why_whole:
        return f"It runs whole: {one_line(str(choice.why_whole), 400)}."
    spared = f"{plural(len(choice.left_out), 'test')}, about {duration(sum(choice.left_out.values()))} of card time"
    verb = "leaves out" if choice.applied else "would leave out"
    return f"{'' if choice.applied else 'It runs whole. '}The record of {(choice.commit or '')[:8]} {verb} {spared}."


def with_reasons(rows: Iterable[Row], chosen: TestsChosen, times: Mapping[str, str]) -> list[Row]:
    """Adds why each test is in or out to the rows of `plan --tests`, and a row for each that is left out."""
    left_out, unused = chosen.choice.left_out, "the change touches nothing that it used"

    def why(test: str) -> str:
        if test in left_out:
            return f"would be out: {unused}"
        return f"in: {one_line(chosen.reasons.get(test, 'the cell runs whole'))}"

    shown = {test: (width, time, test, skip or why(test)) for width, time, test, skip in rows}
    absent = (test for test in left_out if test not in shown)
    return [*shown.values(), *(("-", times.get(test, "?"), test, f"out: {unused}") for test in absent)]
