"""The commands that plan and run tests."""

import contextlib
import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from accelci.cli import options
from accelci.cli.project import Project
from accelci.cli.suite_arguments import with_suite_arguments, workspace_for
from accelci.errors import UsageError
from accelci.names import DEFAULT_WORKFLOW


def run(
    context: Context,
    workflow: options.Workflow = DEFAULT_WORKFLOW,
    names: options.Names = None,
    suite: options.Suites = None,
    runner: options.Runners = None,
    cell: options.Cells = None,
    test: Annotated[list[str] | None, Option(metavar="NAME", help="The same as TEST. Repeatable.")] = None,
    keywords: options.Keywords = None,
    marks: options.Marks = None,
    verbosity: Annotated[
        int, Option("-v", count=True, metavar="", show_default=False, help="Longer failure messages, as in pytest.")
    ] = 0,
    failed: Annotated[bool, Option("--lf", "--last-failed", help="Only what failed and has not passed since.")] = False,
    show_output: options.ShowOutput = False,
    pdb: options.Pdb = False,
    changed_since: options.ChangedSince = None,
    hosted_only: options.HostedOnly = False,
    event: options.Event = None,
    label: options.Labels = None,
    with_runs: Annotated[
        list[Path] | None,
        Option("--with", metavar="RUN", help="Take what is needed from this run, or folder of runs. Repeatable."),
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run the I-th of N parts of each cell. `merge` joins them.")
    ] = None,
    durations: Annotated[
        Path | None, Option(metavar="RUN", help="With --shard, balance by this run. Give every shard the same.")
    ] = None,
    untrusted: options.Untrusted = False,
    base: options.Base = None,
    low_priority: Annotated[
        bool, Option("--low-priority", help="Yield the cards to any other run that wants them.")
    ] = False,
    repeat: Annotated[
        int, Option(metavar="N", min=1, help="Run each test N times, and show how often it fails on each card.")
    ] = 1,
    in_order: Annotated[bool, Option("--in-order", help="Run the named tests on one worker, in that order.")] = False,
    against: Annotated[
        str | None, Option(metavar="REF", help="Compare metrics with this commit. `auto` is the merge base.")
    ] = None,
    publish: options.Publish = False,
    report_url: options.ReportUrl = None,
    fail_fast: options.FailFast = False,
    max_failures: options.MaxFailures = None,
    baseline: options.Baseline = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
) -> None:
    """Run a workflow, or some pytest files. Exits 0 if it passed, 1 if it failed, 3 if that cannot be said.

    Whatever follows -- is added to the suite's own arguments.
    """
    from accelci.app.last_failed import last_failed
    from accelci.app.run import for_debugging, only_pytest, plan_run, run_and_report
    from accelci.app.triggers import settle_triggers
    from accelci.app.workspace import Workspace
    from accelci.cli.console import Console
    from accelci.cli.terminal import DebuggerTerminal
    from accelci.dispatch.options import Options
    from accelci.model import Selection
    from accelci.plan.merge_base import changed_since_of

    _check_publishing(report_url, publish, pdb)
    project, workflow, tests = Project.of(workflow, [*(names or ()), *(test or ())], context.meta["suite_args"])
    choosing = options.choosing(keywords, marks)
    selection = Selection(
        suites=tuple(suite or ()),
        runners=tuple(runner or ()),
        cells=tuple(cell or ()),
        tests=tests,
        args=choosing,
        changed_since=changed_since_of(changed_since, workflow.parent),
        hosted_only=hosted_only,
        event=event,
        labels=tuple(label or ()),
        repeat=repeat,
    )
    how = Options(max_failures=1 if fail_fast else max_failures, low_priority=low_priority, in_order=in_order)
    if in_order and (repeat > 1 or not tests):
        raise UsageError("--in-order runs the tests that you name, each once. Name some, and leave out --repeat.")
    with Console(verbose, shows_output=show_output, prompts=pdb) as console:
        workspace = Workspace(workflow, options.trusted_ref_of(untrusted, base), project.path(out))
        selection = settle_triggers(workspace, selection, options.warn).selection
        selection = with_suite_arguments(project, workspace, selection, context.meta["suite_args"], verbosity)
        workspace, selection = workspace_for(
            project, workspace, selection, needs_no_path=bool(failed or selection.args)
        )
        selection = only_pytest(workspace, selection) if choosing or pdb or in_order else selection
        if failed:
            workspace, selection = last_failed(workspace, selection, console.say)
        if against is not None:
            from accelci.app.against import with_base

            selection = with_base(workspace, selection, against)
        earlier = [*filter(None, map(project.run, with_runs or ()))]
        planned, live = plan_run(workspace, selection, how, earlier, shard, project.run(durations)), None
        planned = for_debugging(planned, DebuggerTerminal()) if pdb else planned
        if publish:
            from accelci.app.publish import Destination  # `requests` is slow to import

            live = Destination(None, console.say, report_url).live(planned.info)
        raise Exit(run_and_report(planned, console, project.run(baseline), live))


