import time
from dataclasses import replace

import pytest

from accelci.errors import PublishError
from accelci.github.publisher import Comment, check_of, comment_body, lost_run_body, post_check
from accelci.github.statuses import Target
from accelci.results.folder import RunFolder
from support.github import BOT, LOST, TOKEN, Reply
from support.runs import COMMIT, RunBuilder, attempt

NEWER = "f" * 40
TARGET = Target(repository="o/r", commit=COMMIT, pull=7)


def failing(count, text="boom", **info):
    tests = {
        f"tests/test_{n}.py::test[{text[:300]}]": attempt(
            "failed", f"{n} {text}", details=f"{text}\n" * 3, file=f"tests/test_{n}.py", line=n
        )
        for n in range(count)
    }
    return RunBuilder(**info).tests(tests).end()


@pytest.fixture
def body(tmp_path):
    def made(builder, commit=COMMIT, age=0):
        run = builder.run()
        run = replace(run, info=replace(run.info, started=time.time() - age))
        return comment_body(run, RunFolder(tmp_path), replace(TARGET, commit=commit), None)

    return made


@pytest.fixture
def post(client, github):
    github.add_pull(7, COMMIT)
    return lambda text, create=True: Comment(client, "o/r", 7, text).post(create=create)


def bodies(github):
    return [comment["body"] for comment in github.comments]


def test_there_is_one_comment_a_workflow_and_no_other_authors_is_taken(github, post, body):
    first, second, other = body(failing(1)), body(failing(2)), body(failing(1, workflow="nightly"))
    github.add_comment(7, "mallory", first)
    github.add_comment(7, BOT, f"Another workflow quotes:\n{first}")
    for _ in range(100):
        github.add_comment(7, "ada", "chatter")
    before = bodies(github)
    for text in (first, other, second, second):
        post(text)
    assert bodies(github) == [*before, second, other]
    assert len(github.writes()) == 3


def test_a_late_result_never_replaces_a_newer_one(github, post, body):
    post(latest := body(failing(1)))
    assert "shows a later run" in post(body(failing(2), age=100))
    assert "shows a later run" in post(lost_run_body("ci", TARGET, None))
    assert bodies(github) == [latest]
    github.add_pull(7, NEWER)
    post(newer := body(failing(3), NEWER, age=1000))
    assert "not its latest" in post(body(failing(4)))
    assert bodies(github) == [newer]


@pytest.mark.parametrize("author", [BOT, "ada", "some-app[bot]"])
def test_a_lost_reply_doubles_no_comment(github, post, body, author):
    github.tokens[TOKEN] = author
    github.faults_of["issues/create-comment"] += [LOST, Reply(502)]
    post(body(failing(1)))
    post(second := body(failing(2)))
    assert bodies(github) == [second]


def test_failures_only_stays_silent_until_one_and_then_reports_the_fix(project, github):
    github.add_pull(7, COMMIT)
    seen = []
    for number, outcome in enumerate(["passed", "failed", "passed"]):
        RunBuilder().tests({"t": outcome}).end().save(project.root / str(number))
        project.accelci("publish", number, "--repo", "o/r", "--pr", 7, "--comment", "failures", env=github.env).expect(
            0
        )
        seen.append([text.splitlines()[1] for text in bodies(github)])
    assert seen == [[], ["## ❌ accelci `ci`: failed"], ["## ✅ accelci `ci`: passed"]]


def test_5000_failures_in_chinese_and_emoji_take_a_handful_of_requests(project, github):
    github.add_pull(7, COMMIT)
    failing(5000, "通信失败😀" * 40).save(project.root / "run")
    project.accelci("publish", "run", "--repo", "o/r", "--pr", 7, "--checks", env=github.env).expect(0)
    assert len(github.requests) == 3 + 11
    [check], [comment] = github.checks, bodies(github)
    assert len(check["annotations"]) == 200
    assert "The annotations leave out 4,800 failures." in check["output"]["summary"]
    assert f"- and {5000 - comment.count('::test[') + comment.count('--test '):,} more" in comment


def test_annotations_are_never_doubled_and_go_on_where_they_stopped(client, github, tmp_path):
    check = check_of(failing(170).run(), RunFolder(tmp_path), TARGET, "https://reports.example/1")
    github.faults_of["checks/create"].append(LOST)
    github.faults_of["checks/update"] += [LOST, Reply(502), Reply(403)]
    with pytest.raises(PublishError, match="checks: write"):
        post_check(client, TARGET, check)
    for _ in range(2):
        post_check(client, TARGET, check)
    [posted] = github.checks
    assert [(note["path"], note["start_line"]) for note in posted["annotations"]] == [
        (f"tests/test_{n}.py", max(n, 1)) for n in range(170)
    ]


def test_only_a_file_of_the_repository_is_annotated_and_no_result_is_no_pass(tmp_path):
    files = ["./tests/a.py", "/usr/lib/python3/b.py", "../c.py", None]
    builder = RunBuilder().tests({str(file): attempt("failed", "boom", file=file, line=3) for file in files}).end()
    check = check_of(builder.run(), RunFolder(tmp_path), TARGET, None)
    assert [note["path"] for note in check.annotations] == ["tests/a.py"]
    assert (
        check_of(RunBuilder().tests({}).end().run(), RunFolder(tmp_path), TARGET, None).body["conclusion"] == "failure"
    )
