"""Retries, early stops, mutes, and re-runs by hand."""

import os
import pty

import pytest

from support.project import wait_until

FLAKY = """
import os
state = []
def test_flaky():
    state.append(1)
    print(os.getpid())
    assert len(state) == 1, "the process was not fresh"
    if not os.path.exists("failed-once"):
        open("failed-once", "w").close()
        assert False
"""


@pytest.mark.smoke
def test_a_retry_gets_a_fresh_process_on_other_cards(backend):
    backend.project.pytest_suite(FLAKY + "def test_broken(): assert False", retries=1)
    run = backend.project.accelci("run").expect(1)
    assert run.outcomes() == {"test_flaky": "flaky", "test_broken": "failed"}
    for name in run.outcomes():
        first, second = run.test(name)["attempts"]
        assert first["devices"] != second["devices"]
    assert "<flakyFailure" in (run.folder / "junit.xml").read_text()


@pytest.mark.slow
def test_flaky_is_green_unless_a_setting_says_otherwise(project):
    for strict, status in ((False, 0), (True, 1)):
        project.pytest_suite(FLAKY, {"devices": 1}, retries=1, fail_on_flaky=strict)
        assert project.accelci("run").expect(status).outcomes() == {"test_flaky": "flaky"}
        (project.root / "failed-once").unlink()


def test_a_cap_stops_the_retries(project):
    source = "import pytest\n@pytest.mark.parametrize('n', range(6))\ndef test_it(n): assert False"
    project.pytest_suite(source, {"devices": 1}, retries=3, retry_cap=2)
    run = project.accelci("run").expect(1)
    assert [len(test["attempts"]) for test in run.tests().values()] == [2, 2, 1, 1, 1, 1]
    assert "no more are retried" in run.output


@pytest.mark.slow
def test_max_failures_cuts_the_rest(project):
    project.pytest_suite(
        "import time\ndef test_a(): assert 0\ndef test_b(): assert 0\ndef test_c(): time.sleep(600)", devices=2
    )
    run = project.accelci("run", "--max-failures", 2).expect(1)
    assert run.outcomes() == {"test_a": "failed", "test_b": "failed", "test_c": "not_run"}
    assert run.test("test_c")["reason"] == "stopped"
    assert project.accelci("run", "--fail-fast").expect(1).outcomes()["test_b"] == "not_run"


def test_a_muted_failure_runs_without_blocking(project):
    project.pytest_suite("def test_known(): assert 0\ndef test_fixed(): pass", mute=["test_known", "test_fixed"])
    run = project.accelci("run", "--fail-fast").expect(0)
    assert run.outcomes() == {"test_known": "failed", "test_fixed": "passed"}
    assert "test_fixed" in run.output


@pytest.mark.slow
def test_rerun_runs_only_what_failed_or_never_ran(project, tmp_path):
    project.write("test_it.py", f"import os\ndef test_good(): print('once')\ndef test_bad(): os.stat('{tmp_path}/fix')")
    after = {"kind": "command", "command": "true", "needs": ["unit"]}
    project.workflow({"lint": {"kind": "command", "command": "true"}, "unit": {"kind": "pytest"}, "after": after})
    project.commit()
    first = project.accelci("run").expect(1)
    assert (first.test("after")["outcome"], first.test("after")["reason"]) == ("not_run", "needs")
    assert "unit/box" in first.test("after")["message"]
    (tmp_path / "fix").touch()
    second = project.accelci("rerun").expect(0)
    carried = {name.split("::")[-1] for name, test in second.tests().items() if test["carried_from"]}
    assert carried == {"lint", "test_good"}
    assert set(second.outcomes().values()) == {"passed"}
    assert second.log("test_good") == "once\n"
    assert not second.results["info"]["mixed"]

    project.write("notes.txt", "an edit")
    third = project.accelci("rerun", first.folder).expect(0)
    assert "the source has changed" in third.output
    assert not any(test["carried_from"] for test in third.tests().values())
    assert third.outcomes() == second.outcomes()


@pytest.mark.extended
@pytest.mark.slow
def test_rerun_does_not_disable_a_test_that_the_change_had_enabled(project):
    project.pytest_suite("def test_good(): pass\ndef test_known(): assert 0", disable=["test_known"])
    project.git("branch", "base", project.commit())
    project.write("test_it.py", "def test_good(): pass\ndef test_known(): assert 1 == 2")
    project.commit()
    project.accelci("run", "--changed-since", "base").expect(1)
    project.git("branch", "-D", "base")
    assert project.accelci("rerun").expect(1).outcomes() == {"test_good": "passed", "test_known": "failed"}


def test_rerun_repeats_every_test_of_a_worker_that_died_at_exit(project):
    project.pytest_suite("import atexit, os\ndef test_it(): atexit.register(os.abort)")
    project.accelci("run").expect(1)
    assert project.accelci("rerun").expect(1).outcomes() == {"test_it": "passed", "worker exit": "error"}


