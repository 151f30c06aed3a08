"""One node's links to the other nodes of its test. They are tried where the test runs, so they meet what it meets."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import selectors
import socket
import struct
import time
from typing import Callable

from .wire import Message

_SIOCGIFADDR = 0x8915
_CONNECT_SECONDS = 5.0
# The kernel gives a connection up after 12 s without an answer.
_KEEP_ALIVE = {socket.TCP_KEEPIDLE: 2, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 5}
_PEER_ANSWERED = (errno.ECONNREFUSED, errno.ECONNRESET)


def _address_of(interface: str) -> str | None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        return socket.inet_ntoa(fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", interface.encode()))[20:24])
    return None


def _choose_interface(named: str | None) -> tuple[str, str]:
    """With its address. By default that of the default route, or else the only one."""
    found = {name: _address_of(name) for _, name in socket.if_nameindex()}
    addresses = {name: address for name, address in found.items() if address and not address.startswith("127.")}
    with open("/proc/net/route") as table:
        defaults = [row[0] for row in map(str.split, table) if row[1] == row[7] == "00000000" and row[0] in addresses]
    name = named or next(iter(defaults or (addresses if len(addresses) == 1 else ())), None)
    if name not in addresses:
        lack = f"it has no interface {named} with an IPv4 address" if named else "it has no default route"
        raise OSError(
            f"{lack}. Set the runner's `interface` to one of its own: {', '.join(addresses) or 'it has none'}"
        )
    return name, addresses[name]


def _is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.socket() as handle:
        handle.bind(("", port))
        return True
    return False


class Links:
    """Owns the port on which the other nodes try this one, and an idle connection to each, which tells of a cut."""

    def __init__(self, selector: selectors.BaseSelector, send: Callable[[Message], None]) -> None:
        self._selector, self._send = selector, send
        self._listener = socket.socket()

    def serve(self, request: Message) -> None:
        try:
            answer = self._listen(request) if request["op"] == "listen" else self._reach(request)
        except OSError as error:
            answer = {"error": str(error)}
        self._send({"op": "done", **answer})

    def _listen(self, request: Message) -> Message:
        interface, address = _choose_interface(request["interface"])
        own = next(filter(_is_free, request["own_ports"]), request["own_ports"][0])
        self._listener.bind((address, own))
        self._listener.listen(socket.SOMAXCONN)  # the kernel answers for it, so nothing is ever accepted or read
        return {"interface": interface, "address": address, "port": own, "free": [*filter(_is_free, request["ports"])]}

    def _reach(self, request: Message) -> Message:
        """The first time, it keeps the connections. Later a refusal is no fault: that node has only ended."""
        first, deadline = request["first"], time.monotonic() + _CONNECT_SECONDS
        errors = {}
        with selectors.DefaultSelector() as connecting:
            for rank, address, port in request["peers"]:
                link = socket.socket()
                link.setblocking(False)
                errors[rank] = link.connect_ex((address, port))
                if errors[rank] in (0, errno.EINPROGRESS):
                    errors[rank] = errno.ETIMEDOUT
                    connecting.register(link, selectors.EVENT_WRITE, (rank, link))
            while connecting.get_map() and time.monotonic() < deadline:
                for key, _ in connecting.select(deadline - time.monotonic()):
                    rank, link = connecting.unregister(key.fileobj).data
                    errors[rank] = link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                    if first and not errors[rank]:
                        self._watch(rank, link)
        harmless = (0,) if first else (0, *_PEER_ANSWERED)
        return {"unreached": [[rank, os.strerror(error)] for rank, error in errors.items() if error not in harmless]}

    def _watch(self, rank: int, link: socket.socket) -> None:
        def on_end() -> None:
            self._selector.unregister(link)
            error = link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if error and error not in _PEER_ANSWERED:
                self._send({"op": "link_lost", "rank": rank, "why": os.strerror(error)})

        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE.items():
            link.setsockopt(socket.IPPROTO_TCP, option, value)
        self._selector.register(link, selectors.EVENT_READ, on_end)
