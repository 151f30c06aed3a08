import json

import pytest

from support.workflows import names, plan, refusal

WORKFLOW = """\
name: pr
runners:
  npu: {vendor: ascend, labels: [self-hosted, 910b]}
  cpu: {}
suites:
  lint: {kind: command, command: ruff check}
  unit: {kind: pytest, needs: [lint]}
  e2e: {preset: deepspeed, needs: [unit]}
matrix:
  exclude:
    - {suite: lint, runner: npu}
"""


@pytest.mark.parametrize(
    ("selection", "cells"),
    [
        ({"suites": ("lint",)}, "lint/cpu"),
        ({"suites": ("e2e",)}, "lint/cpu unit/npu unit/cpu e2e/npu e2e/cpu"),
        ({"cells": ("e2e/npu",)}, "lint/cpu unit/npu unit/cpu e2e/npu"),
        ({"suites": ("e2e",), "runners": ("npu",)}, "lint/cpu unit/npu e2e/npu"),
        ({"runners": ("cpu",)}, "lint/cpu unit/cpu e2e/cpu"),
        ({"suites": ("lint",), "cells": ("unit/npu",)}, "lint/cpu unit/npu"),
        ({"suites": ("e2e",), "done": ("unit",)}, "e2e/npu e2e/cpu"),
        ({"suites": ("unit",), "done": ("unit", "lint")}, "unit/npu unit/cpu"),
    ],
)
def test_a_selection_brings_what_it_needs(project, selection, cells):
    loaded = plan(project, WORKFLOW, **selection)
    assert names(loaded.selected) == cells.split()
    assert len(loaded.cells) == 5
    assert not any(cell.info.unaffected for cell in loaded.cells)


@pytest.mark.parametrize(
    ("selection", "cause"),
    [
        ({"suites": ("unit", "lnt")}, "Did you mean 'lint'?"),
        ({"runners": ("mlu",)}, "Choose from: cpu, npu."),
        ({"cells": ("unit/np",)}, "Did you mean 'unit/npu'?"),
        ({"suites": ("lint",), "runners": ("npu",)}, "leaves no cell"),
    ],
)
def test_a_selection_of_nothing_is_refused(project, selection, cause):
    assert cause in refusal(project, WORKFLOW, **selection)


def test_plan_says_why_each_cell_is_in_or_out(project):
    project.write("accelci.yaml", WORKFLOW)
    assert project.accelci("plan", "--cell", "unit/npu").expect(0).output.splitlines() == [
        "pr: 2 of 5 cells to run",
        "  run   lint/cpu  command on cpu, local       needed by unit",
        "  run   unit/npu  pytest on ascend, local     after lint",
        "  skip  unit/cpu  pytest on cpu, local        not chosen by --cell",
        "  skip  e2e/npu   deepspeed on ascend, local  not chosen by --cell",
        "  skip  e2e/cpu   deepspeed on cpu, local     not chosen by --cell",
        "  skip  lint/npu                              excluded at accelci.yaml:11",
    ]


def test_the_github_matrix_has_one_job_per_runner_and_stage(project):
    project.write("ci/pr.yaml", WORKFLOW)
    [line] = project.accelci("plan", "ci/pr.yaml", "--github-matrix").expect(0).output.splitlines()
    cpu, npu = {"runner": "cpu", "labels": ["self-hosted", "cpu"]}, {"runner": "npu", "labels": ["self-hosted", "910b"]}
    cpu["runs_on"], npu["runs_on"] = cpu["labels"], npu["labels"]
    assert json.loads(line) == {
        "include": [
            {"name": "cpu", "stage": 1, **cpu, "cells": ["lint/cpu", "unit/cpu"]},
            {"name": "npu", "stage": 2, **npu, "cells": ["unit/npu", "e2e/npu"]},
            {"name": "cpu (2)", "stage": 3, **cpu, "cells": ["e2e/cpu"]},  # it needs unit/npu
        ]
    }


def test_bad_input_exits_2(project):
    assert "there is no accelci.yaml" in project.accelci("plan").expect(2).output
    project.write("accelci.yaml", WORKFLOW.replace("labels", "lables"))
    message = "error: accelci.yaml:3: unknown key 'lables' in runner 'npu'. Did you mean 'labels'?\n"
    assert project.accelci("plan").expect(2).output == message
