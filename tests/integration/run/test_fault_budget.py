"""Who is charged when cards fail, and how many of them one run can spoil. The tests change what the tool shows."""

import json
import sys

import pytest

from support.project import REPOSITORY

# `cards sick=1 gone=2 busy=3` adds to what the simulated tool shows of eight cards.
CARDS = """#!{python} -S
import fcntl, sys
from pathlib import Path
sys.path.insert(0, "{tests}")
from rig.tools import FakeTools
with open("{folder}/changes", "a+") as changes:
    fcntl.flock(changes, fcntl.LOCK_EX)
    print(*sys.argv[1:], file=changes, flush=True)
    changes.seek(0)
    words = changes.read().split()
    sick, gone, busy = ([n for n in range(8) if f"{{kind}}={{n}}" in words] for kind in ("sick", "gone", "busy"))
    present = [n for n in range(8) if n not in gone]
    FakeTools(Path("{folder}")).ascend(present, dict.fromkeys(sick, "Critical"), dict.fromkeys(busy, 4242))
"""
HEAD = """
import os, time, pytest
CARD, TOOLS = os.environ["ACCELCI_DEVICES"].split(",")[0], os.environ["TOOLS"]
def sign(name): open(f"{TOOLS}/{name}", "w").close()
def signed(name): return os.path.exists(f"{TOOLS}/{name}")
def wait_for(condition):
    while not condition(): time.sleep(0.02)
"""
SICKEN = "cards sick=$ACCELCI_DEVICES; exit 1"
PROBE = "test ! -e $TOOLS/dead-$ACCELCI_DEVICES"


@pytest.fixture
def host(project, fake_tools):
    fake_tools.ascend(range(8))
    script = fake_tools.path / "cards"
    script.write_text(CARDS.format(python=sys.executable, tests=REPOSITORY / "tests", folder=fake_tools.path))
    script.chmod(0o755)
    project.env |= {"PATH": f"{fake_tools.path}:{project.env['PATH']}", "TOOLS": str(fake_tools.path)}
    project.runner = {"vendor": "ascend"}
    return project


def quarantined(project):
    rows = json.loads(project.accelci("devices", "--json").expect(0).output)
    return [row["id"] for row in rows if row["state"] == "quarantined"]


def attempts(run, test):
    return [(attempt["outcome"], *attempt["devices"]) for attempt in run.test(test)["attempts"]]


def errors(run):
    return [test["message"] for test in run.tests().values() if test["outcome"] == "error"]


@pytest.mark.variants
@pytest.mark.parametrize("step", ["build", "listing", "worker start"])
def test_a_step_is_an_error_at_its_second_card(host, step):
    if step == "build":
        host.workflow({"job": {"kind": "command", "command": "true", "build": SICKEN, "build_devices": 1}})
    else:
        when = "True" if step == "listing" else "os.environ['ACCELCI_DEVICE_COUNT'] == '1'"
        host.pytest_suite(f"{HEAD}if {when}:\n    os.system(f'cards sick={{CARD}}'); os._exit(1)\ndef test_it(): pass")
    [error] = errors(host.accelci("run").expect(1))
    assert "a second card turned sick" in error
    assert quarantined(host) == [0, 1]


def test_the_repeats_of_a_test_end_at_its_second_card(host):
    host.workflow({"job": {"kind": "command", "command": SICKEN, "locks": ["one"]}})
    assert attempts(host.accelci("run", "--repeat", 8).expect(1), "job") == [("not_run", 0), ("error", 1)]


def test_a_cell_stops_at_the_third_spoiled_lease_and_nobody_is_blamed(host):
    source = """
@pytest.mark.parametrize("n", range(6))
def test_it(n):
    if not signed(n):
        sign(n); os.system(f"cards sick={CARD}"); assert False
"""
    host.pytest_suite(HEAD + source, locks=["one"])
    run = host.accelci("run").expect(3)
    assert list(run.outcomes().values()) == ["passed"] * 2 + ["not_run"] * 4
    last = run.test("test_it[5]")
    assert (last["reason"], "cards turned sick under 3 of" in last["message"]) == ("stopped", True)
    assert quarantined(host) == [0, 1, 2]


