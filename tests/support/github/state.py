"""What the server knows. Tests fill it in and read it back."""

import itertools
from collections import Counter

TOKEN = "ghs_token-for-tests"
BOT = "github-actions[bot]"


def user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def token_with(permissions):
    """A job's token in a private repository: it has only these, such as {"statuses": "write"}."""
    return ".".join([TOKEN, *(f"{name}-{level}" for name, level in permissions.items())])


class GitHubState:
    def __init__(self):
        self.ids = itertools.count(1001)
        self.tokens = {TOKEN: BOT}  # whose each is
        self.withheld = set()  # permissions that no token has, such as "checks"
        self.app = None  # its id, slug and public_key
        self.roles = {}  # by login
        self.parents = {}  # by commit
        self.edits = {}  # by commit: the ids of entries at its top
        self.folder = None  # a real repository, which then has the commits
        self.pulls = {}
        self.reviews = []
        self.has_issues = True
        self.issue_events = []  # each with its pull request's number
        self.runs = {}
        self.endings = {}  # by run: the conclusion of its next attempt
        self.jobs = {}  # by run
        self.artifacts = {}  # by run
        self.archives = {}  # by artifact

        self.statuses = {}  # by repository and commit, then by context: the latest wins
        self.status_counts = Counter()
        self.issues = []
        self.checks = []
        self.comments = []
        self.reactions = []
        self.reruns = []

    def add_pull(self, number, head, repository="o/r", fork=None, branch="topic", clone_url="https://github.invalid/"):
        base = {"full_name": repository, "clone_url": clone_url}
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "labels": [],
            "head": {"sha": head, "ref": branch, "repo": {"full_name": fork or repository}},
            "base": {"ref": "main", "repo": base},
        }

    def add_commit(self, sha, parents):
        self.parents[sha] = parents

    def add_folder(self, folder):
        self.folder = folder

    def add_review(self, login, commit, state="APPROVED", body=""):
        self.reviews.append({"user": user(login), "commit_id": commit, "state": state, "body": body})

    def add_issue(self, login, title, body):
        self.issues.append(
            {"number": next(self.ids), "user": user(login), "state": "open", "title": title, "body": body}
        )
        return self.issues[-1]

    def add_role(self, login, role):
        self.roles[login] = role

    def add_comment(self, number, login, body):
        self.comments.append({"id": next(self.ids), "number": number, "user": user(login), "body": body})
        return self.comments[-1]

    def add_run(self, head, repository="o/r", jobs=None, **fields):
        """`repository` is that of the head. `jobs` maps each name to its conclusion."""
        run = {
            "id": next(self.ids),
            "name": "accelci",
            "path": ".github/workflows/accelci.yml",
            "event": "pull_request",
            "status": "completed",
            "conclusion": "failure",
            "run_attempt": 1,
            "created_at": "2026-01-01T00:00:00Z",
            "head_sha": head,
            "head_branch": "topic",
            "head_repository": {"full_name": repository},
        } | fields
        self.runs[run["id"]] = run
        self.artifacts[run["id"]] = []
        self.jobs[run["id"]] = []
        for name, conclusion in (jobs or {}).items():
            self.add_job(run["id"], name, conclusion)
        return run["id"]

    def add_attempt(self, run, **fields):
        self.runs[run].update(fields)

    def add_job(self, run, name, conclusion, labels=None, group=None):
        """To the run's present attempt."""
        labels = labels or ["ubuntu-latest"]
        job = {"id": next(self.ids), "run_id": run, "run_attempt": self.runs[run]["run_attempt"], "name": name}
        runner = {
            "labels": labels,
            "runner_group_name": group or ("Default" if "self-hosted" in labels else "GitHub Actions"),
        }
        self.jobs[run].append(job | runner | {"status": "completed", "conclusion": conclusion})

    def add_ending(self, run, conclusion):
        """A re-run then ends, once it has been seen unfinished."""
        self.endings[run] = conclusion

    def add_artifact(self, run, name, archive, expired=False):
        artifact = {"id": next(self.ids), "name": name, "size_in_bytes": len(archive), "expired": expired}
        self.artifacts[run].append(artifact)
        self.archives[artifact["id"]] = archive

    def states(self, commit, repository="o/r"):
        return {context: body["state"] for context, body in dict(self.statuses.get((repository, commit), {})).items()}
