"""The commands that look at runs, and change nothing."""

import json
import signal
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from accelci.cli import completion, options
from accelci.cli.project import Project
from accelci.report.text import duration, log_safe_json, one_line, table


def watch(
    run: options.Run = None,
    stacks: Annotated[bool, Option("--stacks", help="Print where each running test is, once.")] = False,
) -> None:
    """Follow a live run, with what its tests print. Exits as the run does."""
    from accelci.app import inspection
    from accelci.cli.console import Console
    from accelci.report.progress import progress
    from accelci.results.folder import RunFolder
    from accelci.results.verdict import exit_status

    folder = RunFolder.open(Project.with_runs().run(run))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # it ends the watch, and not the run
    with Console(annotate_job=False) as console:
        if stacks:
            return console.say(inspection.stacks(folder))
        if folder.is_live:
            with progress(folder, since=time.time()) as display:
                inspection.follow(folder, display)
        console.summary(finished := folder.load(), folder)
    raise Exit(exit_status(finished))


def logs(
    test: Annotated[
        str,
        Argument(
            metavar="TEST",
            autocompletion=completion.test_paths,
            help="A test's name or a glob; or a step, such as `build`.",
        ),
    ],
    run: options.Run = None,
    cell: Annotated[str | None, Option(metavar="NAME", help="Only in this cell.")] = None,
) -> None:
    """Print all that a test printed, with its traceback, for each attempt."""
    from accelci.app import inspection
    from accelci.results.folder import RunFolder

    project = Project.with_runs()
    name = test if test == "build" else project.name(test)  # a folder often has that name too
    for text in inspection.logs(RunFolder.open(project.run(run)), name, cell):
        print(text)


def runs(
    last: Annotated[int, Option(metavar="N", min=1, help="How many to show.")] = 20,
    as_json: options.Json = False,
) -> None:
    """List the runs in reports/, the newest first."""
    from accelci.app.inspection import list_runs

    Project.with_runs()
    found = [*list_runs(last)]
    if as_json:
        return print(log_safe_json(json.dumps([*map(asdict, found)], indent=2)))
    rows = [
        (
            run.id,
            run.verdict,
            "-" if run.seconds is None else duration(run.seconds),
            " ".join(filter(None, [run.branch, (run.commit or "")[:8]])) or "-",
            one_line(" ".join(run.tests), 50) or "all",
            one_line(run.summary),
        )
        for run in found
    ]
    return print(
        "\n".join(table([("ID", "VERDICT", "TIME", "SOURCE", "TESTS", "RESULT"), *rows])) if rows else "No run yet."
    )


def compare(
    old: Annotated[
        Path | None,
        Argument(metavar="OLD", autocompletion=completion.runs, help="By default the run before the latest."),
    ] = None,
    new: Annotated[
        Path | None, Argument(metavar="NEW", autocompletion=completion.runs, help="By default the latest.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show what differs between two runs: new failures, and fixed, slower, added and removed tests."""
    from accelci.app.inspection import compared
    from accelci.report.summary import comparison_lines
    from accelci.results.folder import RunFolder

    project = Project.with_runs()
    run = compared(RunFolder.open(project.run(old)) if old else None, RunFolder.open(project.run(new)))
    print(log_safe_json(json.dumps(asdict(run.comparison), indent=2)) if as_json else "\n".join(comparison_lines(run)))
