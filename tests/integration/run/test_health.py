"""Sick, busy and vanishing cards, through a real engine on simulated cards."""

import base64
import json
import re
import time
import zlib

import pytest

from support.backends import in_rig, journal, wait_for_start
from support.project import wait_until

pytestmark = pytest.mark.engine

IDS = [0, 1, 2, 4, 6]
# It fails once the card that it runs on has been made sick, which the test does from outside.
VICTIM = """
import os, time
def test_victim():
    card = os.environ["ACCELCI_DEVICES"]
    while not (verdicts := [name for name in os.listdir("/signs") if name.endswith(card)]):
        time.sleep(0.05)
    if verdicts == [f"break-{card}"]:
        os.makedirs(os.environ["ASCEND_PROCESS_LOG_PATH"] + "/debug/plog")
        with open(os.environ["ASCEND_PROCESS_LOG_PATH"] + "/debug/plog/plog-7_1.log", "w") as log:
            log.write("multi-bit ECC")
        raise RuntimeError("NPU error, error code is 507054")
"""


@pytest.fixture
def host(project, rig, tmp_path):
    in_rig(project, rig)
    (tmp_path / "signs").mkdir()
    project.runner |= {"devices": [1, 4, 6], "mounts": [f"{tmp_path}/signs:/signs"]}
    project.sign = lambda name: (tmp_path / "signs" / name).touch()
    return project


def states(project, *args):
    rows = json.loads(project.accelci("devices", "--json", *args).expect(0).output)
    return {row["id"]: row["state"] for row in rows}


def attempts(run, test):
    return [(attempt["outcome"], attempt["devices"]) for attempt in run.test(test)["attempts"]]


def test_a_card_that_turns_sick_is_quarantined_its_test_moves_and_later_runs_honour_that(host, rig):
    host.pytest_suite(VICTIM)
    process = host.start("run")
    wait_for_start(host, "test_victim")
    rig.tools.ascend(IDS, health={1: "Critical"})
    host.sign("break-1")
    host.sign("pass-4")
    run = host.finish(process).expect(0)
    assert run.outcomes() == {"test_victim": "passed"}
    assert attempts(run, "test_victim") == [("not_run", [1]), ("passed", [4])]
    spoiled = run.test("test_victim")["attempts"][0]
    assert spoiled["fault"].startswith("hardware: 507054")
    assert "multi-bit ECC" in (run.folder / spoiled["device_log"]).read_text()
    packed = re.search(r"eF[\w+/=]{200,}", (run.folder / "index.html").read_text())  # the page's data, in zlib
    assert spoiled["device_log"] in zlib.decompress(base64.b64decode(packed[0])).decode()
    assert "npu-smi set -t reset -i 1 -c 0" in run.output
    assert run.results["cells"][0]["versions"].popitem()[1].keys() >= {"model", "driver", "image"}

    rig.reset_tools()
    assert states(host) == {1: "quarantined", 4: "free", 6: "free"}
    host.workflow({"job": {"kind": "command", "command": "true", "devices": 2}}, {"lift_quarantine_after": 2})
    run = host.accelci("run").expect(0)
    assert attempts(run, "job") == [("passed", [4, 6])]
    assert "its health is Critical" in run.output
    assert attempts(host.accelci("run").expect(0), "job") == [("passed", [1, 4])]


def test_a_test_under_which_a_second_card_fails_is_an_error_and_stops_moving(host, rig):
    host.pytest_suite(VICTIM, retries=3)
    process = host.start("run")
    wait_for_start(host, "test_victim")
    rig.tools.ascend([0, 2, 4, 6])  # card 1 vanishes
    host.sign("break-1")
    wait_until(lambda: sum(e["event"] == "attempt_started" for e in journal(host.root / "reports/latest")) == 2)
    rig.tools.ascend([0, 2, 4, 6], health={4: "Alarm"})
    host.sign("break-4")
    run = host.finish(process).expect(1)
    assert attempts(run, "test_victim") == [("not_run", [1]), ("error", [4])]
    assert "does not list it" in run.test("test_victim")["attempts"][0]["message"]
    assert "a second card turned sick" in run.test("test_victim")["message"]
    assert states(host) == {1: "quarantined", 4: "quarantined", 6: "free"}


