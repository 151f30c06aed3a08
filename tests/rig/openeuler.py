"""The settings of a hardened openEuler host. Each names its page below docs/en/docs of openeuler-mirror/docs (2021).

Left out are StrictModes and UsePAM, since the rig's user is not an account of this machine, and those for SSH 1.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

# SecHarden/system-services.md, table 1: what openEuler ships.
SHIPPED = (
    *("AllowTcpForwarding=no", "AllowAgentForwarding=no", "GatewayPorts=no", "PermitTunnel=no", "X11Forwarding=no"),
    *("PermitEmptyPasswords=no", "PermitUserEnvironment=no", "HostbasedAuthentication=no", "IgnoreRhosts=yes"),
    *("LogLevel=VERBOSE", "Banner=/etc/issue.net"),
    "Ciphers=aes128-ctr,aes192-ctr,aes256-ctr,chacha20-poly1305@openssh.com,aes128-gcm@openssh.com,aes256-gcm@openssh.com",
    "MACs=hmac-sha2-512,hmac-sha2-512-etm@openssh.com,hmac-sha2-256,hmac-sha2-256-etm@openssh.com",
    "KexAlgorithms=curve25519-sha256,curve25519-sha256@libssh.org,diffie-hellman-group-exchange-sha256",
)
# The same table: what it advises.
ADVISED = ("MaxAuthTries=3", "PermitRootLogin=no", "ClientAliveCountMax=0", "LoginGraceTime=60")
# SecHarden/authentication-and-authorization.md: a warning in /etc/issue.net, a umask of 0077, and `export TMOUT=300`.
BANNER = "Only authorized users may log in."
USERS_UMASK = "0077"
TMOUT = "1"  # no test can wait for 300 s
# Container/installation-and-deployment-2.md, "Daemon umask Configuration": its runC gives containers this one.
CONTAINERS_UMASK = 0o027


def with_bash_as_sh(prefix=()):
    """A prefix for a command of this machine. On openEuler, as on Fedora, the package bash provides /bin/sh."""
    return ["unshare", "--mount", "sh", "-c", 'mount -n --bind /bin/bash /bin/sh && exec "$@"', "rig", *prefix]


def harden(rig, home, programs):
    """Returns the settings for its sshd."""
    runc = shlex.join([sys.executable, "-IS", __file__, shutil.which("runc", path="/usr/sbin:/usr/bin:/usr/local/bin")])
    script = """
        echo "$1" >/etc/issue.net
        ln -sf bash /usr/bin/sh
        printf '#!/bin/sh\nexec %s "$@"\n' "$2" >/usr/local/bin/runc
        chmod 755 /usr/local/bin/runc
    """
    subprocess.run([*rig.prefix, "sh", "-ec", script, "rig", BANNER, runc], cwd="/", check=True)
    with (home / ".bashrc").open("a") as start_up:
        start_up.write(f"umask {USERS_UMASK}\nexport TMOUT={TMOUT}\n")
    (programs / "docker").symlink_to(shutil.which("docker"))
    return [*SHIPPED, *ADVISED]


def _run_runc(runc, *args):
    if "--bundle" in args:
        file = Path(args[args.index("--bundle") + 1], "config.json")
        spec = json.loads(file.read_text())
        spec["process"]["user"]["umask"] = CONTAINERS_UMASK
        file.write_text(json.dumps(spec))
    os.execv(runc, [runc, *args])


if __name__ == "__main__":
    _run_runc(*sys.argv[1:])
