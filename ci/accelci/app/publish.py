"""From a command's flags to what is published, and where."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

from accelci.errors import PublishError, UsageError
from accelci.github.client import Refused, connect
from accelci.github.context import Event, at, job_number, report_link, repository_of, run_link
from accelci.github.forks import Confirmation, check_rerun, confirm_upload
from accelci.github.job import set_outputs
from accelci.github.live import LiveStatuses
from accelci.github.nightly_issue import NightlyIssue
from accelci.github.owed_since import doubt_of_labels, has_outdated_pass
from accelci.github.publisher import Publication, check_of, comment_body, lost_run_body, lost_run_text, result_text
from accelci.github.pulls import PullRun, WorkflowRun, get_run, has_results, load_as_data, wait_for_attempt
from accelci.github.rerun_request import answer_comment
from accelci.github.standing import NIGHTLY, Standing, standing_of
from accelci.github.status_writer import MOST_CELLS, CellStatuses, posted_statuses
from accelci.github.statuses import (
    Status,
    StatusContexts,
    Target,
    TargetFinder,
    as_context,
    doubt_of,
    status_of_lost_run,
    statuses_of,
)
from accelci.model import Run, RunInfo, Selection
from accelci.report.findings import waiting_suites
from accelci.results.folder import RunFolder
from accelci.results.verdict import judge, why_not_publishable


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags of `accelci publish`."""

    sha: str | None
    pr: int | None
    checks: bool
    comment: str
    cells: CellStatuses
    issue: bool
    workflow: Path  # in the base branch of a fork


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

    def of_run(self, path: Path | None, asked: Request) -> Publication:
        folder = RunFolder.open(path)
        run = load_as_data(folder) if self.event.name == "workflow_run" else folder.load()
        _check_publishable(run.info)
        run = judge(run, published=True)
        target = self.target(run.info.commit, asked.sha, asked.pr)
        if self._has_nothing_to_say(target):
            return Publication(target=target, link=self.link, statuses=())
        confirmed = Confirmation()
        if (ended := self._ended_run) and ended.head_repository != self.repository:
            run, confirmed = confirm_upload(self.api(), target, ended, run, asked.workflow, self.say)
        elif run.verdict == "passed" and not run.info.selection.narrowed and waiting_suites(run.info):
            with contextlib.suppress(UsageError):  # a dry run may have no token
                doubt = doubt_of_labels(self.api(), target, run.info, self.say)
                confirmed = Confirmation(doubt=doubt, cells=frozenset(cell.name for cell in run.info.cells))
        incomplete = run.verdict in ("inconclusive", "cancelled")
        standing = self._standing(target, run.info.selection.event, asked, incomplete=incomplete)
        if standing.superseded_by:
            return self._superseded(target, run.info.workflow, standing)
        run = replace(run, verdict="cancelled") if standing.cancelled else run
        self._say_if_narrowed(run.info.selection)
        whole, doubt = not run.info.selection.narrowed, confirmed.doubt or doubt_of(run.info)
        shown = replace(run, verdict="inconclusive") if doubt and doubt.outweighs(run.verdict) else run
        text = partial(result_text, run, folder, target, self.link, doubt)
        commenting = target.pull and asked.comment != "never" and whole
        in_issue = whole and asked.issue and standing.suffix == NIGHTLY and run.verdict != "cancelled"
        return Publication(
            target=target,
            link=self.link,
            statuses=[*_statuses(run, standing, confirmed)],
            check=check_of(shown, folder, target, self.link) if asked.checks else None,
            comment=comment_body(run, folder, target, self.link, doubt) if commenting else None,
            new_comment=asked.comment == "always" or shown.verdict != "passed" or bool(waiting_suites(run.info)),
            issue=self._issue(run.info.workflow, text(), passed=shown.verdict == "passed") if in_issue else None,
            cells=asked.cells,
            large=len(run.info.cells) > MOST_CELLS,
            outdated=run.verdict == "cancelled",
        )

    def of_lost_run(self, workflow: str, asked: Request) -> Publication:
        target = self.target(None, asked.sha, asked.pr)
        if self._has_nothing_to_say(target, lost=True):
            return Publication(target=target, link=self.link, statuses=())
        standing = self._standing(target, None, asked, incomplete=True)
        if standing.superseded_by:
            return self._superseded(target, workflow, standing)
        overall = status_of_lost_run(standing.name(workflow))
        closing = self._closing(target, overall)
        text = lost_run_text(workflow, target, self.link)
        in_issue = asked.issue and standing.suffix == NIGHTLY and not standing.cancelled
        return Publication(
            target=target,
            link=self.link,
            statuses=[
                replace(overall, provisional=standing.cancelled or standing.shared),
                *(each for each in closing if not each.overall),
            ],
            comment=lost_run_body(workflow, target, self.link) if target.pull and asked.comment != "never" else None,
            new_comment=False,
            issue=self._issue(workflow, text, passed=False) if in_issue else None,
            outdated=standing.cancelled,
        )

    def of_started_run(self, workflow: str, asked: Request) -> Publication:
        """It may owe more than an earlier run of its commit, so that one's pass must not stand meanwhile."""
        target = self.target(None, asked.sha, asked.pr)
        standing = self._standing(target, None, asked)
        context = as_context(f"accelci/{standing.name(workflow)}")
        pending = Status(context=context, state="pending", description="Running", overall=True)
        due = not standing.superseded_by
        if due and self.event.name == "workflow_run":
            due = has_outdated_pass(self.api(), target, context, asked.workflow, self.say)
        return Publication(target=target, link=self.link, statuses=[pending] if due else ())

    def live(self, info: RunInfo, source: PullRun | None = None) -> LiveStatuses | None:
        """Refuses now what could not be published in the end. None where only the merge of the jobs publishes."""
        _check_publishable(info)
        if source is None:
            target, run_id = self.target(info.commit), self._run_id
            if run_id and info.selection.narrowed and len(info.cells) > MOST_CELLS:
                return None
        else:
            pull, run_id = source.pull, source.workflow_run
            target = Target(repository=pull.repository, commit=pull.head, pull=pull.number)
            if pull.from_fork:
                check_rerun(self.api(), source, info, self.say)
            elif doubt := doubt_of_labels(self.api(), target, info, self.say):
                raise UsageError(f"this run could earn no pass, so leave --publish out: {doubt.brief}. {doubt.advice}")
        standing = partial(self._standing, target, info.selection.event, run_id=run_id)
        return LiveStatuses(info, target, self.link, standing, comment=source is not None)

    @cached_property
    def _run_id(self) -> int | None:
        """The workflow run that has tested."""
        if self.event.name == "workflow_run":
            return self.event.field(int, "workflow_run", "id")
        return job_number(os.environ, "GITHUB_RUN_ID") if self.event.name else None

    @cached_property
    def _ended_run(self) -> WorkflowRun | None:
        """Under `workflow_run`, the one whose start or end has started this job."""
        by_event = self.event.name == "workflow_run" and self._run_id
        return get_run(self.api(), self.repository, by_event) if by_event else None

    def _has_nothing_to_say(self, target: Target, *, lost: bool = False) -> bool:
        if not (ended := self._ended_run):
            return False
        if ended.conclusion == "action_required":
            self.say("Nothing is posted: GitHub has not started that run, which waits for a maintainer.")
        elif ended.attempt > (at(self.event.payload, "workflow_run", "run_attempt") or ended.attempt):
            self.say("Nothing is posted: that run has been started again.")
        elif ended.head_repository != self.repository and target.pull is None:
            self.say("Nothing is posted: no open pull request has that commit of a fork as its head.")
        elif (
            lost and ended.conclusion in ("success", "skipped") and not has_results(self.api(), self.repository, ended)
        ):
            self.say("Nothing is posted: that run had nothing to do, as for a label that starts no suite.")
        else:
            return False
        return True

    def _standing(
        self,
        target: Target,
        event: str | None,
        asked: Request | None = None,
        *,
        incomplete: bool = False,
        run_id: int | None = None,
    ) -> Standing:
        """`event` is the one that the run records. Where the other runs cannot be read, there are none."""
        standing = Standing()
        if run_id := run_id or self._run_id:
            try:
                standing = standing_of(self.api(), self.repository, target.commit, run_id, incomplete=incomplete)
            except (Refused, UsageError):
                pass
            except PublishError as error:
                self.say(f"warning: cannot look for other runs of this commit: {error}")
        if "schedule" in (event, self.event.name) or standing.suffix == NIGHTLY:
            return replace(standing, suffix=NIGHTLY)
        return replace(standing, suffix="") if asked and (asked.sha or asked.pr) else standing

    def _superseded(self, target: Target, workflow: str, standing: Standing) -> Publication:
        self.say(f"Workflow run {standing.superseded_by} has tested this commit too, and counts instead.")
        overall = status_of_lost_run(standing.name(workflow))
        closing = self._closing(target, overall, only_of=run_link(os.environ, self._run_id))
        return Publication(target=target, link=self.link, statuses=[*closing], outdated=True)

    def _closing(self, target: Target, overall: Status, only_of: str | None = None) -> Iterator[Status]:
        """For the statuses that a lost job has left pending. `only_of` is the link that they must have."""
        for each in posted_statuses(self.api(), target):
            ours = f"{each.context}/".lower().startswith(f"{overall.context}/".lower()) and only_of in (None, each.link)
            if ours and each.state == "pending":
                yield replace(
                    overall,
                    context=each.context,
                    overall=each.context.lower() == overall.context.lower(),
                    provisional=True,
                )

    def _issue(self, workflow: str, text: str, *, passed: bool) -> NightlyIssue:
        return NightlyIssue(workflow=workflow, run=self._run_id or 0, passed=passed, text=text)

    def _say_if_narrowed(self, selection: Selection) -> None:
        if selection.narrows_tests:
            by = "test names" if selection.tests else "-k or -m"
            self.say(f"The run was narrowed by {by}, so it posts only the cells that failed, and no comment.")
        elif selection.shard:
            self.say("The run is a shard, so it posts only the cells that failed. Merge the shards, and publish that.")
        elif selection.narrowed:
            self.say("The run was narrowed, so it posts no overall status and no comment.")


