"""Looking at runs, which changes none of them: `watch`, `logs`, `runs` and `compare`."""

import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from accelci import events
from accelci.dispatch.jobs import Build
from accelci.errors import MachineError, UsageError
from accelci.masking.mask import MASK
from accelci.model import Run
from accelci.names import matches, probably_meant
from accelci.report import findings
from accelci.report.tally import EventLines, Tally, count_line
from accelci.report.text import spelled
from accelci.results.comparison import RunBaseline, compare
from accelci.results.folder import RunFolder, file_name, newest_runs, read_journal, socket_of

_LOOK_SECONDS = 0.1
_STACKS_SECONDS = 30.0


def follow(folder: RunFolder, display: events.Emit) -> None:
    """Gives it each event, until the run has written its reports or has died."""

    def grows() -> bool:
        time.sleep(_LOOK_SECONDS)
        return folder.is_live

    while not folder.journal.exists() and grows():
        pass
    for event in read_journal(folder.journal, grows):
        display(MASK.record(event))


def stacks(folder: RunFolder) -> str:
    if not folder.is_live:
        raise UsageError(f"the run in {folder.path} is not running. `accelci logs TEST` shows the stacks of a hang.")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_STACKS_SECONDS)
        try:
            connection.connect(socket_of(folder.load_so_far().info.id))
            answer = connection.makefile("rb").read()
        except OSError as error:
            raise MachineError(f"the run does not answer ({error}). Ask on the machine that started it.") from None
    if not answer:
        raise UsageError("only the run's own user and root may see its stacks.")
    return answer.decode(errors="replace")


def so_far(folder: RunFolder) -> Iterator[str]:
    """Of a live run."""
    tally = Tally()
    lines = EventLines(tally)
    for event in map(MASK.record, read_journal(folder.journal)):
        yield from (f"{line.label:<8} {line.text}" for line in lines.lines(event))
        tally(event)
    yield f"RUNNING: {count_line(tally, time.time())}"
    yield "Its reports come as it ends. `accelci watch` follows it."


def logs(folder: RunFolder, name: str, cell: str | None) -> Iterator[str]:
    """Each attempt of the tests with that name: its cause, its traceback and all that it printed."""
    run = folder.load_so_far()
    tests = [(each.name, test) for each in run.cells if cell in (None, each.name) for test in each.tests]
    chosen = [pair for pair in tests if pair[1].id == name] or [pair for pair in tests if matches(name, pair[1].id)]
    unfinished = _unfinished_logs(folder)
    chosen_logs = {key: log for key, log in unfinished.items() if cell in (None, key[0]) and matches(name, key[1])}
    if name == Build.name and not chosen and not (chosen_logs and folder.is_live):
        yield from _build_logs(folder, [each.name for each in run.cells if cell in (None, each.name)])
        return
    if not chosen and not chosen_logs:
        meant = probably_meant(name, (test.id for _, test in tests))
        hint = f" Did you mean {meant!r}?" if meant else ""
        raise UsageError(f"run {spelled(run.info.id)} has no test {name!r}{f' in {cell}' if cell else ''}.{hint}")
    for where, test in chosen:
        title = f"--- {spelled(where)}  {spelled(test.id)}"
        if not test.attempts and (where, test.id) not in chosen_logs:
            yield f"{title}: {'waiting' if folder.is_live and test.outcome == 'not_run' else test.message}"
        for attempt in test.attempts:
            yield f"{title}: {findings.attempt_in_words(attempt)}"
            parts = (_whole(folder, attempt.log), findings.details_of(attempt) or attempt.message)
            yield from filter(None, parts)
    for (where, test_id), log in chosen_logs.items():
        yield f"--- {spelled(where)}  {spelled(test_id)}: so far"
        yield _whole(folder, log)


def _build_logs(folder: RunFolder, cells: list[str]) -> Iterator[str]:
    """A build that passed has no result, so only the names of its logs show it."""
    pattern = f"{file_name(Build.name)}.*.log"
    found = [(cell, log) for cell in cells for log in sorted(folder.path.glob(f"logs/{file_name(cell)}/{pattern}"))]
    if not found:
        raise UsageError(f"the run in {folder.path} has no build that printed anything.")
    for cell, log in found:
        yield f"--- {spelled(cell)}  {Build.name}"
        yield _whole(folder, str(log.relative_to(folder.path)))


def _unfinished_logs(folder: RunFolder) -> dict[tuple[str, str], str]:
    """By cell and test: those of the tests that run, or that ran as the run was killed, and of builds."""
    found = {}
    for event in read_journal(folder.journal) if folder.journal.is_file() else ():
        if isinstance(event, events.LogOpened):
            found[event.cell, event.test] = event.log
        elif isinstance(event, events.AttemptFinished | events.StepFailed):
            found.pop((event.cell, event.test if isinstance(event, events.AttemptFinished) else event.step), None)
    return found


def _whole(folder: RunFolder, log: str | None) -> str:
    path = folder.log_path(log)
    return folder.log_tail(log, path.stat().st_size) if path else ""


@dataclass(frozen=True, kw_only=True)
class ListedRun:
    """One run, as `runs --json` prints it."""

    id: str
    folder: str
    verdict: str  # or `running`, `killed` or `damaged`
    started: float | None = None
    seconds: float | None = None
    branch: str | None = None
    commit: str | None = None
    tests: tuple[str, ...] = ()  # the names that it was given
    summary: str


def list_runs(most: int) -> Iterator[ListedRun]:
    """The newest first."""
    for folder in map(RunFolder, newest_runs()[:most]):
        is_live = folder.is_live
        try:
            run = folder.load_so_far()
        except UsageError as error:
            yield ListedRun(id=folder.path.name, folder=str(folder.path), verdict="damaged", summary=str(error))
            continue
        info, has_no_end = run.info, run.verdict == "cancelled" and run.signal is None
        yield ListedRun(
            id=info.id,
            folder=str(folder.path),
            verdict="running" if is_live else "killed" if has_no_end else run.verdict,
            started=info.started,
            seconds=run.seconds,
            branch=info.branch,
            commit=info.commit,
            tests=info.selection.tests,
            summary=findings.run_in_words(run),
        )


def compared(old: RunFolder | None, new: RunFolder) -> Run:
    """`new`, with the labels and changes that it has against `old`, by default the run before it."""
    if old is None:
        earlier = [path for path in newest_runs() if path.name != new.path.name]
        if not earlier:
            raise UsageError("there is no other run in reports/ to compare with. Name two runs.")
        old = RunFolder(earlier[0])
    run = new.load()
    return replace(run, comparison=compare(run, RunBaseline(old.load())))
