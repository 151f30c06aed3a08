"""A CTest fixture whose set-up leaves a server running for its tests."""

import os
import shutil
import signal
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.dispatch.cell.dependencies import fixture_groups
from accelci.suites.base import Test
from rig import needs
from support.backends import wait_for_start
from support.project import wait_until

SERVER = """
    import os, socket, sys
    server = socket.create_server(("127.0.0.1", 0))
    open(sys.argv[1] + ".port", "w").write(str(server.getsockname()[1]))
    if child := os.fork():
        open(sys.argv[1] + ".pid", "w").write(str(child))
        sys.exit()
    os.setsid()
    for standard in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), standard)
    while True:
        with server.accept()[0] as client:
            client.sendall(b"served")
"""
CLIENT = """
    import socket, sys
    for name in sys.argv[1:]:
        assert socket.create_connection(("127.0.0.1", int(open(name + ".port").read()))).recv(9) == b"served"
"""


def write_entries(project, entries, **keys):
    needs.require(shutil.which("ctest"), "needs cmake")
    project.write("server.py", SERVER)
    project.write("client.py", CLIENT)
    lines = (
        f"add_test({name} sh -c [[{script}]])\n" + f"set_tests_properties({name} PROPERTIES {rules})\n" * bool(rules)
        for name, (script, rules) in entries.items()
    )
    project.write("CTestTestfile.cmake", "".join(lines))
    project.workflow({"ops": {"kind": "ctest", **keys}})


def serving(name):
    return {
        f"start_{name}": (f"python3 server.py {name}", f"FIXTURES_SETUP {name}"),
        f"stop_{name}": (f"kill $(cat {name}.pid)", f"FIXTURES_CLEANUP {name}"),
    }


def client(*names, width=1, then="true", rules=""):
    sees = f"test ${{ACCELCI_DEVICE_COUNT:-{width}}} = {width}"
    rules = f'FIXTURES_REQUIRED "{";".join(names)}" {rules}' + f' RESOURCE_GROUPS "{width},cards:1"' * (width > 1)
    return f"python3 client.py {' '.join(names)} && {sees} && {then}", rules


ENTRIES = {
    **serving("db"),
    **serving("queue"),
    "prepare": ("touch prepared", ""),
    "narrow": client("db", then="test -e prepared", rules="DEPENDS prepare"),
    "between": ("true", "DEPENDS narrow"),
    "wide": client("db", "queue", width=2, rules="DEPENDS between"),
    "leaks": client("db", then="(sleep 60 >/dev/null 2>&1 &)"),
    "fails": client("queue", then="false"),
    "last": client("db", "queue", rules='DEPENDS "leaks;fails"'),
    "afterwards": ("true", "DEPENDS stop_db"),
}


@pytest.mark.everywhere
@pytest.mark.slow
def test_servers_outlive_a_hang_a_leak_and_a_retry(backend):
    more = {
        "hangs": client("db", then="sleep 60", rules="TIMEOUT 1"),
        "flaky": client("db", then="(test -e tried || ! touch tried)", rules="DEPENDS hangs"),
    }
    write_entries(backend.project, ENTRIES | more, retries=1, mute=["hangs"])
    run = backend.project.accelci("run").expect(1)
    unusual = {"fails": "failed", "hangs": "error", "flaky": "flaky"}
    assert run.outcomes() == dict.fromkeys(ENTRIES | more, "passed") | unusual
    assert {name for name, test in run.tests().items() if test.get("leaks")} == {"leaks"}
    assert len(run.test("start_db")["attempts"]) == 1
    assert "left behind" not in run.output


@pytest.mark.slow
def test_the_outcomes_are_those_of_real_ctest(project):
    write_entries(project, ENTRIES)
    ours = project.accelci("run", "--repeat", "2").expect(1)
    said = subprocess.run(["ctest"], cwd=project.root, capture_output=True, text=True).stdout
    passed = {line.split()[3] for line in said.splitlines() if " Passed " in line}
    assert (
        {name for name, outcome in ours.outcomes().items() if outcome == "passed"} == passed == {*ENTRIES} - {"fails"}
    )
    assert [len(ours.test(name)["attempts"]) for name in ("start_db", "wide", "stop_db")] == [1, 2, 1]


def test_a_fixture_of_files_lets_its_tests_run_side_by_side(project):
    meet = "touch {} && until test -e {}; do sleep 0.05; done"
    entries = {
        "up": ("true", "FIXTURES_SETUP files"),
        "one": (meet.format("a", "b"), "FIXTURES_REQUIRED files"),
        "two": (meet.format("b", "a"), "FIXTURES_REQUIRED files"),
        "down": ("rm a b", "FIXTURES_CLEANUP files"),
    }
    write_entries(project, entries, timeout=20)
    assert project.accelci("run").expect(0).outcomes() == dict.fromkeys(entries, "passed")


