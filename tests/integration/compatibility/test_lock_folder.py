"""The lock folder is a stored format, which two releases can share."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from accelci.hosts.base import LocalHost
from accelci.hosts.locks import LockFolder

TAG = "0123456789ab"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELCI_LOCKS", str(tmp_path))
    return LockFolder(LocalHost())


def test_format_1(folder, tmp_path):
    hold = folder.hold("leases", f"{TAG}-1", ["ascend:4", "lock:port"], {"run": "r"})
    resources, note = (tmp_path / f"leases/{TAG}-1").read_text().splitlines()
    assert (tmp_path / "format").read_text() == "1\n"
    assert resources == f"ascend:4 lock:port ports:{(hold.ports.start - 20000) // 64}"
    assert json.loads(note) == {"run": "r"}
    hold.abandon()
    assert [record.alive for record in folder.survey()] == [False]
    assert folder.hold("leases", f"{TAG}-2", ["ascend:4"], {}) is None, "its processes may still live"


def test_racing_leases_never_oversubscribe_a_chip_or_mix_whole_and_sliced(folder):
    wishes = [[f"ascend:4/16384.6.1/65536.24.6/{n}"] for n in range(6)] + [["ascend:1", "ascend:2"], ["ascend:2"]] * 2
    with ThreadPoolExecutor(len(wishes)) as threads:
        holds = list(threads.map(lambda n: folder.hold("leases", f"{TAG}-{n}", wishes[n], {}), range(len(wishes))))
    held = list(filter(None, holds))
    assert (sum(map(bool, holds[:6])), sum(map(bool, holds[6:]))) == (4, 1)
    assert len({hold.ports for hold in held}) == 5
    for wish in ("ascend:4", "ascend:4/8192.3.1/65536.24.6/9", "ascend:2/8192.3.1/65536.24.6/0"):
        assert folder.hold("leases", f"{TAG}-99", [wish], {}) is None
    for hold in held:
        hold.release()
    assert folder.survey() == []
