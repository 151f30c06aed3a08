"""A rig that is reached only through its sshd, which has a network of its own and a link that can be cut.

Its user is not root, and finds nothing on the PATH but sh, coreutils, flock, tar and the vendors' tools.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from rig import openeuler
from rig.host import Rig
from support.project import wait_until

SSHD = "/usr/sbin/sshd"
USER_ID = 1600
_MOST_STARTUPS = 10  # by default, sshd drops some logins from 10 on, and all from 100 on
_PROGRAMS = ("sh", "flock", "tar", "cat", "chmod", "head", "mkdir", "mv", "nproc", "rm", "stat", "timeout", "tr")
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def lacking_ssh():
    missing = [name for name in ("ssh", "ssh-keygen", "ip", SSHD) if not shutil.which(name, path=_PATH)]
    return f"SSH hosts need {missing[0]}" if missing else None


def _run(*argv, check=True):
    done = subprocess.run([*map(str, argv)], env={"PATH": _PATH}, cwd="/", capture_output=True, text=True)
    assert not (check and done.returncode), f"{argv}: {done.stderr}"
    return done.returncode == 0


def _network_of(process):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{process}/ns/net")


class Client:
    """The user's side: a key, known hosts and settings. `prefix` gives a command an `ssh` that reads only those."""

    def __init__(self, folder):
        self.folder, self.key, self.known_hosts = folder, folder / "key", folder / "known_hosts"
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        self.config = folder / "config"
        self.config.write_text(
            f"IdentityFile {self.key}\nIdentityAgent none\nUserKnownHostsFile {self.known_hosts}\nUser ci\n"
        )
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.config} "$@"\n')
        (folder / "ssh").chmod(0o755)
        self.prefix = ["/bin/sh", "-c", 'PATH=$0:$PATH exec "$@"', str(folder)]

    def add(self, name, address, host_key=None, jump="none"):
        with self.config.open("a") as config:
            config.write(f"Host {name}\n  HostName {address}\n  HostKeyAlias {name}\n  ProxyJump {jump}\n")
        with self.known_hosts.open("a") as known:
            known.write(f"{name} {host_key}" if host_key else "")

    def remove(self, name):
        """Or ssh would take this address for a later host of that name."""
        self.config.write_text(re.sub(rf"(?m)^Host {name}\n(  .*\n)*", "", self.config.read_text()))


