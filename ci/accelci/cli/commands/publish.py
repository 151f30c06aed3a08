from enum import Enum
from typing import Annotated

import typer

from accelci.cli.github_options import PullOption, RepoOption, ReportUrlOption
from accelci.cli.options import RunArgument
from accelci.errors import UsageError


class When(str, Enum):
    always = "always"
    failures = "failures"
    never = "never"


def publish(
    run: RunArgument = None,
    repo: RepoOption = None,
    sha: Annotated[str | None, typer.Option(help="The commit. By default the event's, or else the run's.")] = None,
    pr: PullOption = None,
    checks: Annotated[bool, typer.Option("--checks", help="Also post a check run, with annotations.")] = False,
    comment: Annotated[When, typer.Option(help="When to comment on the pull request.")] = When.always,
    report_url: ReportUrlOption = None,
    missing: Annotated[
        str | None, typer.Option(metavar="WORKFLOW_NAME", help="There is no run: post that its results were lost.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be sent, and send nothing.")] = False,
) -> None:
    """Post a run to GitHub: statuses, a comment and a check run. Reads GITHUB_TOKEN and GITHUB_API_URL."""
    from accelci.app.publish import Destination
    from accelci.report.output import standard_output

    if missing is not None and (run or not missing.strip()):
        raise UsageError("--missing takes a workflow's name, and stands for a run, so give no RUN with it.")
    output = standard_output()
    try:
        to = Destination(repo, report_url)
        if missing is None:
            publication = to.of_run(run, sha, pr, checks=checks, comment=comment.value)
        else:
            publication = to.of_lost_run(missing, sha, pr, commenting=comment != When.never)
        if dry_run:
            output.say("\n".join(publication.preview()))
        else:
            publication.post(to.api(), output.say)
    finally:
        output.finish()
