"""The makes of card by name: the built-in ones, and those that installed packages add."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from accelci.errors import MachineError, UsageError
from accelci.model import Device
from accelci.vendors.ascend import Ascend
from accelci.vendors.base import ContainerAccess, Cpu, Fault, Vendor
from accelci.vendors.mlu import Mlu
from accelci.vendors.nvidia import Nvidia

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "accelci.vendors"


class Registry(Mapping[str, Vendor]):
    """Installed packages are searched only for a name that is not built in, or for a list of all."""

    def __init__(self, built_in: Iterable[Vendor]) -> None:
        self._loaded = {vendor.name: vendor for vendor in built_in}

    def __getitem__(self, name: str) -> Vendor:
        if name not in self._loaded:
            self._loaded[name] = _load(self._offered[name])
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._loaded, *self._offered]))

    def __len__(self) -> int:
        return len(self._loaded.keys() | self._offered.keys())

    @cached_property
    def _offered(self) -> "dict[str, EntryPoint]":
        from importlib.metadata import entry_points  # slow to import

        return {entry.name: entry for entry in entry_points(group=GROUP)}


def _load(entry: "EntryPoint") -> Vendor:
    package = f"the package {entry.dist.name}" if entry.dist else "its package"
    try:
        vendor = _instance(entry)
        for name, member in vars(Vendor).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(vendor, name, _guarded(vendor, name, package))
        return vendor
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"the vendor '{entry.name}' cannot be loaded from {entry.value}: {type(error).__name__}: {error}. "
            f"Repair or uninstall {package}."
        ) from None


def _instance(entry: "EntryPoint") -> Vendor:
    made = entry.load()
    if not (isinstance(made, type) and issubclass(made, Vendor)):
        raise TypeError("it is not a subclass of accelci.vendors.api.Vendor")
    vendor = made()
    if vendor.name != entry.name:
        raise ValueError(f"its `name` is {vendor.name!r}")
    try:
        inspect.signature(vendor.container_access).bind((), runtime=None, template=None, static=None)
    except TypeError:
        raise TypeError("its `container_access` must take (self, devices, **options)") from None
    return vendor


def _are_variables(answer: object) -> bool:
    return isinstance(answer, dict) and all(isinstance(part, str) for pair in answer.items() for part in pair)


def _are_devices(answer: object) -> bool:
    return isinstance(answer, tuple | list) and all(isinstance(d, Device) and isinstance(d.id, int) for d in answer)


_ANSWERS: dict[str, tuple[str, Callable[[object], bool]]] = {
    "discover": ("a tuple of Device, each with an int as its id", _are_devices),
    "container_access": ("a ContainerAccess", lambda answer: isinstance(answer, ContainerAccess)),
    **dict.fromkeys(("environment", "port_variables", "log_variables"), ("a dict of strings", _are_variables)),
    **dict.fromkeys(("driver_version", "reset_command"), ("a string or None", lambda a: isinstance(a, str | None))),
}
# These only advise. Raising would cost a test its result, or a sick card its quarantine.
_IN_PLACE_OF_ADVICE: dict[str, Callable[[str], object]] = {
    "classify": lambda why: Fault(kind="setup", code="no code", meaning=why),
    "mismatch": lambda why: why,
    "reset_command": lambda why: f"# {why}",
}


def _guarded(vendor: Vendor, name: str, package: str) -> Callable[..., Any]:
    """Makes a method raise only MachineError: a bug in a vendor from outside is a fault of the machine."""
    method = getattr(vendor, name)

    def failed(what: str) -> object:
        why = f"the vendor '{vendor.name}' failed in `{name}`: {what}. Repair {package}."
        if name in _IN_PLACE_OF_ADVICE:
            return _IN_PLACE_OF_ADVICE[name](why)
        raise MachineError(why) from None

    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        try:
            answer = method(*args, **options)
            answer = tuple(answer) if inspect.isgenerator(answer) else answer
        except MachineError:
            raise
        except (Exception, SystemExit) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return failed(f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})")
        if name in _ANSWERS and not _ANSWERS[name][1](answer):
            return failed(f"it must return {_ANSWERS[name][0]}")
        return answer

    return call


VENDORS: Mapping[str, Vendor] = Registry([Cpu(), Ascend(), Mlu(), Nvidia()])


@functools.cache
def hiding_variables() -> Mapping[str, str]:
    """Those with which a process sees no card of any vendor."""
    variables: dict[str, str] = {}
    for name in VENDORS:
        with contextlib.suppress(UsageError, MachineError):  # a broken one is reported where a runner uses it
            variables |= VENDORS[name].environment([], sees_host=True)
    return variables