def test_a_printed_code_proves_nothing_but_its_worker_is_replaced(host):
    host.pytest_suite(
        """
        import os
        def test_cries_wolf():
            print(os.environ["ACCELCI_LEASE"], "NPU error, error code is 507054")
            assert False
        def test_next(): print(os.environ["ACCELCI_LEASE"])
        """,
        {"devices": [1]},
    )
    run = host.accelci("run").expect(1)
    assert run.outcomes() == {"test_cries_wolf": "failed", "test_next": "passed"}
    assert "hint:   hardware: 507054" in run.output
    assert "hint: hardware: 507054" in (run.folder / "junit.xml").read_text()
    assert run.log("test_cries_wolf").split()[0] != run.log("test_next").strip()
    assert states(host) == {1: "free"}


def test_the_probe_guards_first_use_and_confirms_a_fault_that_the_tool_does_not_show(host):
    host.sign("dead-1")
    host.pytest_suite(
        """
        import os
        def test_wrong_sum():
            if os.environ["ACCELCI_DEVICES"] == "4":
                open("/signs/dead-4", "w").close()
                assert 1 + 1 == 3
        """,
        {"probe": "test ! -e /signs/dead-$ACCELCI_DEVICES"},
    )
    run = host.accelci("run").expect(0)
    assert attempts(run, "test_wrong_sum") == [("not_run", [4]), ("passed", [6])]
    assert states(host) == {1: "free", 4: "quarantined", 6: "free"}


def test_a_test_that_breaks_its_container_does_not_get_its_card_quarantined(host):
    source = "def test_vandal():\n    open('/broken', 'w').close()\n    assert False\ndef test_next(): pass"
    host.pytest_suite(source, {"devices": [1], "probe": "test ! -e /broken"})
    assert host.accelci("run").expect(1).outcomes() == {"test_vandal": "failed", "test_next": "passed"}
    assert states(host) == {1: "free"}


@pytest.mark.extended
def test_a_strangers_card_is_avoided_awaited_and_given_up_in_time(host, rig):
    rig.tools.ascend(IDS, processes={1: 4242}, health={6: "Warning"})
    job = {"kind": "command", "command": "true"}
    host.workflow({"pair": job | {"devices": 2}, "all": job | {"devices": 3}}, {"busy_timeout": 2})
    run = host.accelci("run").expect(3)
    assert attempts(run, "pair") == [("passed", [4, 6])]
    assert (run.test("all")["outcome"], run.test("all")["reason"]) == ("not_run", "machine")
    assert "pid 4242" in run.test("all")["message"]

    host.workflow({"all": job | {"devices": 3}})
    process = host.start("run", "--out", "waits")
    wait_until(lambda: any("is busy" in event.get("text", "") for event in journal(host.root / "waits")))
    rig.reset_tools()
    host.finish(process).expect(0)


def test_with_no_healthy_card_nothing_runs_and_a_quarantine_can_be_set_by_hand(host, rig):
    rig.tools.ascend(IDS, health={1: "Alarm", 4: "Critical"})
    host.pytest_suite("def test_it(): pass")
    host.accelci("quarantine", 6, "--reason", "fan is loud").expect(0)
    [entry] = host.accelci("run").expect(3).tests().values()
    assert (entry["outcome"], entry["reason"]) == ("not_run", "machine")
    assert all(word in entry["message"] for word in ("Alarm", "Critical", "fan is loud"))
    host.accelci("quarantine", 6, "--lift").expect(0)
    assert "no quarantined card 6" in host.accelci("quarantine", 6, "--lift").expect(2).output
    assert states(host) == {1: "sick", 4: "sick", 6: "free"}


@pytest.mark.slow
@pytest.mark.extended
def test_a_tool_that_hangs_is_never_taken_for_healthy(host, rig):
    (rig.tools.path / "npu-smi").write_text("#!/bin/sh\nexec sleep 600\n")
    host.workflow({"job": {"kind": "command", "command": "true"}})
    began = time.monotonic()
    job = host.accelci("run").expect(3).test("job")
    assert time.monotonic() - began < 60
    assert (job["reason"], "gave no answer" in job["message"]) == ("machine", True)


