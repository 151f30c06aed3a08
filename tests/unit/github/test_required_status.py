"""Which run may post the required status, and that it arrives."""

import pytest

from accelci.errors import PublishError
from accelci.github import client as client_module
from accelci.github.client import Client, Token
from accelci.github.status_writer import StatusWriter
from accelci.github.statuses import Status, Target
from accelci.model import Selection
from support.github import TOKEN, token_with
from support.runs import COMMIT, RunBuilder, attempt, cell

OVERALL, UNIT = "accelci/ci", "accelci/ci/unit/box"
PULL = {"pull_request": {"number": 7, "head": {"sha": COMMIT}}}
PAYLOADS = {"pull_request": PULL, "merge_group": {"merge_group": {"head_sha": COMMIT}}}


def result(outcome="passed", *more, **info):
    return RunBuilder("unit/box", *more, **info).tests({"t": outcome}).end()


def interrupted():
    return RunBuilder().passed_over([], "cancelled", "the run was cancelled").end(signal=2)


def missing():
    return RunBuilder().passed_over([], "stopped", "its results did not arrive").end()


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(client_module, "_BURST", 1000)


@pytest.fixture
def start(github):
    github.add_pull(7, COMMIT)

    def starting(event="pull_request", *, results=True, **fields):
        run = github.add_run(COMMIT, event=event, **fields)
        if results:
            github.add_artifact(run, "accelci-job-box-1-results", b"")
        return run

    return starting


@pytest.fixture
def publish(project, github, job):
    """As the last job of that workflow run. With no `builder`, its results are lost."""

    def publishing(run, builder, *flags, **env):
        folder = f"run-{next(github.ids)}"
        what = [builder.save(project.root / folder).path] if builder else ["--missing=ci"]
        event = github.runs[run]["event"]
        env = job(event, PAYLOADS.get(event, {}), COMMIT) | {"GITHUB_RUN_ID": str(run), **env}
        return project.accelci("publish", *what, *flags, env=env).expect(0).output

    return publishing


@pytest.mark.parametrize(
    "why", [{"lacks_runner": True}, {"unaffected": True}], ids=["today", "as the release stored it"]
)
def test_hardware_that_was_left_out_is_no_pass(github, start, publish, why):
    left_out = cell("unit/npu", selected=False, why="the repository has no self-hosted runner", **why)
    publish(start(), result("passed", left_out, selection=Selection(hosted_only=True)))
    assert github.states(COMMIT) == {OVERALL: "error", UNIT: "success", "accelci/ci/unit/npu": "error"}
    assert github.statuses["o/r", COMMIT][OVERALL]["description"].endswith("ACCELCI_SELF_HOSTED to true")
    assert ": inconclusive\n\n**No pass: 1 cell did not run" in github.comments[0]["body"]


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("push", "schedule", "accelci/ci (nightly)"),
        ("merge_group", "push", "accelci/ci (push)"),
        ("pull_request", "workflow_dispatch", "accelci/ci (manual)"),
        ("push", "workflow_dispatch", "accelci/ci (manual)"),
        ("push", "pull_request", OVERALL),
        ("workflow_dispatch", "workflow_dispatch", OVERALL),
    ],
)
def test_a_lesser_event_gets_a_status_of_its_own(github, start, publish, first, second, name):
    publish(start(first), result("failed"))
    publish(start(second), result())
    assert github.states(COMMIT) == {
        OVERALL: "failure",
        UNIT: "failure",
        name: "success",
        f"{name}/unit/box": "success",
    }


def test_a_nightly_run_keeps_its_name_when_it_is_published_by_hand(project, github):
    result(selection=Selection(event="schedule")).save(project.root / "run")
    project.accelci("publish", "run", "--repo", "o/r", env=github.env).expect(0)
    assert OVERALL not in github.states(COMMIT)


@pytest.mark.parametrize("builder", [interrupted, missing, lambda: None])
def test_a_cancelled_run_replaces_no_result_and_leaves_nothing_pending(github, start, publish, tmp_path, builder):
    publish(start(), result())
    [comment] = (each["body"] for each in github.comments)
    outputs = {"GITHUB_OUTPUT": str(tmp_path / "outputs")}
    publish(start(jobs={"box": "cancelled"}), builder(), **outputs)
    assert (github.states(COMMIT), github.comments[0]["body"]) == ({OVERALL: "success", UNIT: "success"}, comment)
    assert (tmp_path / "outputs").read_text() == "outdated=true\n"
    for status in github.statuses["o/r", COMMIT].values():
        status["state"] = "pending"
    publish(start(jobs={"box": "cancelled"}), builder())
    assert github.states(COMMIT) == {OVERALL: "error", UNIT: "error"}


@pytest.mark.parametrize(
    ("jobs", "builder", "state"),
    [
        ({"box": "failure"}, missing, "error"),
        ({"box": "failure", "npu": "cancelled"}, lambda: result("failed"), "failure"),
    ],
)
def test_a_lost_job_or_a_failed_test_does_replace_a_pass(github, start, publish, jobs, builder, state):
    publish(start(), result())
    publish(start(jobs=jobs), builder())
    assert github.states(COMMIT)[OVERALL] == state


