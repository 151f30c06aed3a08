"""The kinds whose suite is one test: a `command`, or a launch of `torchrun` with a rank on each device."""

import re
import shlex
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelci.agent.wire import clip
from accelci.config.pipelines import with_checked_inline_script
from accelci.config.shell import first_words, with_arguments
from accelci.errors import UsageError
from accelci.model import FAILURES, Attempt, Case, TestResult
from accelci.protocol.client import Exit, JobMessage
from accelci.results.verdict import worst_result
from accelci.suites.base import DEFAULT_TIMEOUT, Driver, Kind, LeaseContext, Order, Test, in_shell
from accelci.suites.early_stops import ends_in_exit, odd_end, with_marker
from accelci.suites.endings import Ending, last_line
from accelci.suites.skip_files import with_skip_files

# The agent picks MASTER_PORT as it starts the job, and torchrun takes each option from a PET_ variable too.
_ON_THE_LEASED_PORT = 'export PET_MASTER_ADDR="$MASTER_ADDR" PET_MASTER_PORT="$MASTER_PORT"; exec "$@"'
_LOST_A_PEER = re.compile(rb"Connection (closed|reset) by (remote )?peer|remote process exited|Broken pipe")
_RED = (*FAILURES, "not_run")
_DETAILS_BYTES = 8 * 1024


class Command(Kind):
    """A suite that is one test: its command."""

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        return _CommandDriver(context)


class _CommandDriver(Driver):
    """Runs the command on a lease, and reads the result files that it wrote."""

    def run(self, order: Order) -> None:
        context, suite, [test] = self.context, self.context.suite, order.tests
        before = context.agent.list_files(suite.root, suite.results) if suite.results else {}
        context.record.started(test.id)
        marker = f"last-command-{uuid.uuid4().hex}"
        context.spawn(self._argv(marker))
        ending = context.wait(suite.timeout or DEFAULT_TIMEOUT)
        attempt, output = ending.as_attempt("the command"), ending.exit.output.decode(errors="replace")
        if suite.results:
            found, problems = self._fresh_results(before)
            self._record_found(test, found)
            attempt = _checked_against_results(attempt, found, problems)
            failing = [inner for inner in found if inner.outcome in _RED]
            if attempt.outcome == "failed" and all(map(self._is_muted, failing)):
                words = [suite.command] if isinstance(suite.command, str) else suite.command or ()
                odd = odd_end([*words, *suite.args], context.env, ending.exit.status or 0, output, len(failing))
                odd = odd or self._unfinished_script(marker)
                message = odd and f"only muted tests failed, but {odd}"
                attempt = replace(attempt, outcome="error" if odd else "passed", message=message)
        elif attempt.outcome == "passed" and output:
            from accelci.results.foreign import nothing_ran

            if why := nothing_ran(output):
                attempt = replace(attempt, outcome="skipped", message=why)
        context.record.finished(test.id, with_skip_files(context, attempt), ending.exit.output)
        context.report_leaks(ending, test.id)

    def _argv(self, marker: str) -> list[str]:
        suite = self.context.suite
        assert suite.command
        if not isinstance(suite.command, str):
            return with_checked_inline_script([*suite.command, *suite.args])
        script = with_arguments(suite.command, suite.args)
        if suite.results and suite.mute:
            script = with_marker(script, f"{self.context.agent.folder}/{marker}")
        return in_shell(script)

    def _is_muted(self, inner: TestResult) -> bool:
        """A step, such as an interrupt or a file that is cut off, is no test's own failure."""
        return not inner.step and any(names.patterns.matching(inner.id) for names in self.context.suite.mute)

    def _unfinished_script(self, marker: str) -> str:
        """A failed test tool ends a script at once, so it must be the last command, and the one that failed."""
        agent, suite = self.context.agent, self.context.suite
        if not isinstance(suite.command, str):
            return ""
        if not (started := agent.list_files(Path(agent.folder), [marker]).get(marker)):
            return "the script stopped before its last command"
        written = [changed for _, _, changed, _ in agent.list_files(suite.root, suite.results).values()]
        if max(written, default=0) < started[2] and not ends_in_exit(suite.command):
            return "the script's last command failed too"
        return ""

    def _record_found(self, test: Test, found: Sequence[TestResult]) -> None:
        for inner in found:
            name = f"{inner.id} (in the results)" if inner.id == test.id else inner.id
            attempts = inner.attempts or (Attempt(outcome=inner.outcome, message=inner.message),)
            if inner.outcome != "flaky":
                attempts = tuple(each for each in attempts if each.outcome == inner.outcome)[-1:] or attempts
            for each in attempts:
                counted = replace(each, outcome="error") if each.outcome == "not_run" else each
                counted = with_skip_files(self.context, counted, inner.id)
                self.context.record.finished(name, counted, again=each is not attempts[-1])

    def _fresh_results(self, before: dict[str, list[int]]) -> tuple[list[TestResult], list[str]]:
        from accelci.results.foreign import read_results

        agent, suite = self.context.agent, self.context.suite
        fresh: dict[str, None] = {}
        problems = []
        for pattern in suite.results:
            matched = agent.list_files(suite.root, [pattern])
            written = [name for name, stamp in matched.items() if before.get(name) != stamp]
            fresh.update(dict.fromkeys(written))
            if not written:
                stale = ": what is there is stale, left by an earlier run" if matched else ""
                problems.append(f"the command wrote no result file that matches {pattern}{stale}")
        found: dict[str, TestResult] = {}
        for name in fresh:
            with tempfile.TemporaryDirectory(prefix="accelci-") as folder:
                copy = Path(folder, Path(name).name)
                try:
                    agent.get(suite.root / name, copy)
                    results = read_results(copy, name=name)
                except (UsageError, OSError) as error:
                    problems.append(str(error))
                    continue
            for result in results:  # one rank's pass must not hide another's failure
                found[result.id] = worst_result([found.get(result.id, result), result])
        return [*found.values()], problems


