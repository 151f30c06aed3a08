"""A status is about the commit that ran."""

import pytest

from support.backends import journal
from support.github.fixtures import github  # noqa: F401
from support.project import wait_until


@pytest.fixture
def published(project, github):  # noqa: F811
    project.env |= github.env | {"GITHUB_REPOSITORY": "o/r"}
    return lambda: set(github.states(project.git("rev-parse", "HEAD")).values())


def test_an_edit_during_a_run_leaves_no_pass_even_if_it_is_undone(backend, published):
    project = backend.project
    ops = project.write("ops.py", "N = 1")
    project.workflow({"slow": {"kind": "command", "command": "sleep 2"}})
    project.commit()
    running = project.start("run", "--publish")
    wait_until(lambda: journal(project.root / "reports/latest"))
    ops.write_text("N = 2")
    wait_until(lambda: any(event["event"] == "source_changed" for event in journal(project.root / "reports/latest")))
    ops.write_text("N = 1")
    run = project.finish(running)
    assert "ops.py changed while the run went on" in run.output
    assert run.results["info"]["mixed"]
    assert "the source changed while it ran" in project.accelci("publish").expect(2).output
    assert published() == {"error"}


def test_what_runs_made_is_no_source_without_a_gitignore(backend, published):
    project = backend.project
    write = "date +%N >out.txt; mkdir -p build; date +%N >build/made.py"
    project.workflow(
        {
            "good": {"kind": "command", "command": write},
            "bad": {"kind": "command", "command": 'test "$PIN" = mended'},
        },
        {"secrets": ["PIN"]},
    )
    project.commit()
    project.git("rm", "-q", ".gitignore")
    project.commit()
    first = project.accelci("run").expect(1)
    again = project.accelci("rerun", "--publish", env={"PIN": "mended"}).expect(0)
    assert again.test("good")["carried_from"] == first.results["info"]["id"]
    assert published() == {"success"}

    project.write("out.txt", "now the user's")
    assert "which the commit lacks: out.txt" in project.accelci("run", "--publish").expect(2).output


def test_untracked_files_keep_a_pass_from_being_published_at_a_terminal_only(project, published):
    project.workflow({"unit": {"kind": "command", "command": "true"}})
    project.commit()
    project.write("helper.py", "")
    project.accelci("run").expect(0)
    assert "which the commit lacks: helper.py" in project.accelci("publish").expect(2).output
    project.accelci("run", "--publish", env={"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "5"}).expect(0)
    assert published() == {"success"}


def test_a_cell_that_an_inherited_filter_narrowed_publishes_no_pass(project, github, published):  # noqa: F811
    project.pytest_suite("def test_a(): pass\ndef test_b(): assert 0")
    project.commit()
    project.accelci("run", "--publish", env={"PYTEST_ADDOPTS": "-k test_a"}).expect(0)
    project.accelci("publish").expect(0)
    assert {request.body["state"] for request in github.writes()} == {"pending", "error"}
    assert published() == {"error"}


def test_a_file_that_no_cell_could_have_written_is_the_users(project, published):
    # The absolute path stands for the user, who saves a file while the run goes.
    project.workflow({"unit": {"kind": "command", "build": "true", "command": f"touch {project.root}/check.sh"}})
    project.commit()
    project.accelci("run").expect(0)
    assert "which the commit lacks: check.sh" in project.accelci("run", "--publish").expect(2).output
