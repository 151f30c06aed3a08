"""The options of the commands that talk to GitHub."""

from typing import TYPE_CHECKING, Annotated

import typer

from accelci.errors import UsageError

if TYPE_CHECKING:
    from accelci.github.live import LiveStatuses
    from accelci.github.target import Target
    from accelci.model import RunInfo

RepoOption = Annotated[
    str | None, typer.Option("--repo", metavar="OWNER/NAME", help="The repository. By default GITHUB_REPOSITORY.")
]
PullOption = Annotated[
    int | None, typer.Option("--pr", metavar="N", min=1, help="The pull request. By default the event's.")
]
PublishOption = Annotated[bool, typer.Option("--publish", help="Post statuses to GitHub while the run goes.")]
ReportUrlOption = Annotated[
    str | None, typer.Option("--report-url", metavar="URL", help="Where statuses link to. By default the Actions run.")
]


def live_statuses(
    info: "RunInfo", publish: bool, report_url: str | None, repo: str | None = None, known: "Target | None" = None
) -> "LiveStatuses | None":
    """`known` is the pull request that an earlier run was fetched from."""
    if not publish:
        if report_url:
            raise UsageError("--report-url is where the statuses link to, so it needs --publish.")
        return None
    from accelci.app.publish import Destination

    return Destination(known.repository if known else repo, report_url).live(info, known)