def rerun(
    run: options.Run = None,
    cell: options.Cells = None,
    pr: Annotated[
        int | None, Option(metavar="N", min=1, help="Fetch this pull request's latest run, and use its tree.")
    ] = None,
    repo: options.Repo = None,
    publish: options.Publish = False,
    report_url: options.ReportUrl = None,
    from_comment: Annotated[
        bool, Option("--from-comment", help="In a job: act on the comment `/accelci rerun [CELL]`.")
    ] = False,
    show_output: options.ShowOutput = False,
    pdb: options.Pdb = False,
    fail_fast: options.FailFast = False,
    max_failures: options.MaxFailures = None,
    baseline: options.Baseline = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
) -> None:
    """Run what failed or never ran, into a new run that also holds the rest."""
    from accelci.app.publish import Destination, rerun_from_comment
    from accelci.app.rerun import PreviousRun, Rerun, fetched
    from accelci.app.run import for_debugging, run_and_report
    from accelci.cli.console import Console
    from accelci.cli.terminal import DebuggerTerminal
    from accelci.dispatch.options import Options

    if from_comment and any(
        [run, cell, pr, show_output, pdb, publish, report_url, fail_fast, max_failures, baseline, out]
    ):
        raise UsageError("--from-comment takes everything from the comment, so give it no other option.")
    if pr and run:
        raise UsageError("--pr fetches the run, so give no RUN with it.")
    _check_publishing(report_url, publish, pdb)
    project = Project.with_runs()
    run, baseline, out = project.run(run), project.run(baseline), project.path(out)
    with Console(verbose, shows_output=show_output, prompts=pdb) as console:
        if from_comment:
            return rerun_from_comment(repo, console.say)
        with fetched(repo, pr, console.say) if pr else contextlib.nullcontext(PreviousRun.open(run)) as previous:
            planned = Rerun(previous, cell or (), Options(max_failures=1 if fail_fast else max_failures), out).planned
            planned = for_debugging(planned, DebuggerTerminal()) if pdb else planned
            repo = previous.fetched.pull.repository if previous.fetched else repo
            live = Destination(repo, console.say, report_url).live(planned.info, previous.fetched) if publish else None
            raise Exit(run_and_report(planned, console, baseline, live))


def _check_publishing(report_url: str | None, publish: bool, pdb: bool) -> None:
    if publish and pdb:
        raise UsageError("a debugger can change what a test does, so --pdb cannot go with --publish.")
    if report_url and not publish:
        raise UsageError("--report-url is where the statuses link to, so it needs --publish.")


