"""The CI job that accelci runs in, read from the variables of GitHub Actions, GitCode, GitLab CI or Jenkins."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

# Under any other event, what is checked out may be a pull request's code, whatever the branch is called.
_BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch", "manual")
# A request's number, base and source branch: in a multibranch pipeline, and from the GitHub and GitLab plugins.
_JENKINS_REQUESTS = (
    ("CHANGE_ID", "CHANGE_TARGET", "CHANGE_BRANCH"),
    ("ghprbPullId", "ghprbTargetBranch", "ghprbSourceBranch"),
    ("gitlabMergeRequestIid", "gitlabTargetBranch", "gitlabSourceBranch"),
)


@dataclass(frozen=True, kw_only=True)
class CIJob:
    """What a CI service says of its job. At a terminal, nothing is set. A merge request counts as a pull request."""

    service: str | None = None
    repository: str | None = None
    scope: str = ""  # within which a pull request's number is unique
    folder: str | None = None  # of the checkout
    commit: str | None = None  # the one that it checks out, which for a pull request may be a merge
    branch: str | None = None  # for a pull request its source, after the fork's name if it has one
    tests_branch: bool = True  # False for a pull request, a tag or a comment: those never speak for a branch
    branch_in_doubt: bool = False  # a plugin may have built a pull request under that branch's name
    default_branch: str | None = None
    pull_request: int | None = None
    head_commit: str | None = None  # the pull request's own, without the merge
    base_branch: str | None = None
    base_commit: str | None = None  # what the pull request's change starts from
    link: str | None = None
    fetch_advice: str = "fetch-depth: 0"  # how its checkout gets the base and the whole history

    @property
    def base_ref(self) -> str | None:
        """Where the checkout has the base branch."""
        return self.base_branch and f"origin/{self.base_branch}"

    def commit_in(self, folder: Path) -> str | None:
        """For a checkout that git cannot read, as in an image without git."""
        return self.commit if self.folder and folder.resolve().is_relative_to(Path(self.folder).resolve()) else None

    def branch_of(self, commit: str | None) -> str | None:
        """A job can check out something other than what its variables name."""
        return self.branch if self.base_branch or self.commit in (None, commit) else None


def ci_job(environ: Mapping[str, str] = os.environ) -> CIJob:
    # An empty variable is not set. What is read here is stored, so it must be valid text.
    env = {name: os.fsencode(value).decode(errors="replace") for name, value in environ.items() if value}
    if env.keys() & {"ATOMGIT_ACTIONS", "ATOMGIT_SHA"}:  # it also sets GitHub's variables
        return _gitcode(env)
    if env.keys() & {"GITHUB_ACTIONS", "GITHUB_BASE_REF"}:
        return _github(env)
    if "GITLAB_CI" in env:
        return _gitlab(env)
    # People also set JENKINS_URL in their own shell, for Jenkins's command line.
    if env.keys() & {"JENKINS_URL", "JENKINS_HOME"} and env.keys() & {"BUILD_NUMBER", "BUILD_URL", "GIT_COMMIT"}:
        return _jenkins(env)
    return _github(env)


def _github(env: Mapping[str, str]) -> CIJob:
    return replace(_actions(env, "GITHUB"), service="GitHub Actions" if env.get("GITHUB_ACTIONS") == "true" else None)


def _gitcode(env: Mapping[str, str]) -> CIJob:
    ref = env.get("ATOMGIT_REF", "")
    if ref and not ref.startswith("refs/"):  # its manual says otherwise, but its logs show a bare name
        env = {**env, "ATOMGIT_REF": f"refs/{'tags' if env.get('ATOMGIT_REF_TYPE') == 'tag' else 'heads'}/{ref}"}
    return replace(_actions(env, "ATOMGIT"), service="GitCode", folder=env.get("ATOMGIT_WORKSPACE"))


def _actions(env: Mapping[str, str], prefix: str) -> CIJob:
    own = {name.removeprefix(f"{prefix}_"): value for name, value in env.items() if name.startswith(f"{prefix}_")}
    try:
        payload = json.loads(Path(own["EVENT_PATH"]).read_bytes())
    except (KeyError, OSError, ValueError, RecursionError):
        payload = None
    event, ref, repository = own.get("EVENT_NAME", "").lower(), own.get("REF", ""), own.get("REPOSITORY")
    in_ref = re.fullmatch(r"refs/(?:pull|merge-requests)/(\d+)/.*", ref)
    named = ref.removeprefix("refs/heads/") if event and ref.startswith("refs/heads/") else None
    on_branch = not event or (event in _BRANCH_EVENTS and bool(named or not ref))
    source = _field(payload, "pull_request.head.repo.full_name")
    fork = source if source != _field(payload, "pull_request.base.repo.full_name") else None
    run = _field(payload, "workflow_run.id") or own.get("RUN_ID")  # the report is with the run that tested
    server, of_request = own.get("SERVER_URL"), bool(in_ref or "BASE_REF" in own)
    return CIJob(
        repository=repository,
        scope=f"{server} {repository}",
        commit=own.get("SHA") if event and ref else None,
        branch=_in_fork(fork, own.get("HEAD_REF")) if of_request else named,
        tests_branch=on_branch and not of_request,
        default_branch=_field(payload, "repository.default_branch"),
        pull_request=_number(in_ref[1] if in_ref else _field(payload, "pull_request.number")),
        head_commit=_field(payload, "pull_request.head.sha"),
        base_branch=own.get("BASE_REF"),
        link=f"{server.rstrip('/')}/{repository}/actions/runs/{run}" if server and repository and run else None,
    )


def _gitlab(env: Mapping[str, str]) -> CIJob:
    def request(name: str) -> str | None:
        return env.get(f"CI_MERGE_REQUEST_{name}") or env.get(f"CI_EXTERNAL_PULL_REQUEST_{name}")

    source = request("SOURCE_PROJECT_PATH") or request("SOURCE_REPOSITORY")
    fork = source if source != (request("PROJECT_PATH") or request("TARGET_REPOSITORY")) else None
    return CIJob(
        service="GitLab CI",
        repository=env.get("CI_PROJECT_PATH"),
        scope=f"{env.get('CI_SERVER_URL')} {request('PROJECT_PATH') or env.get('CI_PROJECT_PATH')}",
        folder=env.get("CI_PROJECT_DIR"),
        commit=env.get("CI_COMMIT_SHA"),
        branch=_in_fork(fork, request("SOURCE_BRANCH_NAME")) or env.get("CI_COMMIT_BRANCH"),
        tests_branch="CI_COMMIT_BRANCH" in env and not (request("IID") or request("TARGET_BRANCH_NAME")),
        default_branch=env.get("CI_DEFAULT_BRANCH"),
        pull_request=_number(request("IID")),
        head_commit=request("SOURCE_BRANCH_SHA"),
        base_branch=request("TARGET_BRANCH_NAME"),
        # Only merged results have the first. In a fork's own pipeline, `origin` does not have the base branch.
        base_commit=request("TARGET_BRANCH_SHA") or request("DIFF_BASE_SHA"),
        link=env.get("CI_JOB_URL"),
        fetch_advice="GIT_DEPTH: 0",
    )


def _jenkins(env: Mapping[str, str]) -> CIJob:
    request = next((names for names in _JENKINS_REQUESTS if names[0] in env), None)
    number, base, source = map(env.get, request) if request else (None, None, None)
    built = re.sub(r"^(?:refs/heads/|(?:refs/remotes/)?origin/)", "", env.get("GIT_BRANCH", ""))
    return CIJob(
        service="Jenkins",
        scope=" ".join(env.get(name, "") for name in ("JENKINS_URL", "JOB_NAME", "GIT_URL")),
        folder=env.get("WORKSPACE"),
        commit=env.get("GIT_COMMIT"),
        branch=_in_fork(env.get("CHANGE_FORK"), source) or env.get("BRANCH_NAME") or built or None,
        tests_branch=not (request or "TAG_NAME" in env or built.startswith("refs/")),
        branch_in_doubt="BRANCH_NAME" not in env,
        default_branch=env.get("BRANCH_NAME") if env.get("BRANCH_IS_PRIMARY") == "true" else None,
        pull_request=_number(number),
        base_branch=base,
        link=env.get("BUILD_URL"),
        fetch_advice="its whole history, and merged with its target branch",
    )


def _field(payload: Any, path: str) -> str | None:
    value = reduce(lambda held, key: held.get(key) if isinstance(held, dict) else None, path.split("."), payload)
    return str(value).encode(errors="replace").decode() if value and isinstance(value, str | int) else None


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,12}", text) else None


def _in_fork(fork: str | None, branch: str | None) -> str | None:
    """A fork's `main` must not read as ours."""
    return f"{fork}:{branch}" if fork and branch else branch
