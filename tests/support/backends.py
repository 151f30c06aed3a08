"""The backends that one set of tests runs on, and the check that a run left nothing behind."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.project import Project, wait_until

NEAR_BACKENDS = ["local", pytest.param("docker", marks=pytest.mark.engine)]
# The others are slower, so only tests with the mark `everywhere` run on them.
EVERY_BACKEND = [*NEAR_BACKENDS, pytest.param("ssh", marks=[pytest.mark.engine, pytest.mark.xdist_group("ssh")])]
ON_CLUSTER = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.xdist_group("cluster")]  # so that it starts once
EVERY_BACKEND.append(pytest.param("kubernetes", marks=ON_CLUSTER))


def in_rig(project, rig, vendor="ascend"):
    project.prefix = rig.prefix
    project.env["DOCKER_HOST"] = rig.docker_host
    project.runner = {"backend": "docker", "vendor": vendor, "image": rig.image, "network": "none"}


def over_ssh(project, client, *hosts):
    project.prefix = client.prefix
    project.runner = {"backend": "docker", "vendor": "ascend", "image": hosts[0].rig.image, "network": "none"}
    project.runner["hosts"] = [host.address for host in hosts]


def on_cluster(project, cluster, **keys):
    """Under the shipped role."""
    project.env |= {"KUBECONFIG": str(cluster.kubeconfig), "NO_PROXY": cluster.address, "no_proxy": cluster.address}
    project.runner = {"backend": "kubernetes", "image": cluster.image, "pull": "never", **keys}


def processes_marked(mark):
    """By pid, the command of each process that has the mark in its command line or its environment."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command, environ = (process / "cmdline").read_bytes(), (process / "environ").read_bytes()
        except OSError:
            continue
        if mark.encode() in command + environ:
            found[int(process.name)] = command.replace(b"\0", b" ").decode(errors="replace")
    return found


def only_pytest(mark):
    """The pid of a run's one pytest worker, once the unused prewarmed ones have gone."""

    def alone():
        pids = [pid for pid, command in processes_marked(mark).items() if "agent.pytest.plugin" in command]
        return len(pids) == 1 and pids[0]

    return wait_until(alone)


def card_containers(rig):
    """The running ones, without a controller's."""
    return [each for each in rig.client.containers.list(ignore_removed=True) if each.attrs["HostConfig"]["Devices"]]


def journal(folder):
    path = Path(folder, "events.jsonl")
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def wait_for_start(project, test, folder="reports/latest"):
    def started():
        events = journal(project.root / folder)
        return any(event["event"] == "attempt_started" and test in event["test"] for event in events)

    wait_until(started)


@dataclass
class BackendUnderTest:
    """A project whose runner has two devices on one backend."""

    name: str
    project: Project
    rig: object = None
    remotes: tuple = ()  # other machines, each with `leftovers` of its own

    @property
    def mark(self):
        """Every process of a run has it: accelci's own in ACCELCI_LOCKS, and the tests' in ACCELCI_SOURCE."""
        return f"{self.project.root.parent}/"

    def leftovers(self):
        left = list(processes_marked(self.mark).values())
        left += [str(record) for record in self.project.locks.glob("*/*") if record.parent.name != "quarantine"]
        left += [str(path) for path in Path(self.project.env["TMPDIR"]).iterdir()]
        left += [each for remote in self.remotes for each in remote.leftovers()]
        return left + (self.rig.containers() + self.rig.volumes() if self.rig else [])


def backend_named(name, project, request):
    project.env["TMPDIR"] = tempfile.mkdtemp(dir=project.root.parent)
    if name == "local":
        return BackendUnderTest(name, project)
    if name == "ssh":
        host = request.getfixturevalue("ssh_host")
        over_ssh(project, request.getfixturevalue("ssh_client"), host)
        project.runner["devices"] = [4, 6]
        return BackendUnderTest(name, project, remotes=(host,))
    if name == "kubernetes":  # slots, since no device plugin is there to give cards their ids
        on_cluster(project, cluster := request.getfixturevalue("cluster"), devices=2)
        return BackendUnderTest(name, project, remotes=(cluster,))
    rig = request.getfixturevalue("rig")
    in_rig(project, rig)
    project.runner["devices"] = [4, 6]
    return BackendUnderTest(name, project, rig)
