"""Kind `command`, `needs`, the matrix, and the machine's faults that need no engine."""

import json

import pytest


def command(script, **keys):
    return {"kind": "command", "command": script, **keys}


@pytest.mark.smoke
def test_the_exit_status_decides(project):
    project.workflow(
        {
            "passes": command(["printf", "%s", "a b; $HOME"]),
            "fails": command("echo first\nfalse\necho second"),
            "missing": command(["no-such-program"]),
            "missing-in-shell": command("no-such-program"),
            "crashes": command("sh -c 'kill -SEGV $$'; true"),
        }
    )
    run = project.accelci("run").expect(1)
    errors = dict.fromkeys(["missing", "missing-in-shell", "crashes"], "error")
    assert run.outcomes() == {"passes": "passed", "fails": "failed", **errors}
    assert (run.log("passes"), run.log("fails")) == ("a b; $HOME", "first\n")
    assert "no-such-program: No such file" in run.test("missing")["message"]
    assert "SIGSEGV" in run.test("crashes")["message"]


def test_needs_waits_for_every_cell_and_axes_are_substituted(project):
    project.write(
        "accelci.yaml",
        """
        runners: {box: {devices: 2}}
        suites:
          make: {kind: command, command: "sleep 0.2; touch made-${{ matrix.python }}"}
          use: {kind: command, command: cat made-3.9 made-3.10, needs: [make]}
        matrix: {python: [3.9, 3.10]}
        """,
    )
    run = project.accelci("run", "--suite", "use").expect(0)
    assert [cell["name"] for cell in run.results["cells"]] == [
        f"{suite}/box/{python}" for suite in ("make", "use") for python in ("3.9", "3.10")
    ]


def test_credentials_reach_no_test(backend):
    secrets = {
        "GITHUB_TOKEN": "ghs_0123456789",
        "ALIAS": "token ghs_0123456789",
        "ACTIONS_RUNTIME_TOKEN": "runtime-secret",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "identity-secret",
        "GITHUB_ENV": "/some/file",
    }
    backend.project.workflow({"job": command("env; cat /proc/$PPID/environ")})
    log = backend.project.accelci("run", env=secrets).expect(0).log("job")
    assert "ACCELCI_DEVICES=" in log
    assert [name for name in secrets if f"{name}=" in log] == []


def junit(**outcomes):
    inner = {"passed": "", "failed": "<failure message='boom'/>", "skipped": "<skipped/>"}
    cases = "".join(f"<testcase name='{name}'>{inner[outcome]}</testcase>" for name, outcome in outcomes.items())
    return f'echo "<testsuite>{cases}</testsuite>"'


@pytest.mark.slow
def test_result_files_must_be_fresh_and_agree_with_the_exit_status(backend):
    project = backend.project
    project.write("stale.xml", "<testsuite><testcase name='old'/></testsuite>")
    scripts = {
        "green": f"{junit(a='passed')} >green.xml",
        "red": f"{junit(a='passed', b='failed')} >red.xml; exit 1",
        "hides": f"{junit(a='failed')} >hides.xml",
        "aborts": f"{junit(a='passed')} >aborts.xml; exit 3",
        "stale": "true",
        "idle": f"{junit(a='skipped')} >idle.xml",
        "ranks": f"{junit(a='failed')} >ranks0.xml; {junit(a='passed')} >ranks1.xml; exit 1",
        "garbage": "echo hello >garbage.xml",
    }
    project.workflow({name: command(script, results=[f"{name}*.xml"], devices=0) for name, script in scripts.items()})
    run = project.accelci("run").expect(1)
    assert {name: run.outcomes(f"{name}/box") for name in scripts} == {
        "green": {"green": "passed", "a": "passed"},
        "red": {"red": "failed", "a": "passed", "b": "failed"},
        "hides": {"hides": "error", "a": "failed"},
        "aborts": {"aborts": "error", "a": "passed"},
        "stale": {"stale": "error"},
        "idle": {"idle": "skipped", "a": "skipped"},
        "ranks": {"ranks": "failed", "a": "failed"},
        "garbage": {"garbage": "error"},
    }
    assert "stale" in run.test("stale")["message"].partition(":")[2]
    assert project.accelci("run", "--cell", "red/box", "--test", "b").expect(1).outcomes()["b"] == "failed"


@pytest.mark.parametrize(
    ("runner", "hint"),
    [
        ({"vendor": "ascend"}, "npu-smi is not on the PATH"),
        ({"backend": "docker", "image": "any"}, "docker info"),
        ({"python": "no-such-python"}, "`python`"),
    ],
)
def test_a_missing_tool_engine_or_interpreter_is_the_machines_fault(project, runner, hint):
    project.runner = {}
    project.pytest_suite("def test_it(): pass", runner)
    run = project.accelci("run", env={"DOCKER_HOST": f"unix://{project.root}/none.sock"}).expect(3)
    [entry] = run.tests().values()
    assert (entry["outcome"], entry["reason"]) == ("not_run", "machine")
    assert hint in entry["message"]
    assert hint in run.output
    assert list(project.locks.glob("leases/*")) == []


@pytest.mark.smoke
def test_local_tests_get_logical_ids_and_devices_lists_the_cards(project, fake_tools):
    fake_tools.ascend([1, 4, 6, 7], health={6: "Critical"}, processes={7: 4242})
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.runner = {"vendor": "ascend", "devices": [1, 4, 6]}
    project.workflow(
        {
            "pair": command("echo $ACCELCI_DEVICES $ASCEND_RT_VISIBLE_DEVICES", devices=2),
            "three": command("true", devices=3),
        }
    )
    run = project.accelci("run").expect(3)
    assert run.log("pair") == "1,4 0,1\n"
    assert (run.test("three")["outcome"], run.test("three")["reason"]) == ("not_run", "machine")
    assert "ascend:6" in run.test("three")["message"]
    listed = json.loads(project.accelci("devices", "--vendor", "ascend", "--json").expect(0).output)
    assert {row["id"]: row["state"] for row in listed} == {1: "free", 4: "free", 6: "sick", 7: "busy"}
    assert {"model", "health", "memory_used_mb", "memory_total_mb"} < listed[0].keys()


def test_out_must_be_empty_and_latest_points_at_the_newest_run(project):
    project.workflow({"job": command("true")})
    run = project.accelci("run", "--out", "deep/er/run").expect(0)
    assert {path.name for path in run.folder.iterdir()} == {
        "events.jsonl",
        "results.json",
        "junit.xml",
        "index.html",
        "logs",
    }
    assert "is not empty" in project.accelci("run", "--out", "deep/er/run").expect(2).output
    assert not (project.root / "reports").exists()
    run = project.accelci("run").expect(0)
    assert run.folder.name == run.results["info"]["id"]
