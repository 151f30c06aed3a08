"""The command that searches for the cause of a failure."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from accelci.cli import options
from accelci.cli.project import Project
from accelci.errors import UsageError
from accelci.names import DEFAULT_WORKFLOW

_NOT_FOUND = 3


def bisect(
    workflow: options.Workflow = DEFAULT_WORKFLOW,
    name: Annotated[str | None, Argument(metavar="TEST", help="The test that fails.")] = None,
    good: Annotated[str | None, Option(metavar="REF", help="By default its last pass in the history.")] = None,
    bad: Annotated[str | None, Option(metavar="REF", help="By default HEAD.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Search for a loss in this metric.")] = None,
    over: Annotated[str | None, Option(metavar="AXIS", help="Search this axis's values.")] = None,
    order: Annotated[bool, Option("--order", help="Search for the polluting test.")] = False,
    new_failures: Annotated[bool, Option("--new-failures", help="Search for those of a run.")] = False,
    run: Annotated[Path | None, Option("--run", metavar="RUN", help="The run that failed.")] = None,
    cell: Annotated[str | None, Option(metavar="NAME", help="By default where it failed.")] = None,
    budget: Annotated[str, Option(metavar="TIME", help="No round starts after this much card time.")] = "8h",
    max_trials: Annotated[int, Option(metavar="N", min=2, help="The most trials.")] = 300,
    untrusted: options.Untrusted = False,
    base: options.Base = None,
    as_json: options.Json = False,
) -> None:
    """Find what makes a test fail. Exits 0 if it is found, and 3 if not."""
    import dataclasses
    import json

    from accelci.app.bisect.new_failures import bisect_new_failures
    from accelci.app.bisect.request import Request
    from accelci.app.bisect.searches import find_culprit
    from accelci.app.clean import read_limit
    from accelci.app.workspace import Workspace
    from accelci.config.forms import Duration
    from accelci.dispatch.run import Cancellation
    from accelci.masking.mask import MASK
    from accelci.report.bisection import answer_lines
    from accelci.report.text import log_safe_json

    project, workflow, tests = Project.of(workflow, [name] if name else [])
    if sum(map(bool, (metric, over, order, new_failures))) > 1:
        raise UsageError("give only one of --metric, --over, --order and --new-failures.")
    if new_failures and (tests or good or bad or cell or untrusted):
        raise UsageError("--new-failures takes the tests and the commits from the run, so name none of them.")
    if not new_failures and len(tests) != 1:
        raise UsageError("name one test, as in `accelci bisect tests/test_ops.py::test_add`.")
    if metric and not good:
        raise UsageError("--metric compares each commit with a good one. Name that with --good.")
    if order and (good or bad):
        raise UsageError("--order searches the source as it is now, so give no --good or --bad.")
    request = Request(
        workspace=Workspace.for_tests(workflow, tests, options.trusted_ref_of(untrusted, base)),
        test=tests[0] if tests else "",
        good=good,
        bad=bad,
        metric=metric,
        axis=over,
        order=order,
        run=project.run(run),
        cell=cell,
        card_seconds=read_limit("--budget", budget, Duration),
        most_trials=max_trials,
        cancel=Cancellation(),
        say=lambda text: print(text, file=sys.stderr, flush=True),
    )
    answers = [*bisect_new_failures(request)] if new_failures else [find_culprit(request)]
    if as_json:
        records = [dataclasses.asdict(MASK.record(answer)) for answer in answers]
        print(log_safe_json(json.dumps(records if new_failures else records[0], indent=2)))
    elif answers:
        print("\n".join(line for answer in answers for line in answer_lines(answer)))
    found = answers and all(answer.culprit for answer in answers)
    raise Exit(128 + request.cancel.signal if request.cancel.signal else 0 if found else _NOT_FOUND)
