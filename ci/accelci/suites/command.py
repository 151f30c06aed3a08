"""Kind `command`: one program, whose exit status decides, together with any result files that it writes."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelci.config.shell import with_arguments
from accelci.errors import UsageError
from accelci.model import FAILURES, Attempt, TestResult
from accelci.names import first_match
from accelci.results.verdict import worst_result
from accelci.suites.base import DEFAULT_TIMEOUT, Driver, Kind, LeaseContext, Order, Test, in_shell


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
        context.spawn(self._argv())
        ending = context.wait(suite.timeout or DEFAULT_TIMEOUT)
        attempt = ending.as_attempt("the command")
        if suite.results:
            attempt = self._checked_against_results(test, attempt, before)
        context.record.finished(test.id, attempt, ending.exit.output)
        context.report_leaks(ending, test.id)

    def _argv(self) -> list[str]:
        suite = self.context.suite
        assert suite.command
        more = [*suite.args, *suite.paths]
        if isinstance(suite.command, str):
            return in_shell(with_arguments(suite.command, more))
        return [*suite.command, *more]

    def _checked_against_results(self, test: Test, attempt: Attempt, before: dict[str, list[int]]) -> Attempt:
        found, problems = self._fresh_results(before)
        for inner in found:
            name = f"{inner.id} (in the results)" if inner.id == test.id else inner.id
            attempts = inner.attempts or (Attempt(outcome=inner.outcome, message=inner.message),)
            if inner.outcome != "flaky":
                attempts = tuple(each for each in attempts if each.outcome == inner.outcome)[-1:] or attempts
            for each in attempts:
                counted = replace(each, outcome="error") if each.outcome == "not_run" else each
                self.context.record.finished(name, counted, again=each is not attempts[-1])
        failing = [inner.id for inner in found if inner.outcome in (*FAILURES, "not_run")]
        muted = [pattern for names in self.context.suite.mute for pattern in names.patterns]
        if attempt.outcome == "error":
            return attempt
        if problems:
            return replace(attempt, outcome="error", message="; ".join(filter(None, [*problems, attempt.message])))
        if attempt.outcome == "passed" and failing:
            return replace(attempt, outcome="error", message=f"it exited 0, but its results show {failing[0]} failing")
        if attempt.outcome == "failed" and not failing:
            return replace(attempt, outcome="error", message=f"its results show no failure, but {attempt.message}")
        if failing and all(first_match(muted, name) for name in failing):
            return replace(attempt, outcome="passed", message="")
        if all(inner.outcome == "skipped" for inner in found):
            return replace(attempt, outcome="skipped", message="its results show no test that ran")
        return attempt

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
