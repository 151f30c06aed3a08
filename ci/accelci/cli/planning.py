"""What the commands that read a workflow share: their options, and the way to a plan."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelci.errors import UsageError

if TYPE_CHECKING:
    from accelci.plan.cells import Plan


WorkflowArgument = Annotated[Path, typer.Argument(metavar="[WORKFLOW]", help="The workflow file.")]
SuiteOption = Annotated[
    list[str] | None, typer.Option("--suite", metavar="NAME", help="Only this suite, and what it needs. Repeatable.")
]
RunnerOption = Annotated[
    list[str] | None, typer.Option("--runner", metavar="NAME", help="Only the cells on this runner. Repeatable.")
]
CellOption = Annotated[
    list[str] | None, typer.Option("--cell", metavar="NAME", help="Only this cell, and what it needs. Repeatable.")
]
ChangedSinceOption = Annotated[
    str | None, typer.Option("--changed-since", metavar="REF", help="Only what the changes since REF affect.")
]
HostedOnlyOption = Annotated[
    bool, typer.Option("--hosted-only", help="Leave out the cells that need a runner labelled self-hosted.")
]
UntrustedOption = Annotated[
    bool, typer.Option("--untrusted", help="The checkout is a fork's: take the runners from the base branch.")
]
BaseOption = Annotated[
    str | None,
    typer.Option("--base", metavar="REF", help="With --untrusted, the base. By default origin/$GITHUB_BASE_REF."),
]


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


def shard_of(plan: "Plan", shard: str | None, durations: Path | None) -> "Plan":
    from accelci.plan.shards import parse_shard, sharded
    from accelci.results.folder import RunFolder

    if shard is None:
        if durations:
            raise UsageError("--durations balances shards, so it needs --shard.")
        return plan
    try:
        record = RunFolder.open(durations).load() if durations else None
    except UsageError as error:
        raise UsageError(f"--durations: {error}") from None
    return sharded(plan, parse_shard(shard), record)