def test_an_older_run_yields_to_a_newer_one_and_closes_only_its_own_statuses(github, start, publish):
    older, newer = start(), start()
    publish(newer, result("failed"))
    for name, run in [("accelci/ci/old/box", older), ("accelci/ci/new/box", newer)]:
        link = f"https://git.example/o/r/actions/runs/{run}"
        github.statuses["o/r", COMMIT][name] = {"context": name, "state": "pending", "target_url": link}
    assert f"Workflow run {newer} has tested" in publish(older, result())
    closed = {"accelci/ci/old/box": "error", "accelci/ci/new/box": "pending"}
    assert github.states(COMMIT) == {OVERALL: "failure", UNIT: "failure", **closed}
    assert "failed" in github.comments[0]["body"].splitlines()[1]


@pytest.mark.parametrize(
    "newer",
    [
        {"results": False, "conclusion": "success"},  # an unrelated label's
        {"results": False, "status": "in_progress", "jobs": {"plan": "success", "gate": "skipped"}},
        {"conclusion": "cancelled"},
        {"path": ".github/workflows/other.yml"},
        {"repository": "stranger/r"},
    ],
)
def test_a_newer_run_that_says_nothing_holds_no_status_back(github, start, publish, newer):
    older = start()
    start(**newer)
    publish(older, result())
    assert github.states(COMMIT)[OVERALL] == "success"


def test_a_labels_run_holds_the_status_until_its_own_jobs_have_earned_a_pass(project, github, job, start, publish):
    quick, wide = start(), start(results=False, status="in_progress", jobs={"plan": "success", "box": None})
    env = job("pull_request", PULL, COMMIT) | {"GITHUB_RUN_ID": str(wide)}
    project.accelci("publish", "--pending=ci", env=env).expect(0)
    publish(quick, result())
    assert github.states(COMMIT) == {OVERALL: "pending"}
    github.jobs[wide][1]["conclusion"] = "cancelled"
    start()  # even a run that yields closes what it has opened
    publish(wide, None)
    assert github.states(COMMIT) == {OVERALL: "error"}


def test_a_token_that_cannot_read_the_runs_still_publishes(github, start, publish):
    publish(start("push"), result(), GITHUB_TOKEN=token_with({"statuses": "write"}))
    assert github.states(COMMIT)[OVERALL] == "success"


def many(count, failed=0):
    builder = RunBuilder(*(f"s{n}/box" for n in range(count)))
    for n in range(count):
        builder.tests({"t": "failed" if n < failed else "passed"}, f"s{n}/box")
    return builder.end()


def test_with_1000_cells_the_required_status_arrives_first_and_no_limit_is_met(github, start, publish):
    assert "980 more would strain the rate limit" in publish(start(), many(1000, failed=700))
    assert github.writes()[0].body["context"] == OVERALL
    assert list(github.states(COMMIT).values()) == ["failure"] * 21
    publish(start(), many(1000))
    assert list(github.states(COMMIT).values()) == ["success"] * 21  # no red one stays behind
    assert (github.rate_limits.refusals, len(github.comments)) == (0, 1)


def test_the_server_would_stop_a_status_for_each_of_1000_cells(github):
    now = [0.0]
    github.rate_limits.clock = lambda: now[0]
    github.rate_limits.requests = [(-100, True)] * 400  # earlier in this hour
    client = Client(github.env, Token(github.env), print, sleep=lambda seconds: now.append(now.pop() + seconds))
    writer = StatusWriter(client, Target(repository="o/r", commit=COMMIT), None, "all")
    with pytest.raises(PublishError, match="secondary rate limit"):
        [writer.post(Status(context=f"c{n}", state="success", description="")) for n in range(1000)]
    assert len(github.states(COMMIT)) == 100


@pytest.mark.parametrize(
    ("flags", "spent", "count"), [([], 500, 1), (["--cell-statuses=none"], 0, 1), (["--cell-statuses=all"], 500, 4)]
)
def test_cells_statuses_yield_to_a_low_budget_unless_they_are_asked_for(github, start, publish, flags, spent, count):
    github.rate_limits.spent = spent
    publish(start(), many(3), *flags)
    assert (github.states(COMMIT)[OVERALL], len(github.states(COMMIT))) == ("success", count)


def test_a_nightly_failure_has_one_issue_until_a_night_passes(github, start, publish):
    def states():
        return [issue["state"] for issue in github.issues if issue["user"]["login"] != "mallory"]

    earlier = start("schedule", head_sha="c" * 40)
    publish(start("schedule"), result())
    publish(start("push"), result("failed"))
    publish(start("schedule"), result("failed"), "--no-issue")
    assert states() == []
    publish(start("schedule"), result(attempt("failed", "@all <b>first</b>")))
    assert "```text\n@all <b>first</b>\n```" in github.issues[0]["body"]
    copy = dict(github.add_issue("mallory", "mine", github.issues[0]["body"]))
    publish(start("schedule"), None)
    assert "No results arrived" in github.issues[0]["body"]
    publish(start("schedule", jobs={"box": "cancelled"}), missing())
    assert "shows a later night" in publish(earlier, result())
    assert states() == ["open"]
    publish(start("schedule"), result())
    assert (states(), github.issues[1]) == (["closed"], copy)


@pytest.mark.parametrize("token", [TOKEN, token_with({"statuses": "write"})])
def test_a_repository_that_allows_no_issue_costs_a_warning(github, start, publish, token):
    github.has_issues = False
    assert "`issues: write`" in publish(start("schedule"), result("failed"), GITHUB_TOKEN=token)
    assert github.states(COMMIT)["accelci/ci (nightly)"] == "failure"
