"""What a runner or a suite asks of a card: a model, versions, and memory, which may be a slice by HAMi's rules.

Each `unmet_` answer is the reason why not, or None. A `config` of None stands for the built-in one.
"""

import math
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from accelci.config.document import read_document
from accelci.config.hami import ChipSpec, HamiConfig, hami_config_from
from accelci.config.notations import in_range
from accelci.config.settings import TOOLKIT_VENDORS, Requires, Runner, Suite
from accelci.errors import Unplaceable
from accelci.model import Device

_MLU_MEMORY_UNIT_MB = 256  # what HAMi takes the plugin's --min-dsmlu-unit to be
_MLU_CORES = 100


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


@cache
def _built_in() -> HamiConfig:
    return hami_config_from(read_document(Path(__file__).with_name("templates.yaml")))


def spec_for(model: str, config: HamiConfig | None) -> ChipSpec | None:
    """None where the config does not know the model, which is then leased whole."""
    chips = (config or _built_in()).chips
    bare = model.removeprefix("Ascend").strip()
    named = (chip for chip in chips if chip.chip_name in (model, bare))
    return next(named, None) or next((chip for chip in chips if chip.common_word == f"Ascend{bare}"), None)


def most_per_pod(resource: str | None, config: HamiConfig | None) -> int | None:
    """HAMi tells Cambricon's plugin of a pod's first MLU only, so a pod that asks for more gets one."""
    return 1 if resource == (config or _built_in()).mlu.count else None


def mlus_in(capacity: Mapping[str, str], resource: str | None, config: HamiConfig | None) -> tuple[int, int] | None:
    """From a node's capacity: its MLUs under HAMi, and the units of memory of one. The count is no node's resource."""
    names = (config or _built_in()).mlu
    cores, memory = (_count(str(capacity.get(name, ""))) for name in (names.cores, names.memory))
    cards = cores // _MLU_CORES
    return (cards, memory // cards) if resource == names.count and 0 < cards <= memory else None


def _count(quantity: str) -> int:
    """Kubernetes writes 2000 as 2k."""
    match = re.fullmatch(r"([0-9]{1,9})(k?)", quantity)
    return int(match[1]) * (1000 if match[2] else 1) if match else 0


def hami_requests(
    resource: str, count: int, memory_mb: int | None, config: HamiConfig | None, mlu_units: int | None = None
) -> dict[str, str]:
    """A pod's resource limits. Several devices, or a resource that HAMi does not slice, are asked for whole.

    `mlu_units` is the memory of a whole MLU, where the nodes show it. Raises Unplaceable.
    """
    if count == 0:
        return {}
    config = config or _built_in()
    requests = {resource: count}
    if chip := next((chip for chip in config.chips if chip.resource_name == resource), None):
        template = chip.template_for(memory_mb) if memory_mb else None
        if chip.super_pod:
            requests[resource] += count % 2
        if template and requests[resource] == 1:
            requests[chip.resource_memory_name] = template.memory_mb
    elif resource == config.mlu.count:
        if count > 1:
            raise Unplaceable(f"HAMi gives a pod one MLU, not {count}. Use Cambricon's own `cambricon.com/mlu`")
        # With all its cores, nothing shares the card. So all its memory costs nothing, whatever the plugin's unit is.
        if not (units := mlu_units or math.ceil((memory_mb or 0) / _MLU_MEMORY_UNIT_MB)):
            raise Unplaceable(f"no node shows how much {config.mlu.memory} an MLU has. Set the suite's `memory`")
        # The plugin is called once for each of the two, and unlocks the node only on the second call.
        requests |= {config.mlu.memory: units, config.mlu.cores: _MLU_CORES}
    return {name: str(amount) for name, amount in requests.items()}


def describe_slice(runner: Runner, suite: Suite) -> str | None:
    """What the suite's `memory` comes to on each model that the cell may meet. It asks no hardware."""
    if suite.memory is None or suite.devices == 0 or runner.vendor != "ascend":
        return None
    if runner.backend == "local":
        return "whole chips: slices need containers"
    if runner.privileged:
        return "whole chips: a privileged container cannot be kept to a slice"
    if suite.devices != 1:
        return "whole chips: slices cannot communicate"
    globs = [requires.model for requires in (runner.requires, suite.requires) if requires.model]
    models: dict[str, list[str]] = {}
    for chip in (runner.hami_config or _built_in()).chips:
        if all(model_matches(glob, chip.chip_name) for glob in globs):
            models.setdefault(_share(chip, suite.memory, runner), []).append(chip.chip_name)
    shares = [f"{share} on {'/'.join(names)}" for share, names in models.items()]
    return ", ".join(shares) or "whole chips: no template is known for that model"


def _share(chip: ChipSpec, memory_mb: int, runner: Runner) -> str:
    if memory_mb > chip.memory_capacity_mb:
        return "too little memory"
    if chip.super_pod and runner.backend == "kubernetes":
        return "a whole pair of dies"
    template = chip.template_for(memory_mb)
    return template.name if template else "a whole chip"
