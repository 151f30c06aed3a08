"""Where a command's text goes: messages, a run's progress and summary, and the log of `--verbose`."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from accelci.events import Emit, Notice
from accelci.model import Run
from accelci.report.output import Output, standard_output
from accelci.report.progress import progress
from accelci.report.text import spelled
from accelci.results.folder import RunFolder

_LOG_SECONDS = 0.5  # to write its last lines: Actions kills a cancelled job soon


class Console:
    """Owns standard output and the log for one command. A reader that stalls never holds up a run."""

    def __init__(
        self, verbose: bool = False, *, annotate_job: bool = True, shows_output: bool = False, prompts: bool = False
    ) -> None:
        self._shows_output, self._prompts = shows_output and not prompts, prompts  # a debugger shows it by itself
        self._annotate_job = annotate_job  # under GitHub Actions
        self._output = standard_output()
        self._log = _LogLines(self._output) if verbose else None
        self._finished = False

    def __enter__(self) -> "Console":
        if self._log:
            logging.getLogger("accelci").setLevel(logging.DEBUG)
            logging.getLogger("accelci").addHandler(self._log)
        return self

    def __exit__(self, *_: object) -> None:
        if self._log:
            logging.getLogger("accelci").removeHandler(self._log)
            self._log.output.drain(_LOG_SECONDS)
        if not self._finished:
            self._output.finish()

    def say(self, text: str) -> None:
        self._output.say(text)

    @contextlib.contextmanager
    def progress(self, folder: RunFolder) -> Iterator[Emit]:
        shown = progress(folder if self._shows_output else None, redraws=not self._prompts)
        with shown as display, self._log.above(display) if self._log else contextlib.nullcontext():
            yield display

    def summary(self, run: Run, folder: RunFolder) -> None:
        from accelci.github.job import report_to_job
        from accelci.report.summary import print_summary

        if self._annotate_job:
            report_to_job(run, folder)
        print_summary(run, folder)
        self._finished = True  # it has waited for the reader, no longer than a cancelled job can afford


class _LogLines(logging.Handler):
    """Writes each record to standard error as one line, so that users' text cannot pass for a record or a command."""

    def __init__(self, stdout: Output) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S"))
        self._shares_stdout = _stderr_is_stdout()
        # Two threads that write to one file would cut each other's lines.
        self.output = stdout if self._shares_stdout else Output(sys.stderr)
        self._display: Emit | None = None

    @contextlib.contextmanager
    def above(self, display: Emit) -> Iterator[None]:
        """The live view redraws the bottom of its terminal, so only it can put a line there."""
        self._display = display if self._shares_stdout and self.output.is_terminal else None
        try:
            yield
        finally:
            self._display = None

    def emit(self, record: logging.LogRecord) -> None:
        line = spelled(self.format(record))
        if display := self._display:
            display(Notice(level="info", text=line))
        else:
            self.output.say(line)


def _stderr_is_stdout() -> bool:
    try:
        return os.path.sameopenfile(1, 2)
    except OSError:  # one is closed
        return False
