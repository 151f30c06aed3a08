"""A real one-node Kubernetes cluster that advertises four Ascend cards. It has no device plugin, and no HAMi."""

import fcntl
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import requests

from rig import cluster_node, image
from support.project import REPOSITORY, wait_until

PATH = f"{REPOSITORY}/.cache/kubernetes/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = ("etcd", "kube-apiserver", "kubelet", "kubectl", "containerd", "ctr", "ip", "openssl")
LINK, RANGE = "accelci-k8s", "10.233.0.0/16"


def lacking():
    """Why no cluster can start here, or None."""
    if os.geteuid() != 0:
        return "the cluster needs root"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"the cluster needs {', '.join(missing)}: see CONTRIBUTING.md"
    if not Path("/usr/lib/cni/bridge").exists():
        return "the cluster needs the package containernetworking-plugins"
    if not image.archive().exists():
        return "the cluster needs its image: run `PYTHONPATH=tests python -m rig.image`"
    return None


def _run(*argv, check=True, **options):
    done = subprocess.run(list(map(str, argv)), env={"PATH": PATH}, capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def _cgroups():
    return {*Path("/sys/fs/cgroup").glob("*/k8s.io/**/"), *Path("/sys/fs/cgroup").glob("k8s.io/**/")}


def _remove_cgroups(but):
    for group in sorted(_cgroups() - but, reverse=True):
        with suppress(OSError):
            group.rmdir()


class Cluster:
    address, node, image = cluster_node.ADDRESS, cluster_node.NODE, cluster_node.IMAGE
    namespace = "accelci"  # that of the shipped role
    resource = "huawei.com/Ascend910B2"

    @classmethod
    @contextmanager
    def start(cls):
        with ExitStack() as cleanup:
            # Its addresses are fixed, so a second session of tests waits for the first, from whichever checkout.
            fcntl.flock(cleanup.enter_context(Path("/run/accelci-cluster.lock").open("w")), fcntl.LOCK_EX)
            yield cls(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cluster-"))), cleanup)

    def __init__(self, folder, cleanup):
        self.folder = folder
        self.certificate = folder / "server.crt"
        self._api = requests.Session()
        self._api.trust_env, self._api.verify = False, str(self.certificate)
        self._make_credentials()
        # Once the link is gone, what is sent to the cluster must end on this machine.
        _run("ip", "route", "replace", "unreachable", RANGE)
        cleanup.callback(_run, "ip", "route", "del", "unreachable", RANGE)
        cleanup.callback(_remove_cgroups, _cgroups())
        self._start_node(cleanup)
        self.kubectl("apply", "--validate=false", "--filename", REPOSITORY / "runners/kubernetes/role.yaml")
        self.token = self.kubectl("create", "token", "accelci", "--duration=6h").strip()
        self.kubeconfig = self._write_kubeconfig("accelci.json", self.token)
        wait_until(self._advertise_cards, 180)
        wait_until(lambda: self._is_ready() and self.get("serviceaccounts/default").get("metadata"), 180)

    def _make_credentials(self):
        _run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=rig", "-days", "2"),
            *("-addext", f"subjectAltName=IP:{self.address}", "-keyout", "server.key", "-out", self.certificate),
            cwd=self.folder,
        )
        token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self._admin = self._write_kubeconfig("admin.json", token)
        self._api.headers["Authorization"] = f"Bearer {token}"

    def _write_kubeconfig(self, name, token):
        server = {"server": f"https://{self.address}:6443", "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "rig", "cluster": server}],
            "users": [{"name": "rig", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig", "namespace": self.namespace}}],
            "current-context": "rig",
        }
        (self.folder / name).write_text(json.dumps(config))
        return self.folder / name

    def _start_node(self, cleanup):
        alone = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        node = subprocess.Popen(
            [*alone, sys.executable, "-I", cluster_node.__file__, self.folder, image.archive(), image.PATH],
            env={"PATH": PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        cleanup.enter_context(node)
        assert node.stdout.readline() == "waiting\n"
        self.prefix = ["nsenter", f"--mount=/proc/{node.pid}/ns/mnt", f"--pid=/proc/{node.pid}/ns/pid_for_children"]
        _run("ip", "link", "add", LINK, "type", "veth", "peer", "name", "eth0", "netns", node.pid)
        cleanup.callback(_run, "ip", "link", "del", LINK, check=False)
        _run("ip", "address", "add", "10.233.0.1/30", "dev", LINK)
        _run("ip", "link", "set", LINK, "up")
        print(file=node.stdin, flush=True)
        wait_until(self._answers, 180)
        print(file=node.stdin, flush=True)

    def _request(self, method, path, **options):
        return self._api.request(method, f"https://{self.address}:6443{path}", timeout=30, **options)

    def _answers(self):
        with suppress(requests.RequestException):
            return self._request("GET", "/readyz").ok
        return False

    def _advertise_cards(self):
        """HAMi's scheduler would take care of the memory. The stock one places such a pod only if a node has some."""
        cards = {self.resource: "4", f"{self.resource}-memory": str(4 * 65536)}
        patch = {"json": {"status": {"capacity": cards}}, "headers": {"Content-Type": "application/merge-patch+json"}}
        return self._request("PATCH", f"/api/v1/nodes/{self.node}/status", **patch).ok

    def _is_ready(self):
        node = self._request("GET", f"/api/v1/nodes/{self.node}").json()
        return self.resource in node["status"]["allocatable"] and not node["spec"].get("taints")

    def get(self, path, api="api/v1"):
        return self._request("GET", f"/{api}/namespaces/{self.namespace}/{path}").json()

    def kubectl(self, *args, **options):
        """As the administrator."""
        settings = [f"--kubeconfig={self._admin}", f"--cache-dir={self.folder}/kubectl", f"-n={self.namespace}"]
        return _run("kubectl", *settings, *args, **options)

    @contextmanager
    def holding(self, *objects):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1"} | o for o in objects]})
        self.kubectl("create", "--validate=false", "--filename=-", input=listed)
        try:
            yield
        finally:
            self.kubectl("delete", "--ignore-not-found", "--wait=false", "--filename=-", input=listed)

    @contextmanager
    def enforcing(self, level):
        """A level of Pod Security."""
        self.kubectl("label", "namespace", self.namespace, f"pod-security.kubernetes.io/enforce={level}")
        try:
            yield
        finally:
            self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce-")

    @contextmanager
    def claim_on(self, name, folder):
        """A bound claim, whose volume is that folder."""
        kind = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        volume = kind | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}}
        claim = kind | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
        with self.holding(
            {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
            {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": claim},
        ):
            wait_until(lambda: self.get(f"persistentvolumeclaims/{name}")["status"]["phase"] == "Bound")
            yield

    def pods(self):
        """Those of accelci."""
        return [pod for pod in self.get("pods")["items"] if pod["metadata"]["name"].startswith("accelci-")]

    def leftovers(self):
        others = self.get("jobs", "apis/batch/v1")["items"] + self.get("services")["items"]
        return [each["metadata"]["name"] for each in self.pods() + others]
