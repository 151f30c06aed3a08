"""A suite's `runners` and `trigger`."""

import json

import pytest

from accelci.results.verdict import cells_without_runner
from support.runs import RunBuilder, cell
from support.workflows import names, plan, refusal

TIERS = """\
name: ci
runners: {cpu: {labels: [ubuntu-latest]}, npu: {}}
suites:
  quick: {kind: pytest, runners: cpu}
  build: {kind: pytest, runners: [cpu], trigger: {events: [release]}}
  wide: {kind: pytest, runners: [npu], needs: build, trigger: {events: [merge_group], labels: [Wide, all]}}
  long: {kind: pytest, runners: [npu], trigger: {events: schedule, labels: all}}
"""
TWO = "runners: {a: {}, b: {}}\nsuites:\n  any: {kind: pytest}\n  one: {kind: pytest, runners: [b]}\n"


@pytest.mark.parametrize(
    ("selection", "running", "waiting"),
    [
        ({}, "quick build wide long", ""),
        ({"labels": ("other",)}, "quick build wide long", ""),
        ({"event": "pull_request"}, "quick", "build wide long"),
        ({"event": "pull_request", "labels": ("other", "schedule")}, "quick", "build wide long"),
        ({"event": "pull_request", "labels": ("wIDE",)}, "quick build wide", "long"),
        ({"event": "merge_group"}, "quick build wide", "long"),
        ({"event": "schedule"}, "quick long", "build wide"),
        ({"event": "push", "labels": ("all",)}, "quick build wide long", ""),
        ({"event": "push", "suites": ("wide",)}, "build wide", "long"),
        ({"event": "push", "cells": ("long/npu",)}, "long", "build wide"),
        ({"event": "push", "tests": ("test_x",)}, "quick build wide long", ""),
        ({"event": "push", "runners": ("npu",)}, "", "build wide long"),
    ],
)
def test_a_suite_waits_unless_it_is_triggered_needed_or_named(project, selection, running, waiting):
    loaded = plan(project, TIERS, **selection)
    assert [each.info.suite for each in loaded.selected] == running.split()
    assert [each.info.suite for each in loaded.cells if each.info.waits] == waiting.split()
    assert not any(each.info.unaffected for each in loaded.cells)


@pytest.mark.parametrize(
    ("matrix", "cells"),
    [
        ("", "any/a any/b one/b"),
        ("matrix: {v: [1, 2], exclude: [{v: 1, runner: b}]}", "any/a/1 any/a/2 any/b/2 one/b/2"),
        ("matrix: {runner: [a], include: [{suite: one, runner: b}]}", "any/a one/b"),
        ("matrix: {include: [{runner: a, more: x}], suite: [one]}", "one/b"),
    ],
)
def test_a_suite_meets_only_its_runners(project, matrix, cells):
    loaded = plan(project, TWO + matrix)
    assert names(loaded.cells) == cells.split()
    assert "one/a" not in loaded.excluded


def test_runners_can_be_in_a_suites_file_and_come_from_the_matrix(project):
    project.write("one.yaml", "kind: pytest\nrunners: ${{ matrix.on }}")
    text = "runners: {a: {}, b: {}}\nsuites: {one: one.yaml}\nmatrix: {v: [1, 2], include: [{v: 2, on: [a]}]}"
    assert names(plan(project, text).cells) == ["one/a/1", "one/a/2", "one/b/1"]


def test_a_suite_that_meets_no_runner_of_the_matrix_is_named(project):
    assert plan(project, TWO + "matrix: {runner: [a]}").excluded == {"one/a": "its suite's 'runners' are b"}


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ("    runners:\n      - a\n      - bb", "9: suite 'x': runners: unknown runner 'bb'. Did you mean 'b'?"),
        ("    runners: [c]\nmatrix: {suite: any}", "7: suite 'x': runners: unknown runner 'c'."),
        ("    runners: []", "7: suite 'x': runners: the list is empty."),
        ("matrix:\n  include:\n    - {suite: one, runner: a}", "9: this entry of 'include' makes the cell one/a, but"),
        (
            "    trigger:\n      events:\n        - push\n        - pull-request",
            "10: suite 'x': trigger.events: unknown",
        ),
        ("    trigger: {events: nightly}", "7: suite 'x': trigger.events: unknown event 'nightly'. Use a name of"),
        ("    trigger: {label: wide}", "7: unknown key 'label' in suite 'x': trigger. Did you mean 'labels'?"),
        ("    trigger: {events: []}", "7: suite 'x': trigger: it needs 'events' or 'labels'."),
        ("    trigger: schedule", "7: suite 'x': trigger must be a mapping"),
    ],
)
def test_a_mistake_names_its_line(project, more, error):
    assert refusal(project, f"{TWO}  x:\n    kind: pytest\n{more}").startswith(f"accelci.yaml:{error}")


def test_plan_says_what_each_suite_waits_for(project):
    project.write("accelci.yaml", TIERS)
    assert project.accelci("plan", "--event", "push").expect(0).output.splitlines() == [
        "ci: 1 of 4 cells to run",
        "  run   quick/cpu  pytest on cpu, local",
        "  wait  build/cpu  pytest on cpu, local  it waits for the event release",
        "  wait  wide/npu   pytest on cpu, local  it waits for the event merge_group"
        " or the label 'Wide' or the label 'all'",
        "  wait  long/npu   pytest on cpu, local  it waits for the event schedule or the label 'all'",
    ]
    jobs = json.loads(project.accelci("plan", "--event=push", "--label=wide", "--github-matrix").expect(0).output)
    assert [(job["cells"], job["event"], job["event_labels"]) for job in jobs["include"]] == [
        (["quick/cpu", "build/cpu"], "push", ["wide"]),
        (["wide/npu"], "push", ["wide"]),
    ]
    assert (
        "--event: unknown event 'shedule'. Did you mean" in project.accelci("plan", "--event=shedule").expect(2).output
    )


def test_hosted_only_lacks_only_the_cells_that_are_due(project):
    def lacking(**selection):
        cells = (each.info for each in plan(project, TIERS, hosted_only=True, **selection).cells)
        return names(cells_without_runner(RunBuilder(*cells).info))

    assert (lacking(), lacking(event="schedule"), lacking(event="push")) == (["wide/npu", "long/npu"], ["long/npu"], [])


def test_an_earlier_releases_hosted_only_run_is_known():
    reasons = ["the repository has no self-hosted runner", "it needs a, which needs a self-hosted runner", "no change"]
    cells = [cell(f"s/{at}", selected=False, unaffected=True, why=why) for at, why in enumerate(reasons)]
    assert names(cells_without_runner(RunBuilder(*cells).info)) == ["s/0", "s/1"]