@pytest.mark.extended
@pytest.mark.slow
def test_names_choose_tests_and_repeat_gives_the_rate_on_each_card(project):
    project.write(
        "test_it.py", "import os\ndef test_card(): assert os.environ['ACCELCI_DEVICES'] == '0'\ndef test_other(): pass"
    )
    project.workflow({"unit": {"kind": "pytest"}, "lint": {"kind": "command", "command": "false"}})
    run = project.accelci("run", "test_c*", "--repeat", 4).expect(1)
    assert run.outcomes() == {"test_card": "failed"}
    attempts = run.test("test_card")["attempts"]
    assert len(attempts) == 4
    assert {(a["devices"][0], a["outcome"]) for a in attempts} == {(0, "passed"), (1, "failed")}
    assert "100%" in run.output
    assert "no test matches 'test_typo'" in project.accelci("run", "test_typo").expect(3).output


def test_shell_has_the_tests_environment_and_width(backend):
    project = backend.project
    project.pytest_suite("import pytest\n@pytest.mark.devices(2)\ndef test_wide(): assert 0", env={"SHADE": "blue"})
    done = project.accelci("shell", "test_wide", "-c", 'echo "$SHADE $ACCELCI_DEVICE_COUNT $(ls)"; exit 7').expect(7)
    assert "blue 2 " in done.output
    assert "test_it.py" in done.output
    assert not (project.root / "reports").exists()


def test_shell_in_a_terminal_holds_its_lease_until_it_exits(project):
    project.workflow({"job": {"kind": "command", "command": "true"}})
    ours, theirs = pty.openpty()
    process = project.start("shell", stdin=theirs, stdout=theirs)
    screen = bytearray()
    wait_until(lambda: screen.extend(os.read(ours, 4096)) or b"accelci[0]" in screen)
    assert '"state": "leased"' in project.accelci("devices", "--json").output
    os.write(ours, b"test -t 0 && exit 5\n")
    assert process.wait(30) == 5
    assert '"state": "leased"' not in project.accelci("devices", "--json").output


def test_repeat_runs_a_needed_cell_once_and_a_later_skip_hides_no_pass(project):
    project.write(
        "test_it.py",
        """
        import os, pytest
        @pytest.mark.parametrize("rate", [0.5])
        def test_once(rate):
            if os.path.exists("done"): pytest.skip("done")
            open("done", "w").close()
        """,
    )
    suites = {"lint": {"kind": "command", "command": "true"}, "unit": {"kind": "pytest", "needs": ["lint"]}}
    project.workflow(suites, {"devices": 1})
    run = project.accelci("run", "test_once[0.5]", "--repeat", 2).expect(0)
    attempts = {name: [attempt["outcome"] for attempt in test["attempts"]] for name, test in run.tests().items()}
    assert attempts == {"lint": ["passed"], "test_it.py::test_once[0.5]": ["passed", "skipped"]}


def test_no_retry_clears_the_teardown_of_a_shared_fixture(project):
    project.pytest_suite(
        """
        import os, pytest

        @pytest.fixture(scope="session", params=[1, 2])
        def engine():
            yield
            raise RuntimeError("leaked")

        @pytest.fixture
        def shaky():
            yield
            if not os.path.exists("once"):
                open("once", "w").close()
                raise RuntimeError("once")

        def test_uses(engine): pass
        def test_own(shaky): pass
        @pytest.mark.parametrize("engine", [2], indirect=True)
        def test_again(engine): pass
        def test_last(): pass
        """,
        {"devices": 1},
        retries=1,
    )
    tests = project.accelci("run").expect(1).tests()
    assert {
        name.partition("::")[2]: [each["outcome"] for each in test["attempts"]] for name, test in tests.items()
    } == {
        "test_uses[1]": ["passed"],
        "test_uses[2]": ["error"],
        "test_own": ["error", "passed"],
        "test_again[2]": ["passed"],
        "test_last": ["error"],
    }


@pytest.mark.variants
@pytest.mark.parametrize(
    ("fault", "keys"),
    [
        ("os.abort()", {}),
        ("os.abort()", {"workers": 1}),
        ("time.sleep(600)", {"timeout": "2s"}),
        ("1 / 0", {"args": ["--reruns=1"]}),
    ],
    ids=["crash", "crash under xdist", "hang", "pytest-rerunfailures"],
)
def test_a_teardown_that_an_earlier_test_spoiled_stays_red(project, fault, keys):
    project.pytest_suite(
        f"""
        import os, pytest, time

        @pytest.fixture(scope="module")
        def pool():
            yield (live := [])
            if live: {fault}

        def test_leaks(pool): pool.append(1)
        def test_last(pool): pass
        """,
        {"devices": 1},
        retries=1,
        **keys,
    )
    for command in ["run"] if keys else ["run", "rerun"]:
        run = project.accelci(command).expect(1)
        assert run.outcomes() == {"test_leaks": "passed", "test_last": "error"}
        assert run.test("test_last")["attempts"][0]["shared_teardown"]