def test_a_host_that_lacks_what_is_required_is_passed_over(host, tmp_path):
    toolkit = tmp_path / "toolkit"
    for arch in ("x86_64", "aarch64"):
        (toolkit / f"latest/{arch}-linux").mkdir(parents=True)
        (toolkit / f"latest/{arch}-linux/ascend_toolkit_install.info").write_text("version=8.2.RC1\n")
    home = "/usr/local/Ascend/ascend-toolkit"
    (toolkit / "set_env.sh").write_text(f"export ASCEND_TOOLKIT_HOME={home}/latest PATH=/opt/cann:$PATH\n")
    (toolkit / "site/torch_npu-2.9.0.dist-info").mkdir(parents=True)
    job = {"kind": "command", "command": "echo $PATH $HCCL_IF_BASE_PORT $MASTER_PORT"}
    wanted = {"model": "310*", "memory": "128g", "driver": ">=99", "cann": ">=8.3.RC1"}
    suites = {key: job | {"requires": {key: value}} for key, value in wanted.items()}
    suites["fits"] = job | {"requires": {"model": "910B*", "cann": ">=8.2.RC1"}}
    host.workflow(suites, {"mounts": [f"{toolkit}:{home}:ro"], "env": {"PYTHONPATH": f"{home}/site"}})
    run = host.accelci("run").expect(3)
    assert run.outcomes() == dict.fromkeys(wanted, "not_run") | {"fits": "passed"}
    assert "CANN >=8.3.RC1 is required, but it is 8.2.RC1" in run.test("cann")["message"]
    path, collective_port, master_port = run.log("fits").split()
    assert path.startswith("/opt/cann:")
    assert 16 < int(collective_port) - int(master_port) <= 32
    assert any("torch_npu 2.9.0" in warning for warning in run.results["warnings"])


def test_leases_follow_the_wiring(host):
    job = {"kind": "command", "command": "true"}
    runner = {"devices": [1, 2, 4, 6], "topology": [[1, 4], [2, 6]]}
    host.workflow({"two": job | {"devices": 2}, "three": job | {"devices": 3}}, runner)
    run = host.accelci("run").expect(0)
    assert attempts(run, "two")[0][1] in ([1, 4], [2, 6])
    assert attempts(run, "three")[0][1] == [1, 2, 4, 6]
    assert "3 devices are rounded up to 4" in run.output


def test_the_ascend_runtime_gives_a_test_its_chips_and_no_others(host, rig):
    job = {"kind": "command", "command": "ls /dev/davinci[0-9]*; echo $ASCEND_RT_VISIBLE_DEVICES", "devices": 2}
    host.workflow({"job": job}, {"devices": [4, 6], "runtime": "ascend"})
    assert host.accelci("run").expect(0).log("job").split() == ["/dev/davinci4", "/dev/davinci6", "0,1"]
    assert {"ASCEND_VISIBLE_DEVICES": "4,6"} in rig.runtime_requests()


TOGETHER = """
import os, time, pytest
@pytest.mark.parametrize("n", range({count}))
def test_small(n):
    open(f"/signs/{{n}}", "w").close()
    while len(os.listdir("/signs")) < {count}: time.sleep(0.05)
    print(*sorted(name for name in os.listdir("/dev") if name[7:].isdigit() and name.startswith("davinci")))
"""


@pytest.mark.extended
def test_a_strangers_chip_is_not_sliced(host, rig):
    rig.tools.ascend(IDS, processes={1: 4242})
    host.pytest_suite(TOGETHER.format(count=2), {"devices": [1, 4]}, memory="10g", timeout=60)
    run = host.accelci("run").expect(0)
    assert [test["attempts"][0]["devices"] for test in run.tests().values()] == [[4], [4]]


def test_slices_share_a_chip_through_the_ascend_runtime(host, rig):
    host.pytest_suite(TOGETHER.format(count=3), {"devices": [4]}, memory="10g", timeout=60)
    assert "vir06_1c_16g" in host.accelci("plan").expect(0).output
    run = host.accelci("run").expect(0)
    assert {attempts(run, test)[0][1][0] for test in run.tests()} == {4}
    assert rig.runtime_requests().count({"ASCEND_VISIBLE_DEVICES": "4", "ASCEND_VNPU_SPECS": "vir06_1c_16g"}) >= 3


def test_static_slices_are_used_and_their_chip_is_never_whole(host, rig):
    with rig.static_vnpus({1: ["vir06_1c_16g", "vir06_1c_16g", "vir03_1c_8g"]}):
        host.pytest_suite(TOGETHER.format(count=2), {"devices": [1]}, memory="10g", timeout=60)
        run = host.accelci("run").expect(0)
        assert sorted(run.log(test) for test in run.tests()) == ["davinci116\n", "davinci117\n"]
        host.workflow({"whole": {"kind": "command", "command": "true"}}, {"devices": [1]})
        assert "split into vNPUs" in host.accelci("run").expect(3).test("whole")["message"]
