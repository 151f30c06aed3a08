"""The first process of a one-node cluster's namespaces. When its input closes, the whole cluster goes with it.

All that the cluster stores is in memory. It has no route but the one to the machine.
"""

import hashlib
import io
import json
import os
import platform
import runpy
import subprocess
import sys
import tarfile
import time
from pathlib import Path

ADDRESS, NODE, IMAGE = "10.233.0.2", "node-a", "rig.invalid/tests:1"
PRIVATE = Path("/run/cluster")
CARDS = runpy.run_path(str(Path(__file__).with_name("namespace.py")))  # this runs as a script
SOCKET = PRIVATE / "containerd.sock"
# What the kubelet would otherwise set for the whole machine.
KERNEL_SETTINGS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1}

CONTAINERD = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{SOCKET}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{PRIVATE}/cni"}}
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.ascend = {{runtime_type = "io.containerd.runc.v2", options.BinaryName = "{CARDS["RUNTIME"]}"}}
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [{"type": "bridge", "ipam": {"type": "host-local", "subnet": "10.233.2.0/24"}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
    "nodeStatusUpdateFrequency": "2s",
}
CONTROLLERS = (
    *("job", "ttl-after-finished", "garbagecollector", "serviceaccount", "resourcequota", "nodelifecycle"),
    *("persistentvolume-binder", "pv-protection", "pvc-protection"),
)


def run(line):
    subprocess.run(line.split(), check=True)


def install_cards(folder):
    """As on the rig's host. Only pods of the runtime class `ascend` get any of it."""
    CARDS["mount_memory"](CARDS["PRIVATE"])
    CARDS["install_driver_files"]()
    CARDS["install_nodes"]()
    CARDS["install_runtime"](folder)
    Path("/usr/local/bin/npu-smi").touch()


def isolate(own_folder):
    for folder in ("/run", "/var/lib", "/var/log"):
        run(f"mount --no-mtab -t tmpfs cluster {folder}")
    (PRIVATE / "cni").mkdir(parents=True)
    for name, value in KERNEL_SETTINGS.items():
        stand_in = PRIVATE / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        run(f"mount --no-mtab --bind {stand_in} /proc/sys/{name}")
    install_cards(own_folder)
    run("mount --make-rshared /")
    run(f"ip address add {ADDRESS}/30 dev eth0")
    run("ip link set eth0 up")
    run("ip link set lo up")


def import_image(rootfs, path):
    """By default it only sleeps, so it is also the pods' sandbox."""
    digest = hashlib.sha256()
    with rootfs.open("rb") as layer:
        while block := layer.read(1 << 20):
            digest.update(block)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": [f"PATH={path}"], "Cmd": ["sleep", "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest.hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    command = ["ctr", "--address", SOCKET, "--namespace", "k8s.io", "images", "import", "-"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr) as ctr,
        tarfile.open(fileobj=ctr.stdin, mode="w|", bufsize=1 << 16) as archive,
    ):
        archive.add(rootfs, "layer.tar")
        for name, content in {"config.json": config, "manifest.json": manifest}.items():
            entry, data = tarfile.TarInfo(name), json.dumps(content).encode()
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    assert ctr.returncode == 0


def main(folder, rootfs, image_path):
    def start(line):
        with (folder / f"{line.split()[0]}.log").open("w") as log:
            subprocess.Popen(line.split(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    print("waiting", flush=True)
    if not sys.stdin.readline():  # by now it has its link
        return
    isolate(folder)
    os.chdir(folder)
    (PRIVATE / "containerd.toml").write_text(CONTAINERD)
    (PRIVATE / "cni/10.conflist").write_text(json.dumps(NETWORK))
    (PRIVATE / "kubelet.json").write_text(json.dumps(KUBELET))
    start(f"etcd --data-dir {PRIVATE}/etcd")
    start(f"containerd --config {PRIVATE}/containerd.toml")
    start(
        f"kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS} --authorization-mode RBAC"
        " --tls-cert-file server.crt --tls-private-key-file server.key --token-auth-file tokens.csv"
        " --service-account-key-file server.key --service-account-signing-key-file server.key"
        " --service-account-issuer https://rig.invalid --service-cluster-ip-range 10.233.1.0/24"
        " --kubelet-preferred-address-types InternalIP"
    )
    while not SOCKET.exists():
        time.sleep(0.1)
    import_image(rootfs, image_path)
    if not sys.stdin.readline():  # by now the API answers
        return
    client = "--kubeconfig admin.json --leader-elect=false --secure-port 0"
    start(f"kube-controller-manager {client} --controllers {','.join(CONTROLLERS)}")
    start(f"kube-scheduler {client}")
    start(
        f"kubelet --config {PRIVATE}/kubelet.json --kubeconfig admin.json --node-ip {ADDRESS}"
        f" --hostname-override {NODE} --volume-plugin-dir {PRIVATE}/plugins"
    )
    sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