def test_after_a_fault_both_warm_and_idle_cards_are_probed_again(host):
    source = """
def test_victim():
    if CARD == "0":
        wait_for(lambda: signed("warm"))
        sign("dead-0"); sign("dead-1"); sign("dead-2")
    assert not signed(f"dead-{CARD}")
def test_bystander():
    sign("warm")
    wait_for(lambda: os.path.exists(os.environ["QUARANTINE"]))
"""
    env = {"QUARANTINE": str(host.locks / "quarantine/ascend:0")}
    host.pytest_suite(HEAD + source, {"devices": [0, 1, 2, 3], "probe": PROBE, "env": env}, timeout=60)
    run = host.accelci("run").expect(0)
    assert attempts(run, "test_victim") == [("not_run", 0), ("passed", 3)]
    assert "does not use ascend:2" in run.output


@pytest.mark.parametrize("harm", ["cards sick=$ACCELCI_DEVICES", "true"], ids=["tool", "probe"])
def test_only_the_first_failure_on_a_card_is_charged(host, harm):
    source = f"""
def test_killer():
    sign(f"dead-{{CARD}}"); os.system("{harm}"); assert False
@pytest.mark.parametrize("n", range(2))
def test_innocent(n): assert not signed(f"dead-{{CARD}}")
"""
    host.pytest_suite(HEAD + source, {"devices": [0, 1, 2], "probe": PROBE}, isolate="file")
    assert list(host.accelci("run").expect(1).outcomes().values()) == ["error", "passed", "passed"]


def test_a_worker_whose_logical_id_has_moved_is_replaced_and_its_failure_is_void(host):
    source = """
@pytest.mark.parametrize("n", range(3))
def test_it(n):
    os.system("cards gone=0")
    assert os.environ["ASCEND_RT_VISIBLE_DEVICES"] == "0"
"""
    host.pytest_suite(HEAD + source, {"devices": [1]})
    run = host.accelci("run").expect(0)
    assert attempts(run, "test_it[0]") == [("not_run", 1), ("passed", 1)]
    assert "logical id" in run.test("test_it[0]")["attempts"][0]["message"]
    assert quarantined(host) == []


def test_a_probe_that_one_cells_environment_fails_leaves_the_cards_to_the_others(host):
    job = {"kind": "command", "command": "true"}
    wait = f"until grep -qs 'does not use' {host.root}/out/*.jsonl; do sleep 0.05; done"
    suites = {"bad": job | {"env": {"BROKEN": "1"}}, "good": job | {"build": wait, "setup_timeout": 60}}
    host.workflow(suites, {"devices": [0], "probe": 'test -z "$BROKEN"'})
    run = host.accelci("run", "--out", "out").expect(3)
    assert run.outcomes() == {"bad": "not_run", "good": "passed"}
    assert "set aside: the probe" in run.test("bad")["message"]


@pytest.mark.extended
@pytest.mark.variants
@pytest.mark.parametrize("stays", [True, False], ids=["stranger", "our own"])
def test_a_process_that_was_there_at_a_failure_and_outlasts_the_lease_is_named(host, stays):
    source = f"""
def test_crowded():
    os.system("cards busy=0"); assert False, "no room"
def test_next():
    if not {stays}:
        os.remove(f"{{TOOLS}}/changes"); os.system("cards")
"""
    host.pytest_suite(HEAD + source, {"devices": [0], "busy_timeout": 1}, isolate="file")
    warnings = host.accelci("run").expect(3 if stays else 1).results.get("warnings", [])
    assert any("pid 4242" in warning and "test_crowded" in warning for warning in warnings) == stays
