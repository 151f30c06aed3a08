"""What an Actions job shows of a run: its summary, annotations, log groups and step outputs."""

import os
import secrets
from collections import Counter
from collections.abc import Iterator

from accelci.errors import MachineError
from accelci.github.annotations import annotation_of, causes_of
from accelci.github.context import in_actions, report_link
from accelci.model import OUTCOMES, Run
from accelci.report.findings import CellTest, details_of, failed_attempts
from accelci.report.markdown import as_markdown
from accelci.report.output import standard_output
from accelci.report.text import log_safe, plural
from accelci.results.folder import RunFolder

_SUMMARY_BYTES = 1024 * 1024  # of one step; a longer one is dropped whole
_RUN_SUMMARY_BYTES = 200_000
_LEAST_SUMMARY_BYTES = 10_000
_ERRORS_SHOWN = 10  # by GitHub, of one step
_GROUPS = 20
_GROUP_BYTES = 16_000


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
        where = {"file": note.path, "line": str(note.line)} if note.path else {}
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
