"""The commits that a search may try, and what the history knows of the test on them."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from accelci.app.checkouts import commit_of, shallow_advice
from accelci.culprits.belief import Tally, total
from accelci.culprits.signature import is_alike
from accelci.errors import UsageError
from accelci.git import git, git_or_none
from accelci.model import FAILURES, RunInfo
from accelci.report.text import one_line
from accelci.results.baseline import RECORD_RUNS
from accelci.results.history.database import HistoryError, reading
from accelci.results.history.lineage import lineage_of
from accelci.results.history.queries import record_of, tests_named

_RESULTS_READ = 500
_OWN_REMOTES = ("origin", "upstream")
_PULL_REQUESTS = ("pr", "pull", "merge-requests", "mr")  # where people fetch those among a remote's branches


def is_ancestor(top: Path, older: str, newer: str) -> bool:
    return git_or_none(top, "merge-base", "--is-ancestor", "--end-of-options", older, newer) is not None


def parent_of(top: Path, commit: str) -> str | None:
    return git_or_none(top, "rev-parse", "--verify", "--quiet", f"{commit}^")


def described(top: Path, commit: str) -> str:
    said = git(top, "-c", "log.showSignature=false", "log", "-1", "--format=%s%x00%an", commit, "--")
    subject, _, author = said.partition("\0")
    return f"{commit[:12]} ({one_line(subject, 100)}, by {one_line(author, 60)})"


def check_trusted(top: Path, commit: str) -> None:
    """Its ancestors are then on that branch too."""
    places = ["refs/heads", *(f"refs/remotes/{remote}" for remote in _OWN_REMOTES)]
    pulls = tuple(f"refs/remotes/{remote}/{name}/" for remote in _OWN_REMOTES for name in _PULL_REQUESTS)
    holders = git(top, "for-each-ref", "--format=%(refname)", "--contains", commit, *places).split()
    if all(ref.startswith(pulls) for ref in holders):
        raise UsageError(
            f"{commit[:12]} is on no branch of this clone, of origin or of upstream, so it may be a fork's. "
            "Give --untrusted and --base, or make a branch of it if you trust it."
        )


def first_parents(top: Path, good: str, bad: str) -> list[str]:
    """From `good` to `bad`, with both."""
    if good == bad:
        raise UsageError(f"--good and --bad are the same commit, {bad[:12]}.")
    if is_ancestor(top, bad, good):
        raise UsageError(f"--good is newer than --bad: {bad[:12]} is an ancestor of {good[:12]}.")
    if not is_ancestor(top, good, bad):
        common = git_or_none(top, "merge-base", good, bad)
        advice = shallow_advice(top) or (f" Their latest common commit is {common[:12]}." if common else "")
        raise UsageError(f"--good: {good[:12]} is no ancestor of {bad[:12]}.{advice}")
    if (advice := shallow_advice(top)) and git(top, "rev-list", "--max-parents=0", bad, f"^{good}", "--"):
        raise UsageError(f"some commits between {good[:12]} and {bad[:12]} are missing.{advice}")
    return [good, *git(top, "rev-list", "--first-parent", "--reverse", bad, f"^{good}", "--").split()]


def branches_of(top: Path, merge: str) -> list[list[str]]:
    """Each that it has merged, from where that began. The merge comes last, since it may itself be the cause."""
    _, *parents = git(top, "rev-list", "--parents", "-1", merge, "--").split()
    lines = []
    for tip in parents[1:]:
        own = git(top, "rev-list", "--first-parent", "--reverse", tip, f"^{parents[0]}", "--").split()
        if own and (start := parent_of(top, own[0])):
            lines.append([start, *own, merge])
    return lines


@dataclass(frozen=True)
class PastResult:
    """The test's outcome on a commit, in one recorded run."""

    commit: str
    outcome: str
    cause: str


def past_results(info: RunInfo, cell: str, name: str) -> list[PastResult]:
    """Newest first. A history that cannot be read knows nothing."""
    lineage = lineage_of(info)
    with contextlib.suppress(HistoryError), reading() as database:
        named = tests_named(database, lineage.project, name) if database and lineage else {}
        tests = {test: number for number, (*where, test) in named.items() if where == [info.workflow, cell]}
        if database and (name in tests or len(tests) == 1):
            rows = record_of(database, tests.get(name) or next(iter(tests.values())), _RESULTS_READ)
            return [PastResult(row["commit_id"], row["outcome"], row["cause"]) for row in rows if row["commit_id"]]
    return []


def last_pass(top: Path, past: list[PastResult], bad: str) -> str:
    """The nearest to `bad`, which need not be the latest run's."""
    passed = {each.commit for each in past if each.outcome == "passed"} - {bad}
    ancestors = git(top, "rev-list", "--topo-order", bad, "--").split() if passed else []
    if found := next(filter(passed.__contains__, ancestors), None):
        return commit_of(top, found, "--good")
    advice = shallow_advice(top) if passed else ""
    raise UsageError(f"the history has no pass of this test before {bad[:12]}.{advice or ' Name one with --good.'}")


def before_the_culprit(top: Path, past: list[PastResult], good: str, failure: str) -> Tally:
    """How often it has failed like this on the good commit and those before it."""
    ancestors = set(git(top, "rev-list", good, "--").split()) if past else set()
    return total(
        Tally(
            failed=each.outcome in (*FAILURES, "flaky") and is_alike(each.cause, failure),
            passed=each.outcome in ("passed", "flaky"),
        )
        for each in [each for each in past if each.commit in ancestors][:RECORD_RUNS]
    )
