"""The commands that work on finished runs."""

import gc
import json
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from accelci.cli import options
from accelci.cli.project import Project
from accelci.errors import UsageError
from accelci.names import DEFAULT_WORKFLOW
from accelci.report.text import log_safe_json

_MARKDOWN_BYTES = 60_000  # it then fits a comment on GitHub


def merge(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT", help="Runs' folders, result files, folders to search, or globs.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The new run's folder. It must be new or empty.")],
    baseline: options.Baseline = None,
) -> None:
    """Make one run of runs and of other tools' result files."""
    from accelci.app.merge import merge_and_report
    from accelci.cli.console import Console

    # Nearly all that is made lives to the end, so looking for garbage among it only costs time.
    gc.set_threshold(100_000, 50, 100)
    with Console() as console:
        raise Exit(merge_and_report(inputs, out, console, baseline))


def report(
    run: options.Run = None,
    baseline: options.Baseline = None,
    show: Annotated[bool, Option("--open", help="Show the page in a browser.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print the summary as Markdown, and write nothing.")] = False,
) -> None:
    """Rebuild a run's reports, and print its summary. With --baseline, only print the comparison."""
    import webbrowser

    from accelci.app.finalize import against_baseline, rebuild_reports
    from accelci.app.inspection import so_far
    from accelci.cli.console import Console
    from accelci.report.markdown import as_markdown
    from accelci.results.folder import RunFolder

    if baseline and show:
        raise UsageError("--baseline changes no page, so it cannot go with --open. `accelci merge` makes a new one.")
    project = Project.with_runs()
    folder, baseline = RunFolder.open(project.run(run)), project.run(baseline)
    if folder.is_live and not (baseline or markdown or show):
        print("\n".join(so_far(folder)))
        return
    if markdown:
        shown = against_baseline(folder.load(), baseline) if baseline else folder.load()
        print(as_markdown(shown, folder, commit=None, link=None, most_bytes=_MARKDOWN_BYTES))
        return
    with Console(annotate_job=False) as console:
        if baseline:
            console.summary(against_baseline(folder.load(), baseline), folder)
        else:
            rebuild_reports(folder, console)
    if show and not webbrowser.open(folder.page.resolve().as_uri()):
        hint = f"Copy {folder.page} to a machine that has one: it needs nothing else."
        print(f"No browser was found here. {hint}", file=sys.stderr)


def history(
    test: Annotated[str | None, Argument(metavar="TEST", help="Show the record of this name or glob.")] = None,
    add: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Record this run, or the runs in this folder. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show this project's flakiest and slowest tests, and its failures by card."""
    from accelci.app.history import add_to_history, history_data, history_lines
    from accelci.cli.console import Console

    if add and test:
        raise UsageError(f"--add takes one folder, and no test. Repeat it for more: --add {add[0]} --add {test}")
    if add and as_json:
        raise UsageError("--add prints no JSON. Leave --json out.")
    test = test and Project().name(test)
    if as_json:
        print(log_safe_json(json.dumps(history_data(test), indent=2)))
        return
    with Console() as console:
        for line in add_to_history(add) if add else history_lines(test):
            console.say(line)


class CommentWhen(str, Enum):
    """The values of `--comment`."""

    always = "always"
    failures = "failures"
    never = "never"


class WhichCells(str, Enum):
    """The values of `--cell-statuses`."""

    auto = "auto"
    all = "all"
    none = "none"


def publish(
    run: options.Run = None,
    repo: options.Repo = None,
    sha: Annotated[str | None, Option(help="The commit. By default the event's, or else the run's.")] = None,
    pr: Annotated[int | None, Option(metavar="N", min=1, help="The pull request. By default the event's.")] = None,
    checks: Annotated[bool, Option("--checks", help="Also post a check run, with annotations.")] = False,
    comment: Annotated[CommentWhen, Option(help="When to comment on the pull request.")] = CommentWhen.always,
    cell_statuses: Annotated[
        WhichCells, Option(help="Which cells get a status. `auto` spares the rate limit.")
    ] = WhichCells.auto,
    no_issue: Annotated[bool, Option("--no-issue", help="Keep no issue for a nightly run that does not pass.")] = False,
    workflow: Annotated[
        Path, Option(metavar="FILE", help="For a fork's run, the base branch's workflow, from the repository's top.")
    ] = DEFAULT_WORKFLOW,
    report_url: options.ReportUrl = None,
    missing: Annotated[
        str | None, Option(metavar="WORKFLOW_NAME", help="There is no run: post that its results were lost.")
    ] = None,
    pending: Annotated[
        str | None, Option(metavar="WORKFLOW_NAME", help="There is no run yet: post that one has started.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would be sent, and send nothing.")] = False,
) -> None:
    """Post a run to GitHub: statuses, a comment and a check run. Reads GITHUB_TOKEN and GITHUB_API_URL."""
    from accelci.app.publish import Destination, Request
    from accelci.cli.console import Console
    from accelci.github.job import set_outputs

    for flag, name in (("--missing", missing), ("--pending", pending)):
        if name is not None and (run or not name.strip()):
            raise UsageError(f"{flag} takes a workflow's name, and stands for a run, so give no RUN with it.")
    if missing and pending:
        raise UsageError("give either --missing or --pending.")
    with Console() as console:
        to = Destination(repo, console.say, report_url)
        asked = Request(
            sha=sha,
            pr=pr,
            checks=checks,
            comment=comment.value,
            cells=cell_statuses.value,
            issue=not no_issue,
            workflow=workflow,
        )
        if missing:
            publication = to.of_lost_run(missing, asked)
        elif pending:
            publication = to.of_started_run(pending, asked)
        else:
            publication = to.of_run(Project.with_runs().run(run), asked)
        if dry_run:
            console.say("\n".join(publication.preview()))
        else:
            if publication.outdated:
                set_outputs("outdated=true\n")
            publication.post(to.api(), console.say)
