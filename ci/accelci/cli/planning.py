"""What the commands that read a workflow share: their options, and the way to a plan."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelci.errors import UsageError

if TYPE_CHECKING:
    from accelci.model import Selection
    from accelci.plan.cells import Plan

DEFAULT_WORKFLOW = Path("accelci.yaml")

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


def plan_for(workflow: Path, selection: "Selection", done: Collection[str] = ()) -> "Plan":
    """`done` names the suites whose results an earlier run holds."""
    from accelci.plan.load import load_plan
    from accelci.suites import PRESET_KINDS
    from accelci.vendors import VENDORS

    if workflow == DEFAULT_WORKFLOW and not workflow.exists():
        raise UsageError(f"there is no {workflow} in this folder. Write one, or give the path of a workflow.")
    return load_plan(workflow, selection, vendors=VENDORS, presets=PRESET_KINDS, done=done)
