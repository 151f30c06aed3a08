"""A private Podman service, as root, on the rig's host with its simulated cards. All that it stores is in memory."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import docker

from rig import image
from rig.host import ENGINE_ERRORS, Rig
from support.project import wait_until

# Podman's own limits are above what a machine that is itself a container may grant.
SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
"""
SERVE = """
for private in /run /dev/shm /var/lib; do mount -t tmpfs -o mode=755 rig $private; done
mkdir /run/cdi; cp "$1/gpus.json" /run/cdi
exec podman system service --time 0 "unix://$1/podman.sock"
"""
GPUS = {
    "cdiVersion": "0.5.0",
    "kind": "nvidia.com/gpu",
    "devices": [{"name": str(n), "containerEdits": {"env": [f"CDI_GPU_{n}=yes"]}} for n in range(2)],
}


def lacking():
    return None if shutil.which("podman") else "needs podman"


class Podman:
    image = Rig.image
    containers, volumes = Rig.containers, Rig.volumes

    @classmethod
    @contextmanager
    def start(cls, rig):
        with tempfile.TemporaryDirectory(prefix="podman-") as folder:
            Path(folder, "containers.conf").write_text(SETTINGS)
            Path(folder, "gpus.json").write_text(json.dumps(GPUS))
            argv = [*rig.prefix, "unshare", "--mount", "sh", "-ec", SERVE, "rig", folder]
            environment = {"PATH": os.environ["PATH"], "CONTAINERS_CONF": f"{folder}/containers.conf"}
            with (
                Path(folder, "log").open("w") as log,
                subprocess.Popen(argv, env=environment, stdout=log, stderr=log) as service,
            ):
                try:
                    yield cls(rig, f"unix://{folder}/podman.sock")
                finally:
                    service.terminate()

    def __init__(self, rig, address):
        self.prefix, self.docker_host = rig.prefix, address
        self.client = docker.DockerClient(base_url=address, version="1.41", timeout=180)
        self.version = wait_until(self._version)
        said = self.client.api.import_image_from_file(str(image.archive()), changes=[f"ENV PATH={image.PATH}"])
        self.client.api.tag(json.loads(said)["id"].removeprefix("sha256:"), *self.image.split(":"))

    def _version(self):
        with suppress(*ENGINE_ERRORS):
            return self.client.version()["Version"]
