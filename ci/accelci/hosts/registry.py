"""From a runner to its hosts. Nothing is connected to until it is asked something."""

from collections.abc import Iterable
from functools import cache

from accelci.config.notations import is_local, ssh_address
from accelci.config.settings import Runner
from accelci.errors import UsageError
from accelci.hosts.base import Host, LocalHost
from accelci.hosts.docker_context import current_engine
from accelci.hosts.ssh import SshHost


@cache
def host_at(address: str) -> Host:
    """The host of the engine at a Docker address."""
    try:
        return LocalHost(address) if is_local(address) else SshHost(address)
    except ValueError as error:
        raise UsageError(f"the Docker address {address!r} cannot be used: {error}.") from None


def default_host() -> Host:
    """That of the engine which `docker` would use."""
    return host_at(current_engine())


def hosts_of(runner: Runner) -> list[Host]:
    """Hosts with equal names are one machine. `backends.docker.engine.Engine(host)` is a host's engine."""
    if runner.backend == "local":
        return [LocalHost()]
    return [*map(host_at, runner.hosts)] or [default_host()] if runner.backend == "docker" else []


def hosts_serving(runners: Iterable[Runner]) -> dict[str, tuple[Host, list[Runner]]]:
    """By name, each machine with the runners that use it. The first to name its engine says how it is reached."""
    serving: dict[str, tuple[Host, list[Runner]]] = {}
    for runner in sorted(runners, key=lambda runner: runner.backend != "docker"):
        for host in hosts_of(runner):
            first, served = serving.setdefault(host.name, (host, []))
            if runner.backend == "docker" and _socket_of(host) != _socket_of(first):
                raise UsageError(f"{first.address} and {host.address} are two engines on one host. Use one in a run.")
            served += [] if runner in served else [runner]
    return serving


def _socket_of(host: Host) -> str | None:
    return ssh_address(host.address).socket if host.remote else host.address
