from typing import Annotated

import typer

from accelci.cli.github_options import PublishOption, RepoOption, ReportUrlOption, live_statuses
from accelci.cli.options import BaselineOption, FailFastOption, MaxFailuresOption, OutOption, RunArgument
from accelci.cli.planning import CellOption
from accelci.errors import UsageError


def rerun(
    run: RunArgument = None,
    cell: CellOption = None,
    pr: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Fetch this pull request's latest run, and use its tree.")
    ] = None,
    repo: RepoOption = None,
    publish: PublishOption = False,
    report_url: ReportUrlOption = None,
    from_comment: Annotated[
        bool, typer.Option("--from-comment", help="In a job: act on the comment `/accelci rerun [CELL]`.")
    ] = False,
    fail_fast: FailFastOption = False,
    max_failures: MaxFailuresOption = None,
    baseline: BaselineOption = None,
    out: OutOption = None,
) -> None:
    """Run what failed or never ran, into a new run that also holds the rest."""
    import contextlib

    from accelci.app.publish import rerun_from_comment
    from accelci.app.rerun import Earlier, Rerun
    from accelci.app.rerun_pull import fetched
    from accelci.app.run import execute
    from accelci.dispatch.options import Options

    if from_comment:
        if any([run, cell, pr, publish, report_url, fail_fast, max_failures, baseline, out]):
            raise UsageError("--from-comment takes everything from the comment, so give it no other option.")
        rerun_from_comment(repo)
        return
    if pr and run:
        raise UsageError("--pr fetches the run, so give no RUN with it.")
    with fetched(repo, pr) if pr else contextlib.nullcontext(Earlier.here(run)) as earlier:
        again = Rerun(earlier, cell or (), out)
        live = live_statuses(again.info, publish, report_url, repo, earlier.target)
        most = 1 if fail_fast else max_failures
        options = Options(max_failures=most, settled=again.settled, enabled=again.enabled, portions=again.portions)
        compared = [earlier.run.comparison]
        raise typer.Exit(execute(again.plan, again.info, options, out, baseline, again.carry, live, compared))
