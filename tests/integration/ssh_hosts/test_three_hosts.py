"""One queue for three SSH hosts, none of which can see the checkout."""

import json
import subprocess
import time
from collections import Counter

import pytest

from support.backends import journal, wait_for_start
from support.project import BIN, wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow, pytest.mark.xdist_group("ssh")]


def events_of(project, kind):
    return [event for event in journal(project.root / "reports/latest") if event["event"] == kind]


def running_on(project, host):
    workers = {event["worker"] for event in events_of(project, "worker_started") if event["host"] == host.name}
    return [event["test"] for event in events_of(project, "attempt_started") if event["worker"] in workers]


@pytest.mark.extended
def test_a_host_that_loses_its_link_hands_on_its_tests_and_frees_its_cards(fleet):
    project, (_, victim, _) = fleet.project, fleet.remotes
    subprocess.run([*victim.rig.prefix, "touch", "/usr/local/dcmi/slow"], check=True)
    project.pytest_suite(
        """
        import os, time, pytest
        @pytest.mark.parametrize("n", range(12))
        def test_narrow(n):
            time.sleep(600 if os.path.exists("/of-the-host/slow") else 0.2)
        @pytest.mark.devices(3)
        def test_wide(): pass
        """,
        {"mounts": ["/usr/local/dcmi:/of-the-host"]},
    )
    process = project.start("run")
    wait_until(lambda: len(running_on(project, victim)) == 2)
    stranded = running_on(project, victim)
    with victim.cut_off():
        cut = time.time()
        run = project.finish(process).expect(0)
        assert set(run.outcomes().values()) == {"passed"}
        assert len(run.outcomes()) == 13
        finals = Counter(event["test"] for event in events_of(project, "attempt_finished") if event["final"])
        assert finals == dict.fromkeys(run.tests(), 1)
        [noticed] = [event["at"] for event in events_of(project, "notice") if "npu-b was lost" in event["text"]]
        assert noticed - cut < 30
        assert "cannot be killed" not in run.output
        for test in stranded:
            first, second = run.test(test)["attempts"]
            assert (first["outcome"], first["host"], first["message"]) == ("not_run", "npu-b", "npu-b was lost")
            assert second["host"] != "npu-b"
        assert {test["attempts"][-1]["host"] for test in run.tests().values()} == {"npu-a", "npu-c"}
        assert run.test("test_wide")["attempts"][0]["host"] == "npu-a"

        # Still cut off, and with nobody's help.
        wait_until(lambda: not victim.rig.client.containers.list(ignore_removed=True))
        wait_until(lambda: set(victim.sessions().values()) <= {"sshd"})
        assert len(victim.records()) == 3
        assert victim.rig.volumes()

        # A run on the host itself gets the cards, and clears what the records name.
        own = victim.home / "own"
        own.mkdir()
        suites = {"both": {"kind": "command", "command": "sleep 1", "devices": 2}}
        workflow = {"name": "own", "runners": {"here": {"vendor": "ascend"}}, "suites": suites}
        (own / "accelci.yaml").write_text(json.dumps(workflow))
        env = project.env | {"ACCELCI_LOCKS": str(victim.locks), "ACCELCI_STATE": str(own / "state")}
        subprocess.run([*victim.rig.prefix, BIN / "accelci", "run"], cwd=own, env=env, check=True)
        assert [left for left in victim.leftovers() if not isinstance(left, tuple)] == []
    victim.end_sessions()


@pytest.mark.extended
def test_fixtures_stay_on_one_host_and_the_commands_cover_all(fleet):
    project = fleet.project
    entries = "".join(
        f"""
        add_test(up{n} touch made{n})
        add_test(down{n} rm made{n})
        set_tests_properties(up{n} PROPERTIES FIXTURES_SETUP f{n})
        set_tests_properties(down{n} PROPERTIES FIXTURES_CLEANUP f{n})
        """
        + "".join(
            f"add_test(use{n}{m} cat made{n})\nset_tests_properties(use{n}{m} PROPERTIES FIXTURES_REQUIRED f{n})\n"
            for m in "ab"
        )
        for n in range(2)
    )
    project.write("CTestTestfile.cmake", entries)
    project.workflow({"native": {"kind": "ctest"}})
    project.accelci("quarantine", 2, "--host", "npu-c", "--reason", "it smokes").expect(0)
    rows = json.loads(project.accelci("devices", "--json").expect(0).output)
    assert [(row["host"], row["id"], row["state"]) for row in rows] == [
        *(("npu-a", n, "free") for n in range(3)),
        *(("npu-b", n, "free") for n in range(2)),
        ("npu-c", 2, "quarantined"),
    ]
    run = project.accelci("run").expect(0)
    assert Counter(run.outcomes().values()) == {"passed": 8}
    hosts = [{test["attempts"][0]["host"] for name, test in run.tests().items() if str(n) in name} for n in range(2)]
    assert hosts == [{"npu-a"}, {"npu-b"}]
    assert "native/box on npu-b" in project.accelci("shell", "--test", "up1", "-c", "true").expect(0).output
    project.accelci("quarantine", 2, "--host", "ssh://npu-c", "--lift").expect(0)

    cleaned = project.accelci("clean", "--older-than", "0").expect(0).output
    assert cleaned.count(f"removed cache: the source {project.root}") == 3
    assert [host.rig.volumes() for host in fleet.remotes] == [[], [], []]


@pytest.mark.extended
def test_a_host_that_is_down_at_the_start_joins_and_one_that_refuses_us_is_left_alone(fleet, ssh_client):
    project, (refusing, late, working) = fleet.project, fleet.remotes
    settings, gate = ssh_client.config.read_text(), "/usr/local/dcmi/closed"
    tests = """
        import os, time, pytest
        def test_waits():
            while os.path.exists("/of-the-host/closed"): time.sleep(0.1)
        @pytest.mark.devices(2)
        def test_wide(): pass
    """
    hosts = [f"ssh://nobody-here@{refusing.name}", late.address, working.address]
    project.pytest_suite(tests, {"hosts": hosts, "mounts": ["/usr/local/dcmi:/of-the-host"]})
    subprocess.run([*working.rig.prefix, "touch", gate], check=True)
    try:
        ssh_client.config.write_text(settings.replace(f"Host {late.name}\n", f"Host {late.name}\n  Port 2222\n"))
        process = project.start("run")
        wait_for_start(project, "test_waits")
        ssh_client.config.write_text(settings)
        wait_for_start(project, "test_wide")
    finally:
        ssh_client.config.write_text(settings)
        subprocess.run([*working.rig.prefix, "rm", gate], check=True)
    run = project.finish(process).expect(0)
    assert [each["host"] for each in run.test("test_wide")["attempts"]] == [late.name]
    assert refusing.sshd_log.read_text().count("Invalid user nobody-here") == 1
