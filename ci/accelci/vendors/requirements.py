"""Whether a host has what a runner or a suite requires. Each answer is the reason why not, or None."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from accelci.config.notations import in_range
from accelci.config.settings import TOOLKIT_VENDORS, Requires, Runner, Suite
from accelci.model import Device


def requirements_of(runner: Runner, suite: Suite) -> tuple[Requires, Requires]:
    """Both must be met. What the suite says of another vendor's toolkit is left out."""
    foreign = {key: None for key, vendor in TOOLKIT_VENDORS.items() if vendor != runner.vendor}
    return runner.requires, suite.requires.model_copy(update=foreign)


def model_matches(glob: str, model: str) -> bool:
    """Case is ignored, and so is the word Ascend, which npu-smi puts before some models only."""
    bare = model.lower().removeprefix("ascend").strip()
    return any(fnmatchcase(name, glob.lower()) for name in (model.lower(), bare, f"ascend{bare}"))


def unmet_by_device(requires: Requires, device: Device) -> str | None:
    if requires.model and not model_matches(requires.model, device.model):
        return (
            f"the model {requires.model} is required, but device {device.id} is {device.model or 'of no known model'}"
        )
    if requires.memory and (device.memory_total_mb or 0) < requires.memory:
        has = "does not show its own" if device.memory_total_mb is None else f"has {device.memory_total_mb} MB"
        return f"{requires.memory} MB of memory is required, but device {device.id} {has}"
    return None


def unmet_by_versions(requires: Requires, versions: Mapping[str, str]) -> str | None:
    """`versions` holds `driver` and `toolkit`, as far as they are known."""
    for title, wanted, found in (
        ("driver", requires.driver, versions.get("driver")),
        ("toolkit", requires.toolkit, versions.get("toolkit")),
        ("CANN", requires.cann, versions.get("toolkit")),
        ("Neuware", requires.neuware, versions.get("toolkit")),
    ):
        if wanted and (shortfall := _shortfall(found, wanted)):
            return f"{title} {wanted} is required, but {shortfall}"
    return None


def _shortfall(version: str | None, wanted: str) -> str | None:
    if not version:
        return "its version is unknown"
    try:
        return None if in_range(version, wanted) else f"it is {version}"
    except ValueError:
        return f"its version {version!r} cannot be read"
