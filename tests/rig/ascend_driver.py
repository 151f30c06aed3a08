"""A simulated Ascend driver that refuses what a real one refuses. It serves the rig's host and its containers.

Like a kernel, it trusts no caller: it reads each one's namespace and device nodes from /proc. Its rules:

1. A container claims a chip as it first opens it, and keeps it until its last process has ended. Opening takes every
   chip in sight, so one that is taken fails it all. The host and privileged containers claim nothing.
   (hicann/driver at ef377e9: `src/sdk_driver/pbl/uda/uda_access.c`)
2. Logical ids count the chips in sight from 0 (the same file). ASCEND_RT_VISIBLE_DEVICES picks among them, and ends
   at the first id that is not valid. (hicann/runtime: `docs/zh/env_vars/`)
3. `npu-smi` opens the chips too, and knows only those in sight: any other is an "Invalid card id". It shows the
   host's process ids. (hicann/driver: `src/custom/dev_prod/user/npucli/src/`, `npu_smi.c` and `npu_parameter_parse.c`)
4. HCCL listens on port 16666 of a chip unless HCCL_NPU_SOCKET_PORT_RANGE says otherwise, and does not work on a vNPU.
   (hicann/hccl: `docs/zh/user_guide/`, `hccl_env/HCCL_NPU_SOCKET_PORT_RANGE.md` and `constraints.md`)

`ascend_software/` has the programs that call it.
"""

import json
import os
import re
import shutil
import socket
import socketserver
import struct
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rig import smi

SOFTWARE = Path(__file__).with_name("ascend_software")
LIBRARIES, TOOL = "/usr/local/Ascend/driver/lib64", "/usr/local/bin/npu-smi"
CAP_SYS_ADMIN = 21
FIRST_VNPU = 100
SET_ENV = 'export ASCEND_HOME_PATH="$(dirname "${BASH_SOURCE[0]}")/latest" PATH="/cann/bin:$PATH"\n'


class Refusal(Exception):
    pass


def namespace_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt")


def chip_of(node):
    return node if node < FIRST_VNPU else (node - FIRST_VNPU) // 16


@dataclass(eq=False)
class Caller:
    """One process that has the driver open."""

    pid: int
    uses: set = field(default_factory=set)  # nodes
    ports: set = field(default_factory=set)  # each with its node

    @property
    def nodes(self):
        names = os.listdir(f"/proc/{self.pid}/root/dev")
        found = sorted(int(match[1]) for name in names if (match := re.fullmatch(r"davinci(\d+)", name)))
        return found if "davinci_manager" in names else []

    @property
    def is_admin(self):
        capabilities = re.search(r"CapEff:\s*(\w+)", Path(f"/proc/{self.pid}/status").read_text())[1]
        return int(capabilities, 16) >> CAP_SYS_ADMIN & 1


