"""A bug in a vendor from outside is an error of the machine, like a fault of its tool."""

import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors.base import ContainerAccess, Vendor
from accelci.vendors.faults import Fault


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


def guard(vendor: Vendor, package: str) -> Vendor:
    """From now on its methods raise only MachineError."""
    for name, member in vars(Vendor).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(vendor, name, _guarded(vendor, name, package))
    return vendor


def _guarded(vendor: Vendor, name: str, package: str) -> Callable[..., Any]:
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
