"""What `container_access` asks for, given to a real engine and to the stand-in for the Ascend runtime."""

import pytest

from accelci.model import Device
from accelci.vendors import VENDORS
from accelci.vendors.ascend import CHIP_ADDRESSES

pytestmark = [pytest.mark.root, pytest.mark.engine]

ASCEND = VENDORS["ascend"]
LOOK = 'cd /dev; for node in davinci[0-9]*; do : >"$node" && echo "$node"; done; ls /usr/local/dcmi'


def seen(rig, ids, **options):
    devices = [Device(id=n, logical_id=n, model="910B2") for n in ids]
    access = ASCEND.container_access(devices, **options)
    nodes = {node: node for node in access.nodes} | dict(access.renamed_nodes)
    output = rig.client.containers.run(
        rig.image,
        ["sh", "-ec", LOOK],
        runtime=access.runtime,
        environment=ASCEND.environment(devices, sees_host=False) | dict(access.env),
        devices=[f"{outside}:{inside}" for outside, inside in nodes.items()],
        volumes=[f"{path}:{path}:ro" for path in access.mounts if path != CHIP_ADDRESSES],  # the rig has none
        user="tester",
        group_add=[rig.node_group],
        network_mode="none",
        remove=True,
    )
    return output.decode().split()


def test_a_container_gets_its_chips_or_its_slice_and_the_driver(rig):
    assert seen(rig, [4, 6], runtime="ascend") == ["davinci4", "davinci6", "libdcmi.so"]
    assert seen(rig, [2], template="vir03_1c_8g") == ["davinci132", "libdcmi.so"]
    with rig.static_vnpus({1: ["vir06_1c_16g", "vir06_1c_16g"]}):
        assert seen(rig, [1], static=117, runtime="ascend") == ["davinci117", "libdcmi.so"]
        assert seen(rig, [1], static=116) == ["davinci116", "libdcmi.so"]
    assert rig.runtime_requests() == [
        {"ASCEND_VISIBLE_DEVICES": "4,6"},
        {"ASCEND_VISIBLE_DEVICES": "2", "ASCEND_VNPU_SPECS": "vir03_1c_8g"},
        {"ASCEND_VISIBLE_DEVICES": "117", "ASCEND_RUNTIME_OPTIONS": "VIRTUAL"},
    ]
