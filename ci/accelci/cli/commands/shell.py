from typing import Annotated

import typer

from accelci.cli.planning import WorkflowArgument
from accelci.names import DEFAULT_WORKFLOW


def shell(
    workflow: WorkflowArgument = DEFAULT_WORKFLOW,
    name: Annotated[str | None, typer.Argument(metavar="[TEST]", help="The test whose width the lease gets.")] = None,
    test: Annotated[str | None, typer.Option("--test", metavar="NAME", help="The same as TEST.")] = None,
    cell: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the one where the test failed in the latest run.")
    ] = None,
    command: Annotated[str | None, typer.Option("--command", "-c", help="Run this, not an interactive shell.")] = None,
) -> None:
    """Open a shell under a lease, with a test's image, environment and width. Exits as the shell does."""
    from accelci.app.shell import visit
    from accelci.cli.options import workflow_and_tests

    workflow, tests = workflow_and_tests(workflow, [each for each in (name, test) if each])
    raise typer.Exit(visit(workflow, tests, cell, command))
