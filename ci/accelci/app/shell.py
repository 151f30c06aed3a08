"""`accelci shell`: a run of one cell in which a shell takes the place of the tests."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from accelci.app.execute import prepare_run, run_plan
from accelci.app.workspace import Workspace
from accelci.backends.source import NOT_SOURCE
from accelci.dispatch.jobs import CustomJob
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.errors import MachineError, UsageError
from accelci.events import Emit
from accelci.git import GitError, git_bytes
from accelci.model import FAILURES, Run, Selection
from accelci.names import first_match
from accelci.plan.cells import Cell, Plan
from accelci.results.folder import RunFolder, new_run_id
from accelci.results.state import state_folder
from accelci.results.verdict import exit_status
from accelci.suites.base import LeaseContext


def open_shell(
    workspace: Workspace,
    tests: list[str],
    cell: str | None,
    session: Callable[[LeaseContext], int],
    listener: Emit,
    options: Options | None = None,
) -> int:
    """Calls `session` on the lease, or on that of each node, and returns its exit status."""
    whole, latest = workspace.plan(), _latest_run()
    cell = cell or _likeliest_cell(whole, latest, tests)
    # Of the suites that it needs, only those that hand it files must run first.
    done = [each.info.suite for each in whole.cells if not each.suite.handed_on]
    plan = workspace.plan(Selection(cells=(cell,), tests=tuple(tests)), done)
    statuses: list[int] = []
    host = _last_host(latest, cell, tests)

    def in_lease(context: LeaseContext) -> None:
        with _keeping_edits(context, plan.selected[-1]):
            statuses.append(session(context))

    options = replace(options or Options(), custom_job=CustomJob(plan.selected[-1].name, in_lease, host))
    run = run_plan(prepare_run(workspace, plan, options), Cancellation(), listener)
    if statuses or run.verdict == "cancelled":
        return max(statuses) if statuses else exit_status(run)
    causes = [f"{test.id}: {test.message}" for each in run.cells for test in each.tests if test.outcome != "passed"]
    if not causes:
        raise UsageError(f"{cell} has no test that matches {tests[0]!r}")
    raise MachineError(f"no shell could be opened. {causes[-1]}")


@contextlib.contextmanager
def _keeping_edits(context: LeaseContext, cell: Cell) -> Iterator[None]:
    """A copy of the source goes when the shell ends, so what was written there is brought out first."""
    copy, checkout = context.suite.source, cell.suite.source
    if cell.runner.backend == "local" and copy == checkout:
        yield
        return
    before = context.agent.list_files(copy, ["*", ".*"])
    yield
    after = context.agent.list_files(copy, ["*", ".*"])
    # The names come from where the code under test runs.
    unwanted = {"/", "..", ".git", *NOT_SOURCE}
    names = {name for name in after if after[name] != before.get(name) and unwanted.isdisjoint(Path(name).parts)}
    with contextlib.suppress(GitError):  # it ignores none of them, or there is no repository
        ignored = git_bytes(checkout, ["check-ignore", "-z", "--stdin"], os.fsencode("\0".join(names)))
        names -= {*os.fsdecode(ignored).split("\0")}
    if names:
        folder = state_folder() / "edits" / new_run_id()
        folder.mkdir(0o700, parents=True)
        for name in names:
            context.agent.get(copy / name, folder / name)
            (folder / name).chmod(after[name][0] & 0o755 | 0o600)
        text = f"The shell worked in a copy of the source. The {len(names)} file(s) that it changed are in {folder}"
        context.record.notice("info", text)


def _latest_run() -> Run | None:
    with contextlib.suppress(UsageError):
        return RunFolder.open(None).load_so_far()
    return None


def _likeliest_cell(plan: Plan, latest: Run | None, tests: list[str]) -> str:
    names = [cell.name for cell in plan.cells]
    seen = [
        (test.outcome not in FAILURES, cell.name)
        for cell in (latest.cells if latest else ())
        for test in cell.tests
        if cell.name in names and first_match(tests, test.id)
    ]
    if seen or len(names) == 1:
        return min(seen)[1] if seen else names[0]
    raise UsageError(f"say with --cell where the shell is to open. Choose from: {', '.join(names)}.")


def _last_host(latest: Run | None, cell: str, tests: list[str]) -> str | None:
    """Where the test ran in the latest run, by preference where it failed."""
    ran = [test for each in (latest.cells if latest else ()) if each.name == cell for test in each.tests]
    attempts = [attempt for test in ran if first_match(tests, test.id) for attempt in reversed(test.attempts)]
    return min(attempts, key=lambda attempt: attempt.outcome not in FAILURES).host if attempts else None