def _checked_against_results(attempt: Attempt, found: Sequence[TestResult], problems: Sequence[str]) -> Attempt:
    failing = [inner.id for inner in found if inner.outcome in _RED]
    if attempt.outcome == "error":
        return attempt
    if problems:
        return replace(attempt, outcome="error", message="; ".join(filter(None, [*problems, attempt.message])))
    if attempt.outcome == "passed" and failing:
        return replace(attempt, outcome="error", message=f"it exited 0, but its results show {failing[0]} failing")
    if attempt.outcome == "failed" and not failing:
        return replace(attempt, outcome="error", message=f"its results show no failure, but {attempt.message}")
    if all(inner.outcome == "skipped" for inner in found):
        return replace(attempt, outcome="skipped", message="its results show no test that ran")
    return attempt


class Torchrun(Kind):
    """A suite that is one test: its launch."""

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        return _TorchrunDriver(context)


def _rank_command(context: LeaseContext) -> list[str]:
    """A Python script, or `-m MODULE`, needs no interpreter in front."""
    command, args = context.suite.command or context.suite.paths, context.suite.args
    at, first = first_words(command)[0] if isinstance(command, str) else (0, command[0])
    python = [context.python] if first == "-m" or first.endswith(".py") else []
    if isinstance(command, str):
        return in_shell(with_arguments(f"{command[:at]}{shlex.join(python)} {command[at:]}", args))
    return with_checked_inline_script([*python, *command, *args])


class _TorchrunDriver(Driver):
    """Starts the launch on a lease."""

    def run(self, order: Order) -> None:
        context, suite, [test] = self.context, self.context.suite, order.tests
        if context.width == 0:
            context.record.finished(test.id, Attempt(outcome="error", message="torchrun needs one device or more"))
            return
        torchrun = [context.python, "-m", "torch.distributed.run", f"--nproc_per_node={context.width}", "--no_python"]
        if context.node_count > 1:
            torchrun += [f"--nnodes={context.node_count}", f"--node_rank={context.node_rank}"]
        # Not on torchrun's command line: it takes `--m` for its own option, and rewrites `$$` and `$local_rank`.
        spec = {"command": _rank_command(context)}
        launch = _Launch(context, test.id)
        context.record.started(test.id)
        context.spawn(["/bin/sh", "-c", _ON_THE_LEASED_PORT, "sh", *torchrun, *context.helper("rank")], spec=spec)
        ending = context.wait(suite.timeout or DEFAULT_TIMEOUT, launch.on_message)
        attempt, log = launch.result(ending)
        of_ranks = [rank.output for rank in launch.ranks.values()]
        context.record.finished(test.id, with_skip_files(context, attempt), log, of_ranks=of_ranks)
        context.report_leaks(ending, test.id)


@dataclass(eq=False)
class _Rank:
    """One rank's output and exit."""

    number: int
    output: bytes = b""
    status: int | None = None  # None unless it ended by itself
    stopped: bool = False
    started: bool = True


