"""What Actions shows of a run: annotations where it failed, and a job's summary, log groups and step outputs."""

import os
import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from accelci.errors import MachineError
from accelci.github.context import in_actions, report_link
from accelci.model import OUTCOMES, Attempt, Run
from accelci.report.findings import CellTest, by_cause, details_of, failed_attempts, findings_of
from accelci.report.markdown import as_markdown, within_bytes
from accelci.report.output import standard_output
from accelci.report.text import log_safe, plural, printable, spelled
from accelci.results.folder import RunFolder

_TITLE_BYTES = 255
_MESSAGE_BYTES = 2_000
_DETAILS_BYTES = 8_000
_OTHERS_NAMED = 5
_PATH_CHARACTERS = 1_000
_SUMMARY_BYTES = 1024 * 1024  # of one step; a longer one is dropped whole
_RUN_SUMMARY_BYTES = 200_000
_LEAST_SUMMARY_BYTES = 10_000
_ERRORS_SHOWN = 10  # by GitHub, of one step
_GROUPS = 20
_GROUP_BYTES = 16_000


@dataclass(frozen=True, kw_only=True, slots=True)
class Annotation:
    """A failure, and the line where it happened. The fields have the API's names."""

    path: str | None  # in the repository
    start_line: int
    title: str
    message: str
    raw_details: str


def causes_of(run: Run) -> list[list[CellTest]]:
    return by_cause(findings_of(run).failures)


def annotation_of(group: list[CellTest]) -> Annotation:
    """One for all the failures that share a cause."""
    first, others = group[0], group[1:]
    attempt = next(reversed(failed_attempts(first.test)), Attempt(outcome=first.test.outcome))
    message = within_bytes(printable(first.test.message).strip() or first.test.outcome, _MESSAGE_BYTES)
    if others:
        names = "\n".join(within_bytes(entry.name, _TITLE_BYTES) for entry in others[:_OTHERS_NAMED])
        more = f"\nand {len(others) - _OTHERS_NAMED:,} more" if len(others) > _OTHERS_NAMED else ""
        message += f"\n\n{len(others):,} more with this cause:\n{names}{more}"
    return Annotation(
        path=path_of(group),
        start_line=attempt.line if attempt.line and 0 < attempt.line < 2**31 else 1,
        title=within_bytes(f"{spelled(first.cell)}: {spelled(first.test.id)}", _TITLE_BYTES),
        message=message,
        raw_details=within_bytes(printable(details_of(attempt)), _DETAILS_BYTES),
    )


def path_of(group: list[CellTest]) -> str | None:
    """None for a file outside the repository, such as an installed package's."""
    file = next((attempt.file for attempt in reversed(failed_attempts(group[0].test))), None)
    if not file or not file.isprintable() or len(file) > _PATH_CHARACTERS:
        return None
    path = PurePosixPath(file)
    return None if path.is_absolute() or ".." in path.parts else str(path)


def report_to_job(run: Run, folder: RunFolder) -> None:
    """Does nothing outside Actions. A fault here costs a warning, and never the verdict."""
    if not in_actions(os.environ):
        return
    output = standard_output()
    for variable, text in (("GITHUB_OUTPUT", _outputs), ("GITHUB_STEP_SUMMARY", _summary)):
        try:
            if path := os.environ.get(variable):
                with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(text(run, folder))
        except OSError as error:
            output.say(f"warning: cannot write to {variable}: {error.strerror}")
    causes = causes_of(run)
    for group in causes[:_GROUPS]:
        output.write(_log_group(group[0], folder))
    output.write("".join(_annotations(causes)))


def set_outputs(lines: str) -> None:
    """For outputs that later jobs cannot do without. Does nothing outside a step."""
    if path := os.environ.get("GITHUB_OUTPUT"):
        try:
            with open(path, "a", encoding="utf-8") as file:
                file.write(lines)
        except OSError as error:
            raise MachineError(f"cannot write the step's outputs to {path}: {error.strerror}") from None


def _outputs(run: Run, folder: RunFolder) -> str:
    counts = Counter(test.outcome for cell in run.cells for test in cell.tests)
    end = secrets.token_hex(16)
    lines = [f"verdict={run.verdict}", f"tests={counts.total()}", *(f"{name}={counts[name]}" for name in OUTCOMES)]
    path = str(folder.path.absolute())
    return "\n".join([*lines, f"folder={path}" if path.isprintable() else f"folder<<{end}\n{path}\n{end}", ""])


def _summary(run: Run, folder: RunFolder) -> str:
    room = min(_RUN_SUMMARY_BYTES, _SUMMARY_BYTES - os.path.getsize(os.environ["GITHUB_STEP_SUMMARY"]) - 2)
    if room < _LEAST_SUMMARY_BYTES:
        standard_output().say("warning: this step's summary is full, so the run is left out of it")
        return ""
    return f"\n{as_markdown(run, folder, commit=None, link=report_link(os.environ, None), most_bytes=room)}\n"


def _log_group(entry: CellTest, folder: RunFolder) -> str:
    for attempt in failed_attempts(entry.test)[-1:]:
        parts = [details_of(attempt)[-_GROUP_BYTES:], folder.log_tail(attempt.log, _GROUP_BYTES)]
        if text := "\n\n".join(filter(None, parts)):
            title = f"The end of the output of {entry.name[:300]}"
            return f"{_command('group', title)}{log_safe(text)}\n::endgroup::\n"
    return ""


def _annotations(causes: list[list[CellTest]]) -> Iterator[str]:
    for note in map(annotation_of, causes[:_ERRORS_SHOWN]):
        where = {"file": note.path, "line": str(note.start_line)} if note.path else {}
        yield _command("error", note.message, **where, title=note.title)
    if left := sum(map(len, causes[_ERRORS_SHOWN:])):
        yield _command("notice", f"The annotations leave out {plural(left, 'failure')}. See the job's summary.")


def _command(name: str, message: str, **properties: str) -> str:
    listed = ",".join(f"{key}={_escaped(value, ':,')}" for key, value in properties.items())
    return f"::{name}{' ' if listed else ''}{listed}::{_escaped(message)}\n"


def _escaped(text: str, also: str = "") -> str:
    text = log_safe(text)
    for character in f"%\r\n{also}":
        text = text.replace(character, f"%{ord(character):02X}")
    return text
