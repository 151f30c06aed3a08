"""A second network between SSH hosts, on which their containers meet. It has no route to anything else."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

from rig.ssh import SshHost, _run

INTERFACE = "fabric0"


def _ip(pid, words):
    _run("nsenter", f"--net=/proc/{pid}/ns/net", "ip", *words.split())


class Fabric:
    """Its switch is a bridge in a namespace of its own."""

    @classmethod
    @contextlib.contextmanager
    def start(cls, names, client, hidden):
        with contextlib.ExitStack() as cleanup:

            def start_host(name):
                return cleanup.enter_context(SshHost.start(name, client, hidden, own_network=True))

            with ThreadPoolExecutor() as pool:
                hosts = tuple(pool.map(start_host, names))
            argv = ["unshare", "--net", "sh", "-c", "echo; read -r _"]
            switch = cleanup.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert switch.stdout.readline()
            yield cls(hosts, switch.pid)

    def __init__(self, hosts, switch):
        self.hosts, self._switch = hosts, switch
        self.addresses = [f"10.235.0.{n + 1}" for n in range(len(hosts))]
        _ip(switch, "link add switch up type bridge")
        for n, host in enumerate(hosts):
            _ip(switch, f"link add port{n} type veth peer name {INTERFACE} netns {host.rig.pid}")
            _ip(switch, f"link set port{n} master switch up")
            _ip(host.rig.pid, f"address add {self.addresses[n]}/24 dev {INTERFACE}")
            _ip(host.rig.pid, f"link set {INTERFACE} up")
            _ip(host.rig.pid, "link set lo up")

    @contextlib.contextmanager
    def cut_off(self, host):
        """At the switch, so no host is told. Its sshd still answers."""
        port = f"port{self.hosts.index(host)}"
        _ip(self._switch, f"link set {port} nomaster")
        try:
            yield
        finally:
            _ip(self._switch, f"link set {port} master switch")
            for each in self.hosts:
                _ip(each.rig.pid, "neigh flush all")