def shell(
    workflow: options.Workflow = DEFAULT_WORKFLOW,
    name: Annotated[str | None, Argument(metavar="TEST", help="The test whose width the lease gets.")] = None,
    test: Annotated[str | None, Option(metavar="NAME", help="The same as TEST.")] = None,
    cell: Annotated[
        str | None, Option(metavar="NAME", help="By default the one where the test failed in the latest run.")
    ] = None,
    command: Annotated[str | None, Option("--command", "-c", help="Run this, not an interactive shell.")] = None,
    devices: Annotated[int | None, Option(metavar="N", min=1, help="Reserve N cards, with no workflow.")] = None,
    ids: Annotated[str | None, Option(metavar="ID,...", help="Reserve these cards, with no workflow.")] = None,
    time: Annotated[str | None, Option("--for", metavar="TIME", help="For this long; by default 1h.")] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="What `status` says of the reservation.")] = None,
    vendor: Annotated[str | None, Option(metavar="V", help="Reserve this vendor's cards.")] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="Use the reserved cards in this image.")] = None,
    host: options.Host = None,
) -> None:
    """Open a shell where a test runs, or on reserved cards. Exits as the shell does."""
    from accelci.app.clean import read_limit
    from accelci.app.devices import host_named
    from accelci.app.reservation import Reservation, reserve
    from accelci.app.shell import open_shell
    from accelci.app.workspace import Workspace
    from accelci.cli.node_shells import NodeShells
    from accelci.cli.shell_session import attach, show_event
    from accelci.config.forms import Duration

    if not devices and ids is None:
        if time or reason or vendor or image or host:
            raise UsageError("--for, --reason, --vendor, --image and --host are for a reservation. Add --devices N.")
        _, workflow, tests = Project.of(workflow, [each for each in (name, test) if each])
        workspace = Workspace.for_tests(workflow, tests)
        raise Exit(open_shell(workspace, [*tests], cell, NodeShells(command).attach, show_event))
    if workflow != DEFAULT_WORKFLOW or name or test or cell:
        raise UsageError("a reservation uses no workflow. Leave out WORKFLOW, TEST and --cell.")
    if ids is not None and (devices or not re.fullmatch(r"[0-9]{1,6}(,[0-9]{1,6})*", ids)):
        raise UsageError("give either --devices with a count, or --ids with a list such as 4,5.")
    if not (seconds := read_limit("--for", time or "1h", Duration)):
        raise UsageError("--for must be more than zero.")
    chosen = sorted({*map(int, ids.split(","))}) if ids else []
    wanted = Reservation(
        host=host_named(host),
        count=devices or len(chosen),
        ids=chosen,
        vendor=vendor,
        image=image,
        seconds=seconds,
        reason=reason or "work by hand",
    )
    folder = None if image else Path.cwd()
    raise Exit(reserve(wanted, lambda context: attach(context, command, folder, seconds), show_event))


def plan(
    workflow: options.Workflow = DEFAULT_WORKFLOW,
    names: options.Names = None,
    each_test: Annotated[
        bool, Option("--tests", help="List each test, with its width and expected time. This builds and collects.")
    ] = False,
    suite: options.Suites = None,
    runner: options.Runners = None,
    cell: options.Cells = None,
    keywords: options.Keywords = None,
    marks: options.Marks = None,
    changed_since: options.ChangedSince = None,
    hosted_only: options.HostedOnly = False,
    event: options.Event = None,
    label: options.Labels = None,
    untrusted: options.Untrusted = False,
    base: options.Base = None,
    baseline: Annotated[Path | None, Option(metavar="RUN", help="With --tests, select by this run's record.")] = None,
    github_matrix: Annotated[
        bool, Option("--github-matrix", help="Print a matrix for GitHub Actions: one job per runner.")
    ] = False,
) -> None:
    """Show the cells, and why any is left out."""
    from accelci.app.plan import as_table, estimate
    from accelci.app.triggers import settle_triggers
    from accelci.app.workspace import Workspace
    from accelci.model import Selection
    from accelci.plan.merge_base import changed_since_of
    from accelci.plan.shards import as_matrix, as_step_outputs, jobs_of
    from accelci.report.text import log_safe_json

    project, workflow, tests = Project.of(workflow, names or [])
    choosing = options.choosing(keywords, marks)
    each_test = bool(each_test or tests or choosing)
    if each_test and github_matrix:
        raise UsageError("--github-matrix is of whole cells, so give no TEST, --tests, -k or -m with it.")
    selection = Selection(
        suites=tuple(suite or ()),
        runners=tuple(runner or ()),
        cells=tuple(cell or ()),
        tests=tests,
        args=choosing,
        changed_since=changed_since_of(changed_since, workflow.parent),
        hosted_only=hosted_only,
        event=event,
        labels=tuple(label or ()),
    )
    workspace = Workspace(workflow, options.trusted_ref_of(untrusted, base))
    selection, ignored = settle_triggers(workspace, selection, options.warn, may_ignore=github_matrix)
    workspace, selection = workspace_for(project, workspace, selection, needs_no_path=each_test)
    if each_test:
        from accelci.app.list_tests import list_tests
        from accelci.app.run import only_pytest

        selection = only_pytest(workspace, selection) if choosing else selection
        raise Exit(list_tests(workspace, selection, options.say, options.warn, project.run(baseline)))
    planned = workspace.plan(selection)
    print(log_safe_json(as_matrix([] if ignored else jobs_of(planned))) if github_matrix else as_table(planned))
    if not github_matrix and (expected := estimate(planned, workflow)):
        print(expected)
    if github_matrix and os.environ.get("GITHUB_OUTPUT"):
        from accelci.github.job import set_outputs

        set_outputs("ignored=true\n" if ignored else as_step_outputs(planned))
