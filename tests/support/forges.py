"""The variables and checkouts of jobs on GitLab CI, Jenkins and GitCode, and the manual's recipe for each."""

import json
import re

import yaml

from support.project import REPOSITORY

PAGE = (REPOSITORY / "docs/other-services.md").read_text()
SERVER = "https://forge.example.invalid"
ALL_BRANCHES = "+refs/heads/*:refs/remotes/origin/*"


class Forge:
    """Owns a repository with a fork's request from its own `main`, and the checkouts of its jobs."""

    def __init__(self, project):
        self.project, self.origin = project, project.root
        project.write("ops/check.sh", "true\n")
        suites = {
            name: {"kind": "command", "command": f"sh {name}/check.sh", "when": [f"{name}/**"]}
            for name in ("ops", "docs")
        }
        project.write("docs/check.sh", "true\n")
        project.workflow(suites)
        self.start = project.commit()
        project.git("checkout", "-q", "--detach")
        project.write("ops/check.sh", "false\n")
        self.head = project.commit()
        project.git("checkout", "-q", "main")
        project.write("docs/more.md", "main has moved on\n")
        self.main = project.commit()
        project.git("checkout", "-q", "--detach")
        project.git("merge", "-q", "--no-edit", self.head)
        self.merge = project.git("rev-parse", "HEAD")
        project.git("update-ref", "refs/merge-requests/7/head", self.head)
        project.git("update-ref", "refs/merge-requests/7/merge", self.merge)
        self.jobs = 0

    def check_out(self, commit, *fetch):
        """Detached, with no local branch and no `origin/HEAD`."""
        self.jobs += 1
        project = self.project
        project.root = self.origin.with_name(f"job{self.jobs}")
        project.root.mkdir()
        project.git("init", "-q")
        project.git("remote", "add", "origin", f"{SERVER}/team/kernels.git")
        project.git("fetch", "-q", self.origin.as_uri(), commit, *fetch)
        project.git("checkout", "-q", commit)


class GitLab(Forge):
    link = f"{SERVER}/team/kernels/-/jobs/9"

    def commands(self):
        job = yaml.safe_load(re.search(r"### GitLab CI.*?```yaml(.*?)```", PAGE, re.DOTALL)[1])["accelci"]
        assert job["variables"] == {"GIT_DEPTH": 0}
        return job["script"], *job["after_script"]

    def job(self, commit, *fetch):
        self.check_out(commit, *(fetch or [ALL_BRANCHES]))
        env = {"COMMIT_SHA": commit, "JOB_URL": self.link, "DEFAULT_BRANCH": "main", "PROJECT_PATH": "team/kernels"}
        env["PROJECT_DIR"] = str(self.project.root)
        return {"GITLAB_CI": "true"} | {f"CI_{name}": value for name, value in env.items()}

    def push(self):
        return self.job(self.main) | {"CI_COMMIT_BRANCH": "main"}

    def request(self, *fetch, merged=False):
        env = {"IID": "7", "TARGET_BRANCH_NAME": "main", "SOURCE_BRANCH_NAME": "main", "DIFF_BASE_SHA": self.start}
        env |= {"PROJECT_PATH": "team/kernels", "SOURCE_PROJECT_PATH": "ann/kernels"}
        env |= {"SOURCE_BRANCH_SHA": self.head * merged, "TARGET_BRANCH_SHA": self.main * merged}
        job = self.job(self.merge if merged else self.head, *fetch)
        return job | {f"CI_MERGE_REQUEST_{name}": value for name, value in env.items()}


class GitLabMergedResults(GitLab):
    def request(self, *fetch):
        return super().request(*fetch, merged=True)


class Jenkins(Forge):
    link = f"{SERVER}/job/kernels/9/"

    def commands(self):
        return re.findall(r"sh '(.*)'", PAGE)

    def job(self, branch):
        env = {"JENKINS_URL": SERVER, "BUILD_NUMBER": "9", "BUILD_URL": self.link, "WORKSPACE": str(self.project.root)}
        return env | {"BRANCH_NAME": branch, "GIT_BRANCH": branch, "GIT_COMMIT": self.project.git("rev-parse", "HEAD")}

    def push(self):
        self.check_out(self.main, "+refs/heads/main:refs/remotes/origin/main")
        return self.job("main")

    def request(self, *fetch):
        self.check_out(self.head, *(fetch or ["+refs/heads/main:refs/remotes/origin/main"]))
        if not fetch:
            self.project.git("merge", "-q", "--no-edit", self.main)
        return self.job("PR-7") | {
            "CHANGE_ID": "7",
            "CHANGE_TARGET": "main",
            "CHANGE_BRANCH": "main",
            "CHANGE_FORK": "ann/kernels",
        }


class GitCode(Forge):
    link = f"{SERVER}/team/kernels/actions/runs/4464c795"

    def commands(self):
        steps = yaml.safe_load(re.search(r"### GitCode.*?```yaml(.*?)```", PAGE, re.DOTALL)[1])["jobs"]["test"]["steps"]
        assert steps[0]["with"] == {"fetch-depth": 0}
        return [step["run"] for step in steps[1:]]

    def job(self, **env):
        env |= {"ACTIONS": "true", "SERVER_URL": SERVER, "REPOSITORY": "team/kernels", "RUN_ID": "4464c795"}
        return {f"ATOMGIT_{name}": value for name, value in env.items()}

    def push(self):
        self.check_out(self.main, ALL_BRANCHES)
        return self.job(EVENT_NAME="Push", REF="main", SHA=self.main)

    def request(self, *fetch):
        self.check_out(self.merge, *(fetch or [ALL_BRANCHES]))
        sides = {
            "head": {"sha": self.head, "repo": {"full_name": "ann/kernels"}},
            "base": {"repo": {"full_name": "team/kernels"}},
        }
        event = self.origin.with_name("event.json")
        event.write_text(json.dumps({"pull_request": {"number": 7, **sides}}))
        env = {"REF": "refs/merge-requests/7/merge", "BASE_REF": "main", "HEAD_REF": "main", "EVENT_PATH": str(event)}
        return self.job(EVENT_NAME="MR", SHA=self.merge, **env)
