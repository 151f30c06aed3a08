"""A runner, from what was written for it."""

import re
from collections.abc import Callable, Collection

from accelci.config.document import Node, Place, absolute, read_document
from accelci.config.hami import hami_config_from
from accelci.config.settings import TOOLKIT_VENDORS, Requires, Runner
from accelci.config.workflow import Section

_FOR_ANY_BACKEND = ("backend", "vendor", "devices", "python", "env", "secrets", "when", "labels", "shards")
_FOR_CARDS = ("requires", "topology", "probe", "busy_timeout", "lift_quarantine_after")
_ONLY_FOR_PODS = (
    *("namespace", "resource", "width", "max_pods", "scheduler", "node_selector", "tolerations", "pull_secrets"),
    *("cache_volume", "pod"),
)
_ALSO_FOR_PODS = ("requires", "busy_timeout", "hami_config", "image", "pull", "mounts", "shm_size", "user", "runtime")
_ULIMITS = (
    *("as", "core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue"),
    *("nice", "nofile", "nproc", "rss", "rtprio", "rttime", "sigpending", "stack"),
)


Reader = Callable[[str, Place], Node]  # of a file, by its path as written and the place that names it


def _from_disk(written: str, place: Place) -> Node:
    return read_document(absolute(written, place.file.parent), named_at=place)


def runner_section(name: str, node: Node) -> Section:
    return Section(f"runner '{name}'", node, Runner.model_fields)


def read_runner(section: Section, vendors: Collection[str], read: Reader = _from_disk) -> Runner:
    """Checks each key by itself."""
    section.choice("vendor", vendors)
    section.check_keys_of("ulimits", _ULIMITS)
    section.check_keys_of("requires", Requires.model_fields)
    loaded = {}
    if path := section.keys.get("hami_config"):
        loaded["hami_config"] = hami_config_from(read(path.text(f"{section.title}: hami_config"), path.place))
    return section.validate(Runner, {}, loaded)


def load_runner(name: str, node: Node, vendors: Collection[str], read: Reader = _from_disk) -> Runner:
    section = runner_section(name, node)
    runner = read_runner(section, vendors, read)
    _check_backend(section, runner)
    _check_for_vendor(section, runner)
    mounts = [m.model_copy(update={"source": _host_path(m.source, section)}) for m in runner.mounts]
    return runner.model_copy(
        update={
            "labels": runner.labels or ("self-hosted", name),
            "mounts": tuple(mounts),
            "python": _interpreter(runner, section),
        }
    )


def _host_path(written: str, section: Section) -> str:
    return written if written.startswith("/") else str(absolute(written, section.folder))


def _interpreter(runner: Runner, section: Section) -> str:
    if "/" not in runner.python or runner.python.startswith("/"):
        return runner.python
    # A virtual environment's python is a link, and is that environment only under its own name.
    folder, _, program = runner.python.rpartition("/")
    return str(absolute(folder, section.folder) / program)


def _check_backend(section: Section, runner: Runner) -> None:
    if runner.backend != "local" and not runner.image:
        raise section.error(f"'backend: {runner.backend}' needs an 'image'.", "backend")
    if runner.backend == "kubernetes":
        _check_pods(section, runner)
    for key in section.keys:
        if runner.backend != "kubernetes" and key in _ONLY_FOR_PODS:
            raise section.error(f"'{key}' is for pods. Set 'backend: kubernetes', or remove it.", key)
        if runner.backend == "local" and key not in (*_FOR_ANY_BACKEND, *_FOR_CARDS):
            raise section.error(f"'{key}' is for containers. Add 'backend: docker', or remove it.", key)
    targets = [mount.target.rstrip("/") for mount in runner.mounts]
    for index, target in enumerate(targets):
        if target in targets[:index]:
            raise section.error(f"two mounts have the target {target!r}.", "mounts", index)


def _check_pods(section: Section, runner: Runner) -> None:
    for key in section.keys:
        if key not in (*_FOR_ANY_BACKEND, *_ONLY_FOR_PODS, *_ALSO_FOR_PODS):
            hint = "the cluster looks after the cards" if key in _FOR_CARDS else "write what a pod needs under 'pod'"
            raise section.error(f"'{key}' is not for 'backend: kubernetes': {hint}.", key)
        if runner.vendor == "cpu" and key in ("resource", "width"):
            raise section.error(f"'{key}' is for cards. Set the 'vendor', or remove it.", key)
    if runner.vendor != "cpu" and not runner.resource:
        raise section.error("pods need the cards' 'resource', such as huawei.com/Ascend910B2.", "backend")
    if runner.vendor != "cpu" and runner.devices is not None:
        raise section.error("the cluster chooses the 'devices'. To limit their number, set 'width'.", "devices")
    if runner.user and not re.fullmatch(r"[0-9]+(:[0-9]+)?", runner.user):
        raise section.error("a pod's 'user' is given by number: UID or UID:GID.", "user")


def _check_for_vendor(section: Section, runner: Runner) -> None:
    if runner.vendor == "cpu" and (runner.devices == 0 or isinstance(runner.devices, tuple)):
        raise section.error("for the vendor 'cpu', 'devices' is the number of slots: 1 or more.", "devices")
    if runner.vendor != "cpu" and isinstance(runner.devices, int):
        message = f"for the vendor '{runner.vendor}', 'devices' is a list of physical ids, such as [0, 1], not a count."
        raise section.error(message, "devices")
    for key, vendor in TOOLKIT_VENDORS.items():
        if getattr(runner.requires, key) and runner.vendor != vendor:
            raise section.error(f"'{key}' is for the vendor '{vendor}', not '{runner.vendor}'.", "requires", key)
