import pytest

from accelci.github.statuses import statuses_of
from accelci.model import Selection
from support.github import TOKEN, Reply
from support.runs import COMMIT, Story, cell

UNAFFECTED = cell("docs/box", selected=False, unaffected=True, why="nothing under docs/ changed")


@pytest.fixture
def publish(project, github):
    def publishing(story, *flags):
        story.save(project.root / "run")
        done = project.accelci("publish", "run", "--repo", "o/r", *flags, env=github.env)
        assert TOKEN not in done.output
        return done

    return publishing


def posted(github):
    return {context: (body["state"], body["description"]) for context, body in github.statuses["o/r", COMMIT].items()}


def states(story):
    return [(status.context, status.state) for status in statuses_of(story.run())]


def green_and_red(*more, **info):
    return Story("a/box", "b/box", *more, **info).tests({"t": "passed"}, "a/box").tests({"t": "failed"}, "b/box").end()


def test_each_cell_and_the_run_get_a_status(publish, github):
    story = Story("good/box", "bad/box", "sick/box", "empty/box", UNAFFECTED)
    story.tests({"t": "passed"}, "good/box").tests({"t": "failed"}, "bad/box").tests({}, "empty/box")
    story.passed_over([], "machine", "no engine", "sick/box").end()
    publish(story, "--report-url", "https://reports.example/1").expect(0)
    assert posted(github) == {
        "accelci/ci": ("failure", "Failed: 1 passed, 1 failed, 1 not run (a machine fault)"),
        "accelci/ci/good/box": ("success", "Passed: 1 passed"),
        "accelci/ci/bad/box": ("failure", "Failed: 1 failed"),
        "accelci/ci/sick/box": ("error", "Inconclusive: nothing ran: 1 not run (a machine fault)"),
        "accelci/ci/empty/box": ("error", "Inconclusive: nothing ran: no tests"),
        "accelci/ci/docs/box": ("success", "Left out: nothing under docs/ changed"),
    }
    assert {request.body["target_url"] for request in github.requests} == {"https://reports.example/1"}


def test_any_names_are_accepted_and_stay_apart(publish, github):
    names = ["unit/NPU", "unit/npu", "😀/a", "😁/a", "通信" * 200 + "/a", "通信" * 200 + "/b"]
    story = Story(*names, cell("docs/box", selected=False, unaffected=True, why="改😀\n" * 200))
    publish(story.end()).expect(0)
    assert len(posted(github)) == len(names) + 2


def test_a_killed_run_is_an_error():
    assert states(Story().tests({"t": "passed"})) == [("accelci/ci", "error"), ("accelci/ci/unit/box", "error")]


def test_an_overall_pass_is_posted_last():
    assert states(Story(UNAFFECTED).end()) == [("accelci/ci/docs/box", "success"), ("accelci/ci", "success")]


@pytest.mark.parametrize("by", ["suites", "runners", "cells"])
def test_a_narrowed_run_posts_no_overall_status(by):
    story = green_and_red(cell("c/box", selected=False), selection=Selection(**{by: ("x",)}))
    assert states(story) == [("accelci/ci/b/box", "failure"), ("accelci/ci/a/box", "success")]


def test_a_run_of_named_tests_turns_nothing_green():
    assert states(green_and_red(UNAFFECTED, selection=Selection(tests=("t",)))) == [("accelci/ci/b/box", "failure")]


def test_a_publish_that_is_cut_short_has_told_the_bad_news(publish, github):
    github.faults += [None, Reply(403, {"message": "Resource not accessible by integration"})]
    done = publish(green_and_red()).expect(1)
    assert "`statuses: write`" in done.output
    assert "1 of 3 statuses were posted" in done.output
    assert posted(github)["accelci/ci"][0] == "failure"


@pytest.mark.parametrize(
    ("info", "flags", "words"),
    [
        ({"mixed": True}, ["--sha", COMMIT], "is mixed"),
        ({"commit": None}, [], "Give --sha"),
        ({}, ["--pr", "7"], "not built yet"),
        ({}, ["--checks"], "not built yet"),
    ],
)
def test_what_cannot_be_published_is_refused_before_any_request(publish, github, info, flags, words):
    assert words in publish(green_and_red(**info), *flags).expect(2).output
    assert github.requests == []