class AscendDriver:
    """Owns the claims on the chips, and what each process has open."""

    def __init__(self, folder, host_namespace):
        self._folder, self._host = folder, host_namespace
        self._lock = threading.Lock()
        self._callers = []
        self._claims = {}  # by node: a namespace, and its first process
        self.refusals = []
        # Faults, to show that a check can fail.
        self.miswired = {}  # work on one node shows on another
        self.keeps_the_dead = False  # a process that has ended still shows

    @classmethod
    @contextmanager
    def loaded(cls, rig):
        """Puts its own library and `npu-smi` in place of the rig's for a while."""

        def on_host(*command):
            return subprocess.check_output([*rig.prefix, *command], text=True).strip()

        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hal-")))
            driver = cls(folder, on_host("readlink", "/proc/self/ns/mnt"))
            driver._install()
            server = cleanup.enter_context(driver._server(folder / "lib64/driver/hal.sock"))
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            cleanup.callback(server.shutdown)
            for ours, place in ((folder / "lib64", LIBRARIES), (folder / "npu-smi", TOOL)):
                on_host("mount", "--no-mtab", "--bind", ours, place)
                cleanup.callback(on_host, "umount", "--no-mtab", "--lazy", place)
            yield driver

    def _install(self):
        files = {
            "lib64/driver/libascend_hal.so": "",
            "npu-smi": "#!/usr/bin/python3 -IS\n" + (SOFTWARE / "npu_smi.py").read_text(),
            "cann/set_env.sh": SET_ENV,
            "cann/latest/x86_64-linux/ascend_toolkit_install.info": "version=9.1.0\n",
            "plugin/torch_npu-2.13.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: torch_npu\nVersion: 2.13.0\n",
            "plugin/torch_npu-2.13.0.dist-info/entry_points.txt": "[torch.backends]\ntorch_npu = torch_npu:_autoload\n",
        }
        for name in ("plugin", "small_torch"):
            shutil.copytree(SOFTWARE / name, self._folder / name)
        for name, text in files.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text)
        subprocess.run(["chmod", "-R", "a+rx", self._folder], check=True)

    def image_keys(self, site_packages=None):
        """A runner's keys that stand for an image with CANN, torch_npu, and a small torch or that of this folder."""
        places = {
            "/usr/local/Ascend/ascend-toolkit": self._folder / "cann",
            "/plugin": self._folder / "plugin",
            "/frameworks": site_packages or self._folder / "small_torch",
        }
        mounts = [f"{source}:{target}:ro" for target, source in places.items()]
        return {"mounts": mounts, "env": {"PYTHONPATH": "/plugin:/frameworks"}}

    def _server(self, path):
        driver = self

        class Connection(socketserver.StreamRequestHandler):
            def handle(self):
                peer = self.request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
                caller = Caller(struct.unpack("3i", peer)[0])
                driver._callers.append(caller)
                with suppress(OSError):  # it may be killed at any time
                    for line in self.rfile:
                        self.wfile.write(json.dumps(driver._answer(caller, *json.loads(line))).encode() + b"\n")
                with driver._lock:
                    if not driver.keeps_the_dead:
                        driver._callers.remove(caller)

        server = socketserver.ThreadingUnixStreamServer(str(path), Connection)
        server.daemon_threads = True
        path.chmod(0o666)
        return server

    def _answer(self, caller, call, *arguments):
        with self._lock:
            try:
                return {"result": getattr(self, f"_{call}")(caller, *arguments)}
            except Refusal as refusal:
                self.refusals.append(str(refusal))
                return {"error": str(refusal)}

    def _claim(self, caller, words):
        """Rule 1. Returns the nodes in sight."""
        ours, nodes = namespace_of(caller.pid), caller.nodes
        if ours == self._host or caller.is_admin:
            return nodes
        for node, (theirs, first) in self._claims.items():
            if node in nodes and theirs != ours and namespace_of(first) == theirs:
                raise Refusal(words)
        first = min(int(path.name) for path in Path("/proc").glob("[0-9]*") if namespace_of(path.name) == ours)
        self._claims |= dict.fromkeys(nodes, (ours, first))
        return nodes

    def _open(self, caller, visible):
        """Rule 2."""
        nodes = self._claim(caller, "aclInit failed, error code is 507899. EL0005: the resources are busy")
        chosen = []
        for word in map(str, range(len(nodes))) if visible is None else visible.split(","):
            if not word.isdigit() or int(word) >= len(nodes):
                break
            chosen.append(nodes[int(word)])
        return chosen

    def _use(self, caller, node):
        caller.uses.add(node)

    def _listen(self, caller, node, setting):
        """Rule 4."""
        if node >= FIRST_VNPU:
            raise Refusal("collective communication is not supported on a vNPU")
        ends = [part.split("-") for part in ("32768-60999" if setting == "auto" else setting or "16666").split(",")]
        ports = (port for pair in ends for port in range(int(pair[0]), int(pair[-1]) + 1))
        taken = {port for other in self._callers for port in other.ports}
        if (port := next((port for port in ports if (node, port) not in taken), None)) is None:
            raise Refusal(f"EI0019: socket type[0], listen on chip {node} and port {ends[0][0]} failed")
        caller.ports.add((node, port))

    def _tool(self, caller, words):
        """Rule 3."""
        nodes = self._claim(caller, "dcmi model initialized failed, because the device is used. ret is -8020")
        if not nodes:
            raise Refusal("dcmi module initialize failed. ret is -8005")
        chips = [
            smi.Chip(card=chip_of(node), physical=chip_of(node), logical=rank, pids=self._pids_on(chip_of(node)))
            for rank, node in enumerate(nodes)
        ]
        if "-i" in words and words[words.index("-i") + 1] not in [str(chip.card) for chip in chips]:
            raise Refusal("Invalid card id.")
        match words:
            case ["info"]:
                return smi.npu_smi_info(chips)
            case ["info", "-m"]:
                return smi.npu_smi_map(chips)
            case ["info", "-t", "proc-mem", "-i", card]:
                return smi.npu_smi_proc_mem(int(card), self._pids_on(int(card)))
        raise Refusal(f"not simulated: {words}")

    def _pids_on(self, chip):
        shown = ((each.pid, self.miswired.get(node, node)) for each in self._callers for node in each.uses)
        return tuple(pid for pid, node in shown if chip_of(node) == chip)
