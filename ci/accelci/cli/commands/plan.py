import os
from typing import Annotated

import typer

from accelci.cli.planning import (
    BaseOption,
    CellOption,
    ChangedSinceOption,
    HostedOnlyOption,
    RunnerOption,
    SuiteOption,
    UntrustedOption,
    WorkflowArgument,
    trusted_ref_of,
)
from accelci.names import DEFAULT_WORKFLOW


def plan(
    workflow: WorkflowArgument = DEFAULT_WORKFLOW,
    suite: SuiteOption = None,
    runner: RunnerOption = None,
    cell: CellOption = None,
    changed_since: ChangedSinceOption = None,
    hosted_only: HostedOnlyOption = False,
    untrusted: UntrustedOption = False,
    base: BaseOption = None,
    github_matrix: Annotated[
        bool, typer.Option("--github-matrix", help="Print a matrix for GitHub Actions: one job per runner.")
    ] = False,
) -> None:
    """Show the cells, and why any is left out."""
    from accelci.app.estimate import estimate
    from accelci.app.plan import plan_for
    from accelci.model import Selection
    from accelci.plan.jobs import as_matrix, as_step_outputs, jobs_of
    from accelci.plan.show import as_table
    from accelci.report.text import inert_json

    selection = Selection(
        suites=tuple(suite or ()),
        runners=tuple(runner or ()),
        cells=tuple(cell or ()),
        changed_since=changed_since,
        hosted_only=hosted_only,
    )
    planned = plan_for(workflow, selection, trusted_ref=trusted_ref_of(untrusted, base))
    print(inert_json(as_matrix(jobs_of(planned))) if github_matrix else as_table(planned))
    if not github_matrix and (expected := estimate(planned, workflow)):
        print(expected)
    if github_matrix and os.environ.get("GITHUB_OUTPUT"):
        from accelci.github.job import set_outputs

        set_outputs(as_step_outputs(planned))
