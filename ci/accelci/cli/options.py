"""The options of the commands that make or read a run."""

import os
from pathlib import Path
from typing import Annotated

import typer

from accelci.names import DEFAULT_WORKFLOW

_YAML = (".yaml", ".yml")

RunArgument = Annotated[
    Path | None, typer.Argument(metavar="[RUN]", help="A run's folder, or its id. By default the latest.")
]
OutOption = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="The new run's folder. By default reports/ID.")
]
FailFastOption = Annotated[bool, typer.Option("--fail-fast", help="Stop at the first failure.")]
MaxFailuresOption = Annotated[
    int | None, typer.Option("--max-failures", metavar="N", min=1, help="Stop after N failures.")
]
BaselineOption = Annotated[
    Path | None, typer.Option("--baseline", metavar="RUN", help="Compare with this run, not with the history.")
]


def workflow_and_tests(first: Path, tests: list[str]) -> tuple[Path, list[str]]:
    """`accelci run tests/test_comm.py` leaves the workflow out."""
    is_test = first.suffix == ".py" or "::" in str(first) or not (first.suffix in _YAML or os.path.isfile(first))
    return (DEFAULT_WORKFLOW, [str(first), *tests]) if is_test and DEFAULT_WORKFLOW.is_file() else (first, tests)
