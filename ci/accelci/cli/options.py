"""The arguments and options that several commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from accelci.cli import completion
from accelci.errors import UsageError

Workflow = Annotated[
    Path, Argument(metavar="WORKFLOW", autocompletion=completion.test_paths, help="The workflow file.")
]
Run = Annotated[
    Path | None,
    Argument(metavar="RUN", autocompletion=completion.runs, help="A run's folder, or its id. By default the latest."),
]

Suites = Annotated[
    list[str] | None,
    Option(
        "--suite",
        metavar="NAME",
        autocompletion=completion.names_of("suite"),
        help="Only this suite, and what it needs. Repeatable.",
    ),
]
Runners = Annotated[
    list[str] | None,
    Option(
        "--runner",
        metavar="NAME",
        autocompletion=completion.names_of("runner"),
        help="Only the cells on this runner. Repeatable.",
    ),
]
Cells = Annotated[
    list[str] | None,
    Option(
        "--cell",
        metavar="NAME",
        autocompletion=completion.names_of("name"),
        help="Only this cell, and what it needs. Repeatable.",
    ),
]
ChangedSince = Annotated[str | None, Option(metavar="REF", help="Only what the changes since REF affect.")]
HostedOnly = Annotated[
    bool, Option("--hosted-only", help="Leave out the cells that need a runner labelled self-hosted.")
]
Event = Annotated[
    str | None, Option(metavar="NAME", help="The event for suites' triggers. By default the Actions job's.")
]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="NAME", help="A label for suites' triggers. Repeatable.")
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
Baseline = Annotated[
    Path | None,
    Option(metavar="RUN", autocompletion=completion.runs, help="Compare with this run, not with the history."),
]
Names = Annotated[
    list[str] | None,
    Argument(
        metavar="TEST", autocompletion=completion.test_paths, help="Only the tests with these names, paths or globs."
    ),
]
Keywords = Annotated[str | None, Option("-k", metavar="EXPRESSION", help="Choose by name, as in pytest.")]
Marks = Annotated[str | None, Option("-m", metavar="EXPRESSION", help="Choose by mark, as in pytest.")]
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


def choosing(keywords: str | None, marks: str | None) -> tuple[str, ...]:
    """As pytest's arguments."""
    return tuple(word for flag, value in (("-k", keywords), ("-m", marks)) if value for word in (flag, value))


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