def test_set_ups_that_share_a_fixture_of_files_run_side_by_side(project):
    entries = {"up": ("true", "FIXTURES_SETUP base"), "down": ("true", "FIXTURES_CLEANUP base")}
    for own, other in ("ab", "ba"):
        meets = f"touch {own} && until test -e {other}; do sleep 0.05; done"
        entries[f"up_{own}"] = meets, f"FIXTURES_SETUP {own} FIXTURES_REQUIRED base"
        entries[f"use_{own}"] = "true", f"FIXTURES_REQUIRED {own}"
    write_entries(project, entries, timeout=20)
    assert project.accelci("run").expect(0).outcomes() == dict.fromkeys(entries, "passed")


def test_a_set_up_can_wait_for_a_daemons_end_and_a_clean_up_needs_no_test(project):
    stops = "python3 server.py x && kill $(cat x.pid) && while kill -0 $(cat x.pid); do sleep 0.05; done"
    entries = serving("db") | {"primes": (stops, "FIXTURES_SETUP db"), "off": client("db", rules="DISABLED ON")}
    write_entries(project, entries, timeout=20)
    assert project.accelci("run").expect(0).outcomes() == dict.fromkeys(entries, "passed") | {"off": "skipped"}


def test_a_device_error_or_a_probe_does_not_end_the_server(project, fake_tools):
    fake_tools.ascend([0, 1])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.runner = {"vendor": "ascend", "probe": f"! python3 {project.root}/client.py {project.root}/db"}
    flaky = client("db", then="(test -e tried || { touch tried; echo NPU out of memory; false; })")
    entries = serving("db") | {"flaky": flaky, "next": client("db", rules="DEPENDS flaky")}
    write_entries(project, entries, retries=1)
    assert project.accelci("run").expect(0).outcomes() == dict.fromkeys(entries, "passed") | {"flaky": "flaky"}


def test_a_failed_set_up_and_an_idle_clean_up_leave_no_server(backend):
    project = backend.project
    entries = {
        "broken": ("python3 server.py a && false", "FIXTURES_SETUP a"),
        "needs_broken": client("a"),
        "start": ("python3 server.py b", "FIXTURES_SETUP b"),
        "uses": client("b"),
    }
    write_entries(project, entries)
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {"broken": "failed", "needs_broken": "not_run", "start": "passed", "uses": "passed"}
    assert "server.py b) was left behind and killed" in run.output


def test_a_server_that_is_lost_with_its_worker_is_not_the_tests_fault(project):
    waits = client("db", then="echo $PPID >agent && sleep 60")
    write_entries(project, serving("db") | {"waits": waits, "next": client("db", rules="DEPENDS waits")})
    process = project.start("run")
    wait_for_start(project, "waits")
    agent = project.root / "agent"
    os.kill(int(wait_until(lambda: agent.exists() and agent.read_text())), signal.SIGKILL)
    run = project.finish(process).expect(3)
    assert {name: test.get("reason") for name, test in run.tests().items() if test["outcome"] != "passed"} == {
        "waits": "machine",
        "next": "machine",
        "stop_db": "machine",
    }


def test_tests_of_several_widths_need_a_clean_up_and_are_told(project):
    write_entries(project, {"start_db": serving("db")["start_db"], "wide": client("db", width=2)})
    run = project.accelci("run").expect(1)
    assert "Give the fixture a FIXTURES_CLEANUP entry" in run.test("wide")["message"]


@st.composite
def suites(draw):
    """Each test waits only for earlier ones, so there is no cycle."""
    tests = []
    for n in range(draw(st.integers(1, 12))):
        earlier = st.lists(st.sampled_from([test.id for test in tests]), max_size=2) if tests else st.just([])
        tests.append(Test(id=f"t{n}", width=1, after=tuple(draw(earlier)), requires=tuple(draw(earlier)[:1])))
    return draw(st.permutations(tests))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(suites())
def test_groups_hold_their_set_ups_and_can_all_run(tests):
    groups = fixture_groups(tests, {test.id: test.width for test in tests}.get)
    grouped = [test for group in groups for test in group]
    assert len(grouped) == len(set(grouped))
    assert all(test in grouped for test in tests if test.requires)
    for group in groups:
        for place, test in enumerate(group):
            assert set(test.requires) <= {other.id for other in group[:place]}
            assert set(test.after).isdisjoint(other.id for other in group[place:])
    units, ended = groups + [[test] for test in tests if test not in grouped], set()
    while units:
        ready = [u for u in units if all(set(t.after) <= ended | {other.id for other in u} for t in u)]
        assert ready
        ended |= {test.id for unit in ready for test in unit}
        units = [unit for unit in units if unit not in ready]
