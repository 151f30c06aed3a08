"""What real suites do to their process and their command line must not change an outcome."""


def test_mocks_and_redirections_reach_neither_accelci_nor_the_next_test(project):
    project.pytest_suite(
        """
        import io, os, sys, pytest
        from unittest import mock
        @pytest.fixture(scope="module")
        def frozen():
            with mock.patch("time.monotonic", return_value=2e9), mock.patch("json.dumps", return_value="?"): yield
        def test_mocks_its_pid(monkeypatch): monkeypatch.setattr(os, "getpid", lambda: 1)
        def test_mocks_open():
            with mock.patch("builtins.open") as opened: os.environ["RANK"] = "0"
            opened.assert_not_called()
        def test_wraps_stdout(): sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
        def test_replaces_stdout(): sys.stdout = io.StringIO()
        def test_closes_stdout(): os.close(1)
        def test_prints(): print("heard", flush=True)
        def test_freezes(frozen): pass
        def test_still_frozen(frozen): pass
        """,
        {"devices": 1},
    )
    run = project.accelci("run").expect(0)
    assert [[attempt["outcome"] for attempt in test["attempts"]] for test in run.tests().values()] == [["passed"]] * 8
    assert run.log("test_prints") == "heard\n"
    assert run.test("test_freezes")["attempts"][0]["seconds"] < 600


def test_files_outside_the_rootdir_that_share_an_id_each_run(project):
    project.write("ci/pytest.ini", "[pytest]")
    project.write("test_a.py", "def test_it(): pass")
    project.write("test_b.py", "def test_it(): assert False")
    suite = {"kind": "pytest", "args": ["-c", "ci/pytest.ini"], "paths": ["test_b.py", "test_a.py"], "isolate": "file"}
    project.workflow({"unit": suite})
    assert project.accelci("run").expect(1).outcomes() == {"test_it": "passed", "test_it #2": "failed"}


def test_pytests_cache_of_failures_selects_nothing(project):
    project.pytest_suite("def test_a(): assert False\ndef test_b(): pass", args=["--lf"], isolate="test", devices=2)
    assert project.accelci("run").expect(1).outcomes() == {"test_a": "failed", "test_b": "passed"}


def test_nothing_that_is_green_covers_a_session_that_a_conftest_fails(project):
    fails_once = (
        "tries = []\n@pytest.mark.flaky(reruns=1)\ndef test_other():\n    tries.append(1)\n    assert tries[1:]"
    )
    sources = {"skipped": "", "rerun": fails_once, "muted": "def test_other(): assert False"}
    for name, source in sources.items():
        project.write(
            f"{name}/test_it.py", f"import conftest, pytest\ndef test_it(): conftest.leaks.append(1)\n{source}"
        )
        project.write(
            f"{name}/conftest.py",
            "leaks = []\ndef pytest_sessionfinish(session):\n    if leaks: session.exitstatus = 1",
        )
    project.write("skipped/optional/__init__.py", "")
    project.write("skipped/optional/conftest.py", "import pytest\npytest.importorskip('no_such_module')")
    suites = {name: {"kind": "pytest", "root": name} for name in sources}
    suites["muted"]["mute"] = ["test_other"]
    project.workflow(suites, {"devices": 1})
    run = project.accelci("run").expect(1)
    for name in sources:
        assert [run.outcomes(f"{name}/box").get(entry) for entry in ("test_it", "worker exit")] == ["passed", "error"]
    assert "assert False" not in run.test("worker exit", "muted/box")["message"]
