"""What only Podman 5.8 and later act on. With such a one, `integration/environments/test_podman.py` sees the effect."""

from types import SimpleNamespace

import pytest
from docker import APIClient
from docker.types import DeviceRequest

from accelci.backends.docker.podman import PodmanClient


@pytest.fixture
def sent_for(monkeypatch, tmp_path):
    monkeypatch.setattr(APIClient, "create_container_from_config", lambda _, config, *args: config["HostConfig"])
    host = SimpleNamespace(call=lambda script, paths: (0, "3c 1a\n"))  # stat prints a node's numbers in hexadecimal
    api = PodmanClient(host, base_url=f"unix://{tmp_path}/absent", version="1.41", silence=1)
    api.podman = "5.8.2"
    return lambda **settings: api.create_container("image", host_config=api.create_host_config(**settings))


def test_gpus_have_their_cdi_names(sent_for):
    sent = sent_for(device_requests=[DeviceRequest(device_ids=["1", "3"], capabilities=[["gpu"]])])
    assert sent["DeviceRequests"] == [{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=1", "nvidia.com/gpu=3"]}]


def test_only_a_node_with_a_colon_becomes_a_mount_and_a_rule(sent_for):
    plain, colon = "/dev/cambricon_dev1", "/dev/cambr-msgq:1"
    nodes = [{"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rw"} for path in (plain, colon)]
    sent = sent_for(devices=nodes)
    assert sent["Devices"] == nodes[:1]
    assert sent["Mounts"] == [{"Type": "bind", "Source": colon, "Target": colon}]
    assert sent["DeviceCgroupRules"] == ["c 60:26 rw"]
