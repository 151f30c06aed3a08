"""A private Docker engine on a host that seems to have Ascend and MLU cards. The nodes act as /dev/null."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import docker
import requests

from rig import image, namespace, smi
from rig.registry import Registry
from rig.tools import FakeTools

ENGINE_ERRORS = (docker.errors.DockerException, requests.RequestException)


def find_dockerd():
    return shutil.which("dockerd") or shutil.which("dockerd", path="/usr/sbin")


def lacking():
    """Why no rig can start here, or None."""
    if os.geteuid() != 0:
        return "the rig needs root"
    if not find_dockerd():
        return "the rig needs dockerd"
    if not image.archive().exists():
        return "the rig needs its image: run `PYTHONPATH=tests python -m rig.image`"
    return None


class Rig:
    image = "accelci-rig:latest"
    ascend_ids = namespace.ASCEND_IDS
    mlu_ids = namespace.MLU_IDS
    node_group = namespace.NODE_GROUP  # owns the cards' nodes and the engine's socket

    @classmethod
    @contextmanager
    def start(cls, folder=None, *, own_network=False):
        """Keeps its few files in a new folder inside `folder`, whose path must be short enough for a socket.

        With `own_network`, what the engine calls the network `host` is an empty one, and not the machine's.
        """
        if reason := lacking():
            raise RuntimeError(reason)
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            own = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rig-", dir=folder))
            yield cls(Path(own).resolve(), cleanup, own_network)

    def __init__(self, folder, cleanup, own_network):
        folder.chmod(0o755)
        self._folder = folder
        self._cleanup = cleanup
        self.docker_host = f"unix://{folder}/docker.sock"
        self.tools = FakeTools(folder / "tools")
        self.reset()
        apart = ["--mount", *["--net"] * own_network]
        self._keeper = cleanup.enter_context(
            subprocess.Popen(
                ["unshare", *apart, sys.executable, "-I", namespace.__file__, find_dockerd(), folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,  # out of reach of Ctrl-C, so that it can clean up
            )
        )
        self.pid = self._keeper.pid  # of a process in its namespaces
        # Entering a mount namespace moves a process to /, so the working folder is set again inside.
        enter = f'exec nsenter --mount=/proc/{self._keeper.pid}/ns/mnt env --chdir="$PWD" -- "$@"'
        self.prefix = ["sh", "-c", enter, "rig"]
        self.client = docker.DockerClient(base_url=self.docker_host, version="1.41", timeout=180)
        cleanup.callback(self.client.close)
        self.start_engine()
        cleanup.callback(self._remove_containers)
        self._import_image()

    @cached_property
    def registry(self):
        return self._cleanup.enter_context(Registry(image.archive(), self.client.version()["Arch"]))

    @cached_property
    def starts_privileged(self):
        """Under the runtime `capped`. False where this machine lacks still other capabilities."""
        container = self.client.containers.create(
            self.image, "true", privileged=True, network_mode="none", runtime="capped"
        )
        try:
            container.start()
        except docker.errors.APIError:
            return False
        finally:
            container.remove(force=True)
        return True

    def reset(self):
        """Forgets what earlier tests did, so that their order cannot matter."""
        self.reset_tools()
        for log in (namespace.GPU_HOOK_LOG, namespace.RUNTIME_LOG):
            (self._folder / log).write_text("")
        for file in (self._folder / namespace.RECORDED).glob("*.json"):
            file.unlink()

    def reset_tools(self):
        """Shows every card healthy and idle again, after a test has used `tools`."""
        self.tools.ascend(self.ascend_ids)
        self.tools.mlu(self.mlu_ids)

    @contextmanager
    def static_vnpus(self, templates):
        """Splits chips for a while. `templates` maps a chip's id to the names of its vNPUs."""
        nodes = [f"/dev/vdavinci{n}" for chip, names in templates.items() for n in smi.vnpus(chip, names)]
        for node in nodes:
            subprocess.run([*self.prefix, "cp", "--archive", "/dev/davinci0", node], check=True)
        self.tools.ascend(self.ascend_ids, vnpus=templates)
        try:
            yield
        finally:
            subprocess.run([*self.prefix, "rm", *nodes], check=True)
            self.reset_tools()

    def gpu_containers(self):
        """How many containers the engine has been asked to give GPUs."""
        return len((self._folder / namespace.GPU_HOOK_LOG).read_text().split())

    def runtime_requests(self):
        """The variables of each container that the runtime `ascend` was given."""
        return [json.loads(line) for line in (self._folder / namespace.RUNTIME_LOG).read_text().splitlines()]

    def recorded_specs(self):
        """The OCI specification of each container that the runtime `recorder` was given."""
        return [json.loads(file.read_text()) for file in (self._folder / namespace.RECORDED).glob("*.json")]

    def containers(self):
        return self.client.containers.list(all=True, ignore_removed=True)

    def volumes(self):
        return self.client.volumes.list()

    def restart_engine(self):
        """Running containers end, as with `systemctl restart docker`; images and volumes stay."""
        self.stop_engine()
        self.start_engine()

    @contextmanager
    def frozen(self, program="dockerd"):
        """The engine, or its `containerd`, lives but does nothing, as under heavy I/O."""
        file = {"dockerd": "dockerd.pid", "containerd": "exec/containerd/containerd.pid"}[program]
        pid = int(Path(f"/proc/{self._keeper.pid}/root{namespace.PRIVATE}", file).read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with suppress(ProcessLookupError):  # the engine replaces a containerd that stays silent
                os.kill(pid, signal.SIGCONT)

    def stop_engine(self):
        self._tell("stop")

    def start_engine(self):
        self._tell("start")
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            with suppress(*ENGINE_ERRORS):
                self.client.ping()
                return
            time.sleep(0.1)
        raise RuntimeError(f"The engine did not start:\n{(self._folder / 'dockerd.log').read_text()[-3000:]}")

    def _tell(self, word):
        print(word, file=self._keeper.stdin, flush=True)
        if self._keeper.stdout.readline() != "done\n":
            raise RuntimeError("The rig's namespace is gone; see its standard error.")

    def _import_image(self):
        repository, tag = self.image.split(":")
        changes = [f"ENV PATH={image.PATH}", 'CMD ["bash"]']
        self.client.api.import_image_from_file(str(image.archive()), repository, tag, changes=changes)
        self.client.images.get(self.image)  # a failed import is reported only in the answer's body

    def _remove_containers(self):
        """The engine would stop them too, but wait ten seconds for each."""
        with suppress(*ENGINE_ERRORS):
            for container in self.containers():
                container.remove(force=True)
