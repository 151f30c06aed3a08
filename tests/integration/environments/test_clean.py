import os
import subprocess
import time

import pytest

from accelci.hosts.base import LocalHost
from accelci.hosts.locks import LockFolder, new_run_tag
from support.project import wait_until


@pytest.fixture
def project(project):
    if os.access("/var/run/docker.sock", os.W_OK):
        pytest.skip("`clean` would reach this machine's own engine")
    del project.env["DOCKER_HOST"]
    return project


@pytest.mark.slow
def test_the_oldest_go_first_and_nothing_that_is_not_ours(project):
    suites = {
        name: {"kind": "command", "command": f"yes | head -c 1000000 > {name}/f", "caches": [name]} for name in "abc"
    }
    project.workflow(suites)
    old = project.accelci("run").expect(0).folder
    latest = project.accelci("run", "--suite", "c").expect(0).folder
    labels = {label.read_text()[-2:]: label for label in project.state.glob("caches/*/label")}
    for file, days in [(labels["/a"], 40), (labels["/b"], 2), *((file, 40) for file in old.iterdir())]:
        os.utime(file, (time.time() - days * 86400,) * 2)
    strangers = [project.write(name, "mine") for name in ("reports/notes/results.json", "../state/caches/x/label")]

    def left():
        return [name for name in "abc" if labels[f"/{name}"].exists()]

    assert project.accelci("clean", "--dry-run").expect(0).output.count("would remove") == 2
    assert left() == ["a", "b", "c"]
    project.accelci("clean").expect(0)
    assert (left(), old.exists()) == (["b", "c"], False)
    project.accelci("clean", "--max-size", "1.5m").expect(0)
    assert left() == ["c"]
    project.accelci("clean", "--max-size", "0").expect(0)
    assert left() == []
    assert all(path.exists() for path in [latest, *strangers])
    assert "--older-than: 'soon' is not a duration" in project.accelci("clean", "--older-than", "soon").expect(2).output


@pytest.mark.extended
@pytest.mark.slow
def test_neither_refresh_nor_clean_pulls_an_environment_from_under_a_run(project):
    setup = 'date +%N > "$VIRTUAL_ENV/stamp"'
    line = 'cp "$VIRTUAL_ENV/stamp" seen; until [ -e go ]; do sleep .1; done; cmp seen "$VIRTUAL_ENV/stamp"'
    suite = {"kind": "command", "setup": setup}
    project.workflow({"slow": suite | {"command": line}, "fresh": suite | {"command": "true", "refresh": "10ms"}})
    process = project.start("run", "--suite", "slow")
    wait_until((project.root / "seen").exists)
    live = (project.root / "reports/latest").resolve()
    project.accelci("run", "--suite", "fresh").expect(0)
    assert project.accelci("clean", "--max-size", "0").expect(0).output.count("removed environment") == 1
    project.write("go", "")
    project.finish(process).expect(0)
    assert (live / "events.jsonl").exists()


def test_what_a_dead_run_left_is_cleared(project, monkeypatch):
    monkeypatch.setenv("ACCELCI_LOCKS", str(project.locks))
    locks, tag = LockFolder(LocalHost()), new_run_tag()
    locks.hold("leases", tag, (), {"run": "gone"}, whole_run=True).abandon()
    with subprocess.Popen(["sleep", "30"], env={"ACCELCI_LEASE": f"{tag}-1"}) as stray:
        assert "would remove what the dead run gone left" in project.accelci("clean", "--dry-run").expect(0).output
        assert stray.poll() is None
        project.accelci("clean").expect(0)
        assert stray.wait(5) < 0
    assert locks.survey() == []


@pytest.mark.parametrize("command", ["clean", "run"])
def test_a_record_that_extends_a_lease_goes_only_with_the_processes_of_that_lease(project, monkeypatch, command):
    monkeypatch.setenv("ACCELCI_LOCKS", str(project.locks))
    project.workflow({"one": {"kind": "command", "command": "true", "devices": "all"}})
    locks, tag = LockFolder(LocalHost()), new_run_tag()
    locks.hold("leases", f"{tag}-2", ["cpu:0"], {"extends": f"{tag}-1"}).abandon()
    with subprocess.Popen(["sleep", "30"], env={"ACCELCI_LEASE": f"{tag}-1"}) as on_the_slot:
        project.accelci(command).expect(0)
        assert on_the_slot.poll() is not None
    assert locks.survey() == []
