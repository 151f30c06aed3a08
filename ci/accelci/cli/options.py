"""The arguments and options that several commands share."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from accelci.errors import UsageError
from accelci.names import DEFAULT_WORKFLOW


def _completing(role: str) -> Callable[[str], list[str]]:
    """For the shell: the names that the workflow has for suites, runners or cells."""

    def names(incomplete: str) -> list[str]:
        from accelci.app.workspace import Workspace
        from accelci.cli.project import project_folder

        with contextlib.suppress(UsageError):
            cells = Workspace(project_folder() / DEFAULT_WORKFLOW).plan().cells
            return sorted({name for cell in cells if (name := getattr(cell.info, role)).startswith(incomplete)})
        return []

    return names


Workflow = Annotated[Path, Argument(metavar="[WORKFLOW]", help="The workflow file.")]
Run = Annotated[Path | None, Argument(metavar="[RUN]", help="A run's folder, or its id. By default the latest.")]

Suites = Annotated[
    list[str] | None,
    Option(
        "--suite",
        metavar="NAME",
        autocompletion=_completing("suite"),
        help="Only this suite, and what it needs. Repeatable.",
    ),
]
Runners = Annotated[
    list[str] | None,
    Option(
        "--runner",
        metavar="NAME",
        autocompletion=_completing("runner"),
        help="Only the cells on this runner. Repeatable.",
    ),
]
Cells = Annotated[
    list[str] | None,
    Option(
        "--cell",
        metavar="NAME",
        autocompletion=_completing("name"),
        help="Only this cell, and what it needs. Repeatable.",
    ),
]
ChangedSince = Annotated[str | None, Option(metavar="REF", help="Only what the changes since REF affect.")]
HostedOnly = Annotated[
    bool, Option("--hosted-only", help="Leave out the cells that need a runner labelled self-hosted.")
]
Untrusted = Annotated[
    bool, Option("--untrusted", help="The checkout is a fork's: take the runners from the base branch.")
]
Base = Annotated[
    str | None, Option(metavar="REF", help="With --untrusted, the base. By default origin/$GITHUB_BASE_REF.")
]

Out = Annotated[Path | None, Option(metavar="DIR", help="The new run's folder. By default reports/ID.")]
FailFast = Annotated[bool, Option("--fail-fast", "-x", help="Stop at the first failure.")]
MaxFailures = Annotated[int | None, Option(metavar="N", min=1, help="Stop after N failures.")]
Baseline = Annotated[Path | None, Option(metavar="RUN", help="Compare with this run, not with the history.")]
Names = Annotated[
    list[str] | None, Argument(metavar="[TEST]...", help="Only the tests with these names, paths or globs.")
]
ShowOutput = Annotated[bool, Option("--show-output", "-s", help="Show what the tests print, as they print it.")]
Pdb = Annotated[bool, Option("--pdb", help="Stop in Python's debugger where a pytest test fails.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Verbose = Annotated[bool, Option("--verbose", help="Log each lease, worker, retry and decision to standard error.")]

Host = Annotated[
    str | None, Option(metavar="NAME", help="A host of accelci.yaml, or any ssh:// address; by default this one.")
]

Repo = Annotated[str | None, Option(metavar="OWNER/NAME", help="The repository. By default GITHUB_REPOSITORY.")]
Publish = Annotated[bool, Option("--publish", help="Post statuses to GitHub while the run goes.")]
ReportUrl = Annotated[str | None, Option(metavar="URL", help="Where statuses link to. By default the Actions run.")]


def say(text: str) -> None:
    print(text, flush=True)


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def trusted_ref_of(untrusted: bool, base: str | None) -> str | None:
    if not untrusted:
        if base is not None:
            raise UsageError("--base is for --untrusted. To select by change, use --changed-since.")
        return None
    if not base and not os.environ.get("GITHUB_BASE_REF"):
        raise UsageError(
            "--untrusted takes the runners from the base branch. Name it with --base, such as origin/main."
        )
    return base or f"origin/{os.environ['GITHUB_BASE_REF']}"
