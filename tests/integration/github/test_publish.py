import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from accelci.github.statuses import statuses_of
from accelci.model import Selection
from support.github import TOKEN, Reply
from support.runs import COMMIT, RunBuilder, cell

UNAFFECTED = cell("docs/box", selected=False, unaffected=True, why="nothing under docs/ changed")


@pytest.fixture
def publish(project, github):
    def publishing(builder, *flags):
        builder.save(project.root / "run")
        done = project.accelci("publish", "run", "--repo", "o/r", *flags, env=github.env)
        assert TOKEN not in done.output
        return done

    return publishing


def posted(github):
    return {context: (body["state"], body["description"]) for context, body in github.statuses["o/r", COMMIT].items()}


def states(builder):
    return [(status.context, status.state) for status in statuses_of(builder.run())]


def green_and_red(*more, **info):
    return (
        RunBuilder("a/box", "b/box", *more, **info)
        .tests({"t": "passed"}, "a/box")
        .tests({"t": "failed"}, "b/box")
        .end()
    )


@pytest.mark.smoke
def test_each_cell_and_the_run_get_a_status(publish, github):
    builder = RunBuilder("good/box", "bad/box", "sick/box", "empty/box", UNAFFECTED)
    builder.tests({"t": "passed"}, "good/box").tests({"t": "failed"}, "bad/box").tests({}, "empty/box")
    builder.passed_over([], "machine", "no engine", "sick/box").end()
    publish(builder, "--report-url", "https://reports.example/1").expect(0)
    assert posted(github) == {
        "accelci/ci": ("failure", "Failed: 1 passed, 1 failed, 1 not run (a machine fault)"),
        "accelci/ci/good/box": ("success", "Passed: 1 passed"),
        "accelci/ci/bad/box": ("failure", "Failed: 1 failed"),
        "accelci/ci/sick/box": ("error", "Inconclusive: nothing ran: 1 not run (a machine fault)"),
        "accelci/ci/empty/box": ("error", "Inconclusive: nothing ran: no tests"),
        "accelci/ci/docs/box": ("success", "Left out: nothing under docs/ changed"),
    }
    assert {request.body["target_url"] for request in github.writes()} == {"https://reports.example/1"}


def test_any_names_are_accepted_and_stay_apart(publish, github):
    names = ["unit/NPU", "unit/npu", "😀/a", "😁/a", "通信" * 200 + "/a", "通信" * 200 + "/b"]
    builder = RunBuilder(*names, cell("docs/box", selected=False, unaffected=True, why="改😀\n" * 200))
    publish(builder.end()).expect(0)
    assert len(posted(github)) == len(names) + 2


def test_a_killed_run_is_an_error():
    assert states(RunBuilder().tests({"t": "passed"})) == [("accelci/ci", "error"), ("accelci/ci/unit/box", "error")]


def test_an_overall_pass_is_posted_first():
    assert states(RunBuilder(UNAFFECTED).end()) == [("accelci/ci", "success"), ("accelci/ci/docs/box", "success")]


@pytest.mark.parametrize("by", ["suites", "runners", "cells"])
def test_a_narrowed_run_posts_no_overall_status(by):
    builder = green_and_red(cell("c/box", selected=False), selection=Selection(**{by: ("x",)}))
    assert states(builder) == [("accelci/ci/b/box", "failure"), ("accelci/ci/a/box", "success")]


def test_a_run_of_named_tests_turns_nothing_green():
    assert states(green_and_red(UNAFFECTED, selection=Selection(tests=("t",)))) == [("accelci/ci/b/box", "failure")]


def test_a_publish_that_is_cut_short_has_told_the_bad_news(publish, github):
    github.faults_of["repos/create-commit-status"] += [None, Reply(403, {"message": "Resource not accessible"})]
    done = publish(green_and_red()).expect(1)
    assert "`statuses: write`" in done.output
    assert "0 of 2 were posted" in done.output
    assert posted(github)["accelci/ci"][0] == "failure"


@pytest.mark.parametrize(
    ("info", "flags", "words"),
    [
        ({"mixed": True}, ["--sha", COMMIT], "is mixed"),
        ({"commit": None}, [], "Give --sha"),
        ({"dirty": True}, [], "uncommitted edits"),
        ({}, ["--missing", "ci"], "give no RUN"),
    ],
)
def test_what_cannot_be_published_is_refused_before_any_request(publish, github, info, flags, words):
    assert words in publish(green_and_red(**info), *flags).expect(2).output
    assert github.requests == []


def test_a_dry_run_needs_no_token_and_sends_nothing(project, github):
    green_and_red().save(project.root / "run")
    flags = ["--repo", "o/r", "--sha", COMMIT, "--pr", 7, "--checks", "--dry-run"]
    output = project.accelci("publish", "run", *flags, env=github.env | {"GITHUB_TOKEN": ""}).expect(0).output
    for words in ("failure  accelci/ci  Failed: 1 passed, 1 failed", "accelci/ci (report)", "The comment on #7"):
        assert words in output
    assert github.requests == []


def test_a_part_that_is_refused_does_not_hold_up_the_others(publish, github):
    github.add_pull(7, COMMIT)
    github.withheld.add("checks")
    assert "`checks: write`" in publish(green_and_red(), "--pr", 7, "--checks").expect(1).output
    assert len(posted(github)) == 3
    assert len(github.comments) == 1


def test_lost_results_close_what_is_pending_and_nothing_else(project, github):
    before = {f"other/{n}": "pending" for n in range(120)} | {"accelci/ci-2/a/box": "pending"}
    before |= {"accelci/ci/a/box": "pending", "accelci/ci/b/box": "success"}
    github.statuses["o/r", COMMIT] = {name: {"context": name, "state": state} for name, state in before.items()}
    project.accelci("publish", "--missing", "ci", "--repo", "o/r", "--sha", COMMIT, env=github.env).expect(0)
    assert github.states(COMMIT) == before | {"accelci/ci": "error", "accelci/ci/a/box": "error"}


def test_an_app_publishes_under_its_own_name(project, github):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
    github.app = {"id": 42, "slug": "cards", "public_key": key.public_key()}
    github.add_pull(7, COMMIT)
    green_and_red().save(project.root / "run")
    command = ["publish", "run", "--repo", "o/r", "--pr", 7, "--checks"]
    for text in (pem, pem.replace("\n", "\\n")):
        project.accelci(*command, env=github.env | {"ACCELCI_APP_ID": "42", "ACCELCI_APP_KEY": text}).expect(0)
    assert [check["by"] for check in github.checks] == ["cards[bot]"]
    assert [comment["user"]["login"] for comment in github.comments] == ["cards[bot]"]
    wrong = project.accelci(*command, env=github.env | {"ACCELCI_APP_ID": "43", "ACCELCI_APP_KEY": pem}).expect(1)
    assert "ACCELCI_APP_ID or ACCELCI_APP_KEY is wrong" in wrong.output


def test_a_token_in_another_tools_results_is_not_published(project, github):
    failure = f'<failure message="sent {TOKEN}">header: {TOKEN}</failure>'
    project.write("junit.xml", f'<testsuite><testcase name="t" file="t.py">{failure}</testcase></testsuite>')
    project.accelci("merge", "junit.xml", "--out", "run").expect(1)
    github.add_pull(7, COMMIT)
    project.accelci("publish", "run", "--repo", "o/r", "--sha", COMMIT, "--pr", 7, "--checks", env=github.env).expect(0)
    assert "sent ***" in github.comments[0]["body"]
    assert TOKEN not in str([request.body for request in github.requests])
