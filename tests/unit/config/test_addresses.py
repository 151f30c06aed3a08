"""What `hosts` may hold, and where tests that depend on one another go."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.config.notations import ssh_address
from accelci.dispatch.cell.dependencies import HostAffinity
from accelci.dispatch.cell.selection import SelectedTest
from accelci.suites.base import Test

SUITES = {"job": {"kind": "command", "command": "true"}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"hosts": ["npu.invalid"]}, "expected ssh://[USER@]HOST[:PORT]"),
        ({"hosts": ["ssh://-V"]}, "expected ssh://"),
        ({"hosts": ["ssh://npu.invalid:70000"]}, "expected ssh://"),
        ({"hosts": ["tcp://npu.invalid:2375"]}, "leased on their own host"),
        ({"hosts": []}, "at least one"),
        ({"hosts": ["ssh://npu.invalid", "ssh://ci@npu.invalid:22"]}, "npu.invalid is named twice"),
        ({"hosts": ["ssh://npu.invalid"], "backend": "local"}, "backend: docker"),
    ],
)
def test_bad_hosts_are_refused(project, keys, words):
    project.workflow(SUITES, {"backend": "docker", "image": "any"} | keys)
    assert words in " ".join(project.accelci("plan").expect(2).output.split())


def test_an_address_has_the_parts_that_docker_gives_it():
    parts = ssh_address("ssh://ci@[::1]:2222/run/user/1000/docker.sock")
    assert (parts.user, parts.name, parts.socket) == ("ci", "[::1]:2222", "/run/user/1000/docker.sock")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("a1-@:/[] .\n", max_size=8))
def test_no_address_becomes_an_option_of_ssh(text):
    with contextlib.suppress(ValueError):
        parts = ssh_address(f"ssh://{text}")
        for word in (parts.host, parts.user or "ci"):
            assert not word.startswith("-")
            assert word.split() == [word]


def test_a_group_goes_where_its_widest_fits_and_moves_only_before_any_has_ended():
    hosts = {"narrow": 1, "wide": 2, "spare": 2}
    tests = [(Test(id="up"), 1), (Test(id="use", requires=("up",), brings=("down",)), 2), (Test(id="down"), 1)]
    entries = [
        SelectedTest(test=test, width=width, muted=False, skip=None) for test, width in [*tests, (Test(id="free"), 1)]
    ]
    pins = HostAffinity(entries, lambda width: {host: cards for host, cards in hosts.items() if cards >= width})
    assert [pins.host_of(test) for test in ("up", "use", "down", "free")] == ["wide", "wide", "wide", None]
    del hosts["wide"]
    assert not pins.move("use", "wide", ended={"up"})
    assert pins.move("up", "wide", ended=())
    assert pins.host_of("down") == "spare"
