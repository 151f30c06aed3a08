"""Runs in a fresh mount namespace: puts the simulated cards in place, then looks after the engine.

Each line of input, `start` or `stop`, is answered with `done`. When the input closes, however the tests ended,
the engine is stopped. All that it stored is in memory, and goes with the namespace.
"""

import json
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

ASCEND_IDS = (0, 1, 2, 4, 6)
MLU_IDS = (0, 1, 3, 5)
NODE_GROUP = 4242

NODES = (
    *("davinci_manager", "devmm_svm", "hisi_hdc", "cambricon_ctl"),
    *(f"davinci{n}" for n in ASCEND_IDS),
    *(f"cambricon_{kind}{n}" for n in MLU_IDS for kind in ("dev", "ipcm")),
)
DRIVER_FILES = {
    "/etc/ascend_install.info": "Driver_Install_Path_Param=/usr/local/Ascend\n",
    "/usr/local/Ascend/driver/lib64/common/libc_sec.so": "",
    "/usr/local/Ascend/driver/lib64/driver/libascend_hal.so": "",
    "/usr/local/Ascend/driver/version.info": "Version=25.2.0\n",
    "/usr/local/dcmi/libdcmi.so": "",
}
TOOLS = (Path("/usr/local/bin/npu-smi"), Path("/usr/bin/cnmon"))
ORDINARY_NODES = ("fd", "full", "kmsg", "null", "ptmx", "random", "stderr", "stdin", "stdout", "tty", "urandom", "zero")
PRIVATE = Path("/run/docker")
RUNTIME, CAPPED = PRIVATE / "ascend-docker-runtime", PRIVATE / "capped-runtime"
RECORDER, RECORDED = PRIVATE / "recorder-runtime", "recorded"
GPU_HOOK_LOG = "gpu-hook.log"
RUNTIME_LOG = "ascend-runtime.jsonl"


def mount(*args):
    subprocess.run(["mount", "--no-mtab", *args], check=True)


def mount_memory(path):
    path.mkdir(exist_ok=True)
    mount("-t", "tmpfs", "-o", "mode=755", "rig", path)


def install_driver_files():
    for n, folder in enumerate(("/etc", "/usr/local", "/usr/bin")):
        changes, work = PRIVATE / f"changes{n}", PRIVATE / f"work{n}"
        changes.mkdir()
        work.mkdir()
        mount("-t", "overlay", "-o", f"lowerdir={folder},upperdir={changes},workdir={work}", "rig", folder)
    for name, text in DRIVER_FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def install_tools(tools):
    for tool in TOOLS:
        # On the host it follows `Rig.tools`. A container cannot reach those, and gets the first answers.
        live = shlex.quote(str(tools / tool.name))
        tool.unlink(missing_ok=True)
        tool.write_text(f'#!/bin/sh\n[ ! -x {live} ] || exec {live} "$@"\n' + (tools / tool.name).read_text())
        tool.chmod(0o755)


def install_nodes():
    dev = PRIVATE / "dev"
    mount_memory(dev)
    ordinary = [path for name in ORDINARY_NODES if os.path.lexists(path := f"/dev/{name}")]
    subprocess.run(["cp", "--archive", *ordinary, dev], check=True)
    for name in ("pts", "shm"):
        (dev / name).mkdir()
        mount("--rbind", f"/dev/{name}", dev / name)
    for name in NODES:
        os.mknod(dev / name, stat.S_IFCHR, os.stat("/dev/null").st_rdev)
        os.chown(dev / name, 0, NODE_GROUP)
        os.chmod(dev / name, 0o660)
    mount("--move", dev, "/dev")


def install_runtime(folder):
    for path, script, *arguments in (
        (RUNTIME, "ascend_runtime.py", folder / RUNTIME_LOG),
        (CAPPED, "capped_runtime.py"),
    ):
        program = [sys.executable, "-IS", Path(__file__).with_name(script), *arguments]
        path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, program))} "$@"\n')
        path.chmod(0o755)
    # With this on its PATH, the engine takes requests for GPUs, and calls it for each such container.
    hook = Path("/usr/bin/nvidia-container-runtime-hook")
    hook.unlink(missing_ok=True)
    hook.write_text(f"#!/bin/sh\necho called >>{shlex.quote(str(folder / GPU_HOOK_LOG))}\n")
    hook.chmod(0o755)


def install_recorder(folder):
    """A runtime that keeps each container's specification, and starts none."""
    (folder / RECORDED).mkdir()
    RECORDER.write_text(
        f"""#!/bin/sh
        cd {shlex.quote(str(folder / RECORDED))} || exit
        while [ $# -gt 1 ] && [ "$1" != --bundle ]; do shift; done
        [ "$1" != --bundle ] || {{ cp "$2/config.json" $$ && mv $$ $$.json; exit 1; }}
        """
    )
    RECORDER.chmod(0o755)


def start_engine(dockerd, folder):
    settings = PRIVATE / "daemon.json"
    runtimes = {"ascend": {"path": str(RUNTIME)}, "recorder": {"path": str(RECORDER)}, "capped": {"path": str(CAPPED)}}
    settings.write_text(json.dumps({"runtimes": runtimes}))
    # Told to have no bridge, an engine deletes docker0, which would belong to the machine's own engine.
    bridge = "docker0" if Path("/sys/class/net/docker0").exists() else "none"
    argv = [
        dockerd,
        f"--host=unix://{folder}/docker.sock",
        f"--group={NODE_GROUP}",
        f"--config-file={settings}",
        f"--data-root={PRIVATE}/data",
        f"--exec-root={PRIVATE}/exec",
        f"--pidfile={PRIVATE}/dockerd.pid",
        f"--bridge={bridge}",
        *("--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"),
    ]
    environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    with (folder / "dockerd.log").open("a") as log:
        return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)


def stop_engine(engine):
    if engine is None:
        return
    engine.terminate()
    try:
        engine.wait(60)
    except subprocess.TimeoutExpired:
        engine.kill()
        engine.wait()


def main(dockerd, folder):
    os.umask(0o022)
    mount_memory(PRIVATE)
    mount_memory(Path("/run/containerd"))  # or the engine would adopt the machine's containerd
    install_driver_files()
    install_tools(folder / "tools")
    install_nodes()
    install_runtime(folder)
    install_recorder(folder)
    engine = None
    try:
        for line in sys.stdin:
            stop_engine(engine)
            engine = start_engine(dockerd, folder) if line == "start\n" else None
            print("done", flush=True)
    finally:
        stop_engine(engine)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