def _statuses(run: Run, standing: Standing, confirmed: Confirmation) -> Iterator[Status]:
    """A cancelled run replaces no result with the lack of one. A run in doubt has only the passes that are proven."""
    name, doubt = standing.name(run.info.workflow), confirmed.doubt
    proven = set(map(StatusContexts(run.info, name).of_cell, confirmed.cells))
    # Anyone can open a pull request with somebody else's commit, and must not spoil that one's result.
    unadmitted = standing.shared and doubt is not None and doubt.any_verdict
    for status in statuses_of(run, name, doubt):
        if status.state != "success" or not doubt or status.context in proven:
            yielding = unadmitted or (run.verdict == "cancelled" and status.state == "error")
            yield replace(status, provisional=True) if yielding else status


def rerun_from_comment(repo: str | None, say: Callable[[str], None]) -> None:
    where = Destination(repo, say)
    unpublished = answer_comment(where.event, where.repository, where.api, say)
    # What a workflow's token starts raises no `workflow_run` event, so a later step of this workflow publishes.
    if unpublished and os.environ.get("GITHUB_OUTPUT"):
        say("Its own jobs cannot publish, so this one waits for its end.")
        ended = wait_for_attempt(where.api(), where.repository, *unpublished)
        set_outputs(f"run={ended.id}\nattempt={ended.attempt}\n")
