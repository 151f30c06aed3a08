"""From a command's flags to what is published, and where."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from accelci.errors import UsageError
from accelci.github.client import connect
from accelci.github.context import Event, report_link, repository_of, run_link
from accelci.github.job import set_outputs
from accelci.github.live import LiveStatuses
from accelci.github.publisher import Publication, check_of, comment_body, lost_run_body
from accelci.github.pulls import load_as_data, next_attempt
from accelci.github.rerun_request import answer_comment
from accelci.github.statuses import (
    Target,
    TargetFinder,
    posted_statuses,
    statuses_of,
    statuses_of_lost_run,
)
from accelci.model import RunInfo
from accelci.results.folder import RunFolder
from accelci.results.verdict import judge, why_not_publishable


def _check_publishable(info: RunInfo) -> None:
    if why := why_not_publishable(info):
        raise UsageError(why)


class Destination:
    """Owns the repository to publish to. It connects only when it must, so most dry runs need no token."""

    def __init__(self, repo: str | None, say: Callable[[str], None], report_url: str | None = None) -> None:
        self.say = say
        self.repository = repository_of(os.environ, repo)
        self.event = Event(os.environ, self.repository)
        self.api = cache(partial(connect, os.environ, self.repository, say))
        self.link = report_link(os.environ, report_url)
        if self.event.name == "workflow_run" and not report_url:  # the report is with the run that tested
            self.link = run_link(os.environ, self.event.field(int, "workflow_run", "id"))

    def target(self, tested: str | None, sha: str | None = None, pr: int | None = None) -> Target:
        return TargetFinder(event=self.event, repository=self.repository, tested=tested, api=self.api).target(sha, pr)

    def of_run(self, path: Path | None, sha: str | None, pr: int | None, *, checks: bool, comment: str) -> Publication:
        folder = RunFolder.open(path)
        run = load_as_data(folder) if self.event.name == "workflow_run" else folder.load()
        _check_publishable(run.info)
        run = judge(run, published=True)
        target = self.target(run.info.commit, sha, pr)
        selection = run.info.selection
        if selection.tests or selection.args:
            by = "test names" if selection.tests else "-k or -m"
            self.say(f"The run was narrowed by {by}, so it posts only the cells that failed, and no comment.")
        elif selection.shard:
            self.say("The run is a shard, so it posts only the cells that failed. Merge the shards, and publish that.")
        elif selection.narrowed:
            self.say("The run was narrowed, so it posts no overall status and no comment.")
        commenting = target.pull and comment != "never" and not selection.narrowed
        return Publication(
            target=target,
            link=self.link,
            statuses=statuses_of(run),
            check=check_of(run, folder, target, self.link) if checks else None,
            comment=comment_body(run, folder, target, self.link) if commenting else None,
            new_comment=comment == "always" or run.verdict != "passed",
        )

    def of_lost_run(self, workflow: str, sha: str | None, pr: int | None, *, commenting: bool) -> Publication:
        target = self.target(None, sha, pr)
        return Publication(
            target=target,
            link=self.link,
            statuses=statuses_of_lost_run(workflow, posted_statuses(self.api(), target)),
            comment=lost_run_body(workflow, target, self.link) if target.pull and commenting else None,
            new_comment=False,
        )

    def live(self, info: RunInfo, known: Target | None) -> LiveStatuses:
        """Refuses now what could not be published in the end."""
        _check_publishable(info)
        return LiveStatuses(info, known or self.target(info.commit), self.link, comment=known is not None)


def rerun_from_comment(repo: str | None, say: Callable[[str], None]) -> None:
    where = Destination(repo, say)
    unpublished = answer_comment(where.event, where.repository, where.api, say)
    # What a workflow's token starts raises no `workflow_run` event, so a later job of this workflow publishes.
    if unpublished and os.environ.get("GITHUB_OUTPUT"):
        say("Its own jobs cannot publish, so this one waits for its end.")
        ended = next_attempt(where.api(), where.repository, unpublished)
        set_outputs(f"run={ended.id}\nattempt={ended.attempt}\n")
