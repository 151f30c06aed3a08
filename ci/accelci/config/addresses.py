"""Docker addresses, as a runner's `hosts` and DOCKER_HOST have them."""

import re
from dataclasses import dataclass

_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+$-]*)@)?(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?(?P<path>/[!-9;-~]*)?",
    re.ASCII,
)
_ON_ITS_OWN_HOST = re.compile(r"unix://[^\0\n]+|tcp://(?:localhost|127(?:\.[0-9]{1,3}){3})(?::[0-9]{1,5})?/?")


@dataclass(frozen=True, kw_only=True)
class SshAddress:
    """The parts of an `ssh://` address."""

    user: str | None
    host: str
    port: int | None
    socket: str | None

    @property
    def name(self) -> str:
        return f"{self.host}:{self.port}" if self.port not in (None, 22) else self.host


def is_local(address: str) -> bool:
    """Whether the engine is on the machine of whoever uses this address."""
    return bool(_ON_ITS_OWN_HOST.fullmatch(address))


def ssh_address(address: str) -> SshAddress:
    """Raises ValueError, with words for the user."""
    found = _SSH.fullmatch(address)
    if not found or not 0 < int(found["port"] or 22) < 65536:
        why = ", since cards are found and leased on their own host" if address.startswith("tcp://") else ""
        raise ValueError(f"expected ssh://[USER@]HOST[:PORT] or unix://SOCKET{why}")
    port, socket = int(found["port"]) if found["port"] else None, (found["path"] or "").rstrip("/")
    return SshAddress(user=found["user"], host=found["host"], port=port, socket=socket or None)


def checked_hosts(addresses: tuple[str, ...]) -> tuple[str, ...]:
    names = [None if is_local(address) else ssh_address(address).name for address in addresses]
    if not names:
        raise ValueError("expected at least one address; leave the key out for this machine's engine")
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ValueError(f"{name or 'this machine'} is named twice")
    return addresses
