from typing import Annotated

import typer

from accelci.cli.planning import (
    DEFAULT_WORKFLOW,
    CellOption,
    ChangedSinceOption,
    RunnerOption,
    SuiteOption,
    WorkflowArgument,
    plan_for,
)


def plan(
    workflow: WorkflowArgument = DEFAULT_WORKFLOW,
    suite: SuiteOption = None,
    runner: RunnerOption = None,
    cell: CellOption = None,
    changed_since: ChangedSinceOption = None,
    github_matrix: Annotated[
        bool, typer.Option("--github-matrix", help="Print a matrix for GitHub Actions: one job per runner.")
    ] = False,
) -> None:
    """Show the cells, and why any is left out."""
    from accelci.model import Selection
    from accelci.plan.show import as_github_matrix, as_table

    selection = Selection(
        suites=tuple(suite or ()), runners=tuple(runner or ()), cells=tuple(cell or ()), changed_since=changed_since
    )
    planned = plan_for(workflow, selection)
    print(as_github_matrix(planned) if github_matrix else as_table(planned))
