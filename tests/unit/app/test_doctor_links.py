"""Doctor's check of the Ascend chips' own network, against a scripted `hccn_tool`."""

import pytest

from accelci.app.doctor.links import check_chip_links
from accelci.model import Device
from rig.machine import ScriptedMachine


def host(number, **changed):
    """With chips 0 and 1. What is `changed` holds for chip 1."""
    answers = {}
    for chip in (0, 1):
        said = {"link": "link status: UP", "ip": f"ipaddr:10.0.{chip}.{number}\nnetmask:255.255.255.0"}
        said |= {"tls": f"dev_id:{chip}, tls switch[0](0:disable, 1:enable), tls alarm time threshold[60]days"}
        said |= {"ping": "3 packets transmitted, 3 received, 0.00% packet loss"} | (changed if chip else {})
        for what, text in said.items():
            peers = [f" address 10.0.{other}.{3 - number}" for other in (0, 1)] if what == "ping" else [""]
            answers |= {f"hccn_tool -i {chip} -{what} -g{peer}": text for peer in peers}
    return ScriptedMachine(answers), [Device(id=chip, logical_id=chip, model="910B2") for chip in (0, 1)]


@pytest.mark.parametrize(
    ("changed", "state", "words"),
    [
        ({}, "ok", "the links of 4 chips are up"),
        ({"link": "link status: DOWN"}, "problem", "the link of chip 1 on b is down"),
        ({"ip": "Get ipconf failed, because no ip was preset there!"}, "problem", "chip 1 on b has no address"),
        ({"ping": "3 packets transmitted, 0 received"}, "problem", "chip 1 on b cannot reach chip 1 on a at 10.0.1.1"),
        ({"tls": "dev_id:1, tls switch[1](0:disable, 1:enable)"}, "problem", "TLS is on for chip 1 on b, and off for"),
    ],
)
def test_each_fault_names_its_chip(changed, state, words):
    [found] = check_chip_links({"a": host(1), "b": host(2, **changed)}, "problem")
    assert (found.state, found.text[: len(words)]) == (state, words)


def test_a_tool_that_fails_is_not_taken_for_good_links():
    [found] = check_chip_links({"a": host(1), "b": (ScriptedMachine({}), host(2)[1])}, "problem")
    assert (found.state, "could not be checked" in found.text) == ("note", True)
