from pathlib import Path
from typing import Annotated

import typer


def publish(
    run: Annotated[Path | None, typer.Argument(help="A run's folder or id. By default the latest.")] = None,
    repo: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="By default GITHUB_REPOSITORY.")] = None,
    sha: Annotated[str | None, typer.Option(help="The commit. By default the event's, or else the run's.")] = None,
    report_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the statuses link to. By default the Actions run.")
    ] = None,
    pr: Annotated[int | None, typer.Option(hidden=True)] = None,
    checks: Annotated[bool, typer.Option("--checks", hidden=True)] = False,
) -> None:
    """Post a run to GitHub as commit statuses. Reads GITHUB_TOKEN and GITHUB_API_URL."""
    import contextlib
    import os

    from accelci.errors import UsageError
    from accelci.github.client import Client
    from accelci.github.context import find_target, report_link
    from accelci.github.publisher import post_statuses
    from accelci.github.statuses import statuses_of
    from accelci.report.output import standard_output
    from accelci.report.text import plural
    from accelci.results.folder import RunFolder

    if pr is not None or checks:
        missing = "--checks (check runs)" if checks else "--pr (a comment on the pull request)"
        raise UsageError(f"{missing} is not built yet. Leave it out to post commit statuses.")
    results = RunFolder.open(run).load()
    statuses = statuses_of(results)
    target = find_target(os.environ, repository=repo, commit=sha, tested=results.info.commit)
    link = report_link(os.environ, report_url)
    output = standard_output()
    try:
        with contextlib.closing(Client(os.environ, output.say)) as client:
            post_statuses(client, target, statuses, link, output.say)
        if results.info.selection.tests:
            output.say("The run was narrowed by test names, so it posts only the cells that failed.")
        elif results.info.selection.narrowed:
            output.say("The run was narrowed, so it posts no overall status.")
        posted = plural(len(statuses), "status", "statuses")
        output.say(f"Posted {posted} to {target.repository} at {target.commit[:12]}.")
    finally:
        output.finish()
