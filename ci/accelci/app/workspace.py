"""A workspace: one revision of the source, with the workflow that says how to build and test it."""

import json
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from accelci.ci_job import ci_job
from accelci.errors import UsageError
from accelci.git import top_level
from accelci.github.context import in_actions, job_number
from accelci.model import RunInfo, Selection
from accelci.names import DEFAULT_WORKFLOW, NO_WORKFLOW, path_in, stored_path
from accelci.plan.cells import Plan
from accelci.plan.load import load_plan
from accelci.plan.revision import Revision, describe
from accelci.results.fingerprints import fingerprints_of

_UNTRACKED_NAMED = 5
PYTESTS_CHOICE = "./"  # as a path: pytest gets none, so it takes its `testpaths` or else this folder


@dataclass(frozen=True)
class Workspace:
    """Owns a workflow's path, and knows the revision of the checkout around it. It never changes a file there."""

    workflow: Path  # as it was typed
    trusted_ref: str | None = None  # for a fork's checkout: where the runners come from
    out: Path | None = None  # the run's folder, if not in `reports/`. It is no part of the revision
    paths: tuple[str, ...] = ()  # for pytest, where there is no workflow file

    def __post_init__(self) -> None:
        if self.trusted_ref is not None:
            # The one hook that reading a checkout can start. The host's settings may point it at a file of the fork's.
            settings = os.environ.get("GIT_CONFIG_PARAMETERS", "")
            os.environ["GIT_CONFIG_PARAMETERS"] = f"{settings} 'core.fsmonitor=false'".lstrip()

    @classmethod
    def for_tests(
        cls, workflow: Path, names: Sequence[str], trusted_ref: str | None = None, out: Path | None = None
    ) -> "Workspace":
        """Where there is no workflow file, the files and folders in these names are the suite."""
        if workflow != DEFAULT_WORKFLOW or workflow.exists() or trusted_ref is not None:
            return cls(workflow, trusted_ref, out)
        paths = dict.fromkeys(stored_path(path_in(name)) for name in names)
        if missing := [path for path in paths if path.endswith(".py") and not os.path.exists(path)]:
            raise UsageError(f"there is no file {missing[0]}, and no {workflow} in this folder or above it.")
        return cls(workflow, None, out, tuple(filter(os.path.exists, paths)))

    @property
    def lacks_workflow(self) -> bool:
        return self.workflow == DEFAULT_WORKFLOW and not self.workflow.exists()

    @property
    def ignored(self) -> list[Path]:
        return [self.out] if self.out else []

    @cached_property
    def top(self) -> Path:
        return top_level(self.workflow.parent) or self.workflow.parent

    @cached_property
    def revision(self) -> Revision:
        """As it was when first asked for."""
        return describe(self.top, self.ignored)

    def plan(self, selection: Selection | None = None, done: Collection[str] = ()) -> Plan:
        """By default of every cell. `done` names the suites or cells that an earlier run holds."""
        if self.lacks_workflow and not self.paths:
            raise UsageError(
                f"there is no {self.workflow} in this folder or above it. "
                "Name a file or a folder of pytest tests, or write a workflow with `accelci init`."
            )
        selection, text = selection or Selection(), self._workflow_for_paths if self.paths else ""
        plan = load_plan(self.workflow, selection, done=done, trusted_ref=self.trusted_ref, text=text)
        return replace(plan, paths=self.paths)

    @cached_property
    def _workflow_for_paths(self) -> str:
        """On this host's cards, or else on slots."""
        from accelci.app.init.detect import cards_here

        paths = () if self.paths == (PYTESTS_CHOICE,) else self.paths
        vendor, suite = next(iter(cards_here()), "cpu"), {"kind": "pytest", "paths": paths}
        workflow = {"name": NO_WORKFLOW, "runners": {vendor: {"vendor": vendor}}, "suites": {NO_WORKFLOW: suite}}
        return json.dumps(workflow, ensure_ascii=False)

    def run_info(self, plan: Plan, run_id: str) -> RunInfo:
        """What a run of the plan that starts now records of itself."""
        job = ci_job()
        commit = self.revision.commit or job.commit_in(self.top)
        return RunInfo(
            id=run_id,
            workflow=plan.name,
            workflow_file=str(self.workflow),
            paths=self.paths,
            folder=str(Path.cwd()),
            started=time.time(),
            actions_run=job_number(os.environ, "GITHUB_RUN_ID"),
            actions_attempt=job_number(os.environ, "GITHUB_RUN_ATTEMPT"),
            job_url=job.link,
            pull_request=job.pull_request,
            head_commit=job.head_commit if commit == job.commit else None,
            commit=commit,
            branch=job.branch_of(commit) or self.revision.branch,
            dirty=self.revision.dirty,
            untracked=() if in_actions(os.environ) else self.revision.untracked[:_UNTRACKED_NAMED],
            untrusted=plan.trusted_ref is not None,
            trusted_ref=plan.trusted_ref,
            source_digest=self.revision.digest,
            cells=tuple(cell.info for cell in plan.cells),
            selection=plan.selection,
            fingerprints=fingerprints_of(self.top, self.revision.commit, self.revision.uncommitted),
        )