class SshHost:
    @classmethod
    @contextlib.contextmanager
    def start(cls, name, client, hidden, *, hardened=False, own_network=False):
        """Neither its sshd nor its engine sees the folder `hidden`. A `hardened` one follows `rig.openeuler`."""
        with contextlib.ExitStack() as cleanup:
            rig = cleanup.enter_context(Rig.start(own_network=own_network))
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rig-ssh-"))
            _run(*rig.prefix, "mount", "-t", "tmpfs", "hidden", hidden)
            yield cls(name, rig, Path(folder), client, cleanup, hardened)

    def __init__(self, name, rig, folder, client, cleanup, hardened):
        self.name, self.address, self.rig = name, f"ssh://{name}", rig
        self.home, self.locks = folder / "home", folder / "home/locks"
        # The route is also our claim on the range. With it, traffic for a cut link goes nowhere.
        number = next(
            n for n in range(256) if _run("ip", "route", "add", "unreachable", f"10.234.{n}.0/24", check=False)
        )
        cleanup.callback(_run, "ip", "route", "del", "unreachable", f"10.234.{number}.0/24")
        self.ip, link = f"10.234.{number}.2", f"accelci-ssh{number}"
        self._furnish(folder, client)
        self.programs, self.sshd_log = folder / "bin", folder / "log"
        variables = f"PATH={self.programs} ACCELCI_LOCKS={self.locks} TMPDIR={self.home}"
        settings = [
            *(openeuler.harden(rig, self.home, self.programs) if hardened else ()),
            f"AuthorizedKeysFile={folder}/authorized",
            f"SetEnv={variables} DOCKER_HOST={rig.docker_host}",
            *("StrictModes=no", "PasswordAuthentication=no", "PidFile=none", f"MaxStartups={_MOST_STARTUPS}"),
        ]
        sshd = [SSHD, "-D", "-f", "/dev/null", "-h", folder / "key", "-E", self.sshd_log]
        tether = '"$@" & echo $!; read -r _; kill $!'
        self._keeper = cleanup.enter_context(
            subprocess.Popen(
                [
                    *rig.prefix,
                    "unshare",
                    "--net",
                    "sh",
                    "-c",
                    tether,
                    "rig",
                    *sshd,
                    *(f"-o{each}" for each in settings),
                ],
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        )
        self._sshd = int(self._keeper.stdout.readline())
        self._network = _network_of(self._keeper.pid)
        assert self._network not in (None, _network_of("self"))
        cleanup.callback(self.end_sessions)
        _run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", self._keeper.pid)
        cleanup.callback(_run, "ip", "link", "del", link)
        _run("ip", "address", "add", f"10.234.{number}.1/30", "dev", link)
        _run("ip", "link", "set", link, "up")
        self._ip("address", "add", f"{self.ip}/30", "dev", "eth0")
        self._ip("link", "set", "eth0", "up")
        self._ip("link", "set", "lo", "up")
        self.key = (folder / "key.pub").read_text()
        client.add(name, self.ip, self.key)
        cleanup.callback(client.remove, name)
        wait_until(lambda: _run(client.folder / "ssh", "-o", "BatchMode=yes", name, ":", check=False), 30)

    def _furnish(self, folder, client):
        folder.chmod(0o755)
        self.home.mkdir()
        os.chown(self.home, USER_ID, self.rig.node_group)
        (folder / "bin").mkdir()
        for program in [*map(shutil.which, _PROGRAMS), "/usr/local/bin/npu-smi", "/usr/bin/cnmon"]:
            (folder / "bin" / Path(program).name).symlink_to(program)
        # Start-up files that talk are common, and must not disturb anything.
        (self.home / ".bashrc").write_text("printf 'Welcome\\nno end of line'; echo mind the gap >&2\n")
        user = f"ci:*:{USER_ID}:{self.rig.node_group}::{self.home}:/bin/bash"
        _run(*self.rig.prefix, "sh", "-c", 'sed -i /^ci:/d /etc/passwd; echo "$0" >>/etc/passwd', user)
        shutil.copy(f"{client.key}.pub", folder / "authorized")
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        Path("/run/sshd").mkdir(exist_ok=True)

    def _ip(self, *words):
        _run("nsenter", f"--net=/proc/{self._keeper.pid}/ns/net", "ip", *words)

    @contextlib.contextmanager
    def cut_off(self):
        """Neither side is told: packets just stop arriving."""
        self._ip("link", "set", "eth0", "down")
        try:
            yield
        finally:
            self._ip("link", "set", "eth0", "up")

    @contextlib.contextmanager
    def crowded(self):
        """So many logins are under way that sshd drops each new one."""
        with contextlib.ExitStack() as logins:
            under_way = 0
            while under_way < _MOST_STARTUPS:
                login = logins.enter_context(socket.create_connection((self.ip, 22), timeout=30))
                with contextlib.suppress(ConnectionError):
                    under_way += login.recv(4) == b"SSH-"
            yield

    def bytes_received(self):
        [line] = [line for line in Path(f"/proc/{self._keeper.pid}/net/dev").read_text().splitlines() if "eth0" in line]
        return int(line.partition(":")[2].split()[0])

    def sessions(self):
        """By pid, the name of each process that sshd has started."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            if int(process.name) not in (self._keeper.pid, self._sshd) and _network_of(process.name) == self._network:
                with contextlib.suppress(OSError):
                    found[int(process.name)] = (process / "comm").read_text().strip()
        return found

    def end_sessions(self):
        for pid in self.sessions():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def records(self):
        return [str(record) for record in self.locks.glob("*/*") if record.parent.name != "quarantine"]

    def leftovers(self):
        """The store of the source is meant to stay."""
        volumes = [each for each in self.rig.volumes() if "the source" not in str(each.attrs["Labels"])]
        return [*self.sessions().items(), *self.records(), *self.rig.containers(), *volumes]