@dataclass
class _Launch:
    """Collects what the ranks report, and decides the attempt from it."""

    context: LeaseContext
    test: str
    ranks: dict[int, _Rank] = field(default_factory=dict)  # by pid
    failed: list[_Rank] = field(default_factory=list)  # in the order of their exits

    def on_message(self, message: JobMessage) -> None:
        said = message.body
        if said.get("op") == "rank_started":
            self.ranks[message.pid] = _Rank(said["rank"])
        elif rank := self.ranks.get(message.pid):
            rank.output += message.output
            if said.get("op") == "rank_ended":
                rank.stopped = said["stopped"]
                rank.status = None if rank.stopped else said["status"]
                self.failed += [rank] if rank.status else []

    def result(self, ending: Ending) -> tuple[Attempt, bytes]:
        """The attempt, and its log: torchrun's own output, after that of the rank that failed first."""
        if self.failed and self.context.node_count > 1:  # it was ended for another node's sake, but had failed before
            ending = replace(ending, hang=None)
            for rank in self.ranks.values():
                rank.stopped |= rank.status is None
        cases = {rank: self._case(rank, ending) for rank in self._every_rank()}
        # A rank that only lost its peer can be out before the one that caused that.
        first = min(self.failed, key=lambda rank: bool(_LOST_A_PEER.search(rank.output[-4096:])), default=None)
        attempt = Attempt(outcome="passed", seconds=ending.seconds)
        if ending.hang:
            attempt = ending.as_error("torchrun")
        elif first:
            others = [str(rank.number) for rank in cases if rank in self.failed and rank is not first]
            also = f" (then rank{'s' * (len(others) > 1)} {', '.join(others)} failed too)" if others else ""
            case = cases[first]
            message = f"rank {first.number} failed first: {case.message}{also}"
            attempt = replace(attempt, outcome=case.outcome, message=message, details=case.details)
        elif lost := next((case for case in cases.values() if case.outcome in FAILURES), None):
            attempt = replace(attempt, outcome="error", message=f"{lost.name}: {lost.message}")
        elif not ending.clean:
            attempt = ending.as_error("torchrun")
            if "No module named 'torch'" in last_line(ending.exit.output):
                attempt = replace(attempt, message=self.context.lacks("torch"))
        elif sum(rank.status == 0 for rank in cases) != self.context.width:
            message = f"torchrun exited 0, but not all of its {self.context.width} ranks ran to their end"
            attempt = replace(attempt, outcome="error", message=message)
        elif all(case.outcome == "skipped" for case in cases.values()):
            attempt = replace(attempt, outcome="skipped", message=next(iter(cases.values())).message)
        shown = first or next((rank for rank in cases if rank.started), None)
        log = b"[accelci: rank %d]\n%b\n[accelci: torchrun]\n" % (shown.number, shown.output) if shown else b""
        return replace(attempt, cases=tuple(cases.values())), log + ending.exit.output

    def _every_rank(self) -> list[_Rank]:
        """One can fail, and torchrun end the others, before those have been heard from."""
        heard = self.ranks.values()
        first = self.context.node_rank * self.context.width
        unheard = set(range(first, first + self.context.width) if heard else ()) - {rank.number for rank in heard}
        return sorted([*heard, *(_Rank(number, started=False) for number in unheard)], key=lambda rank: rank.number)

    def _case(self, rank: _Rank, ending: Ending) -> Case:
        from accelci.results.foreign import nothing_ran

        name, text = f"rank {rank.number}", rank.output.decode(errors="replace")
        if not rank.started:
            return Case(name=name, outcome="not_run", message="the launch ended before it started")
        case = Case(name=name, outcome="passed", log=self.context.record.keep_log(f"{self.test} {name}", rank.output))
        if rank.status == 0:
            why = nothing_ran(text)
            return replace(case, outcome="skipped", message=why) if why else case
        if ending.hang:
            return replace(case, outcome="not_run", message="it was ended when the time was up")
        if rank.stopped:
            return replace(case, outcome="not_run", message="torchrun ended it")
        if rank.status is None:
            return replace(case, outcome="error", message="it vanished, together with the process that watched it")
        ended = Exit(status=rank.status, output=rank.output, out_of_memory=ending.exit.out_of_memory)
        attempt = Ending(exit=ended, seconds=0).as_attempt("it")
        return replace(case, outcome=attempt.outcome, message=attempt.message, details=clip(text, _DETAILS_BYTES))
