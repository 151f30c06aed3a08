"""Parts of a chip, by HAMi's rules. A `config` of None stands for the built-in one."""

import math
from functools import cache
from pathlib import Path

from accelci.config.document import read_document
from accelci.config.hami import ChipSpec, HamiConfig, hami_config_from
from accelci.config.settings import Runner, Suite
from accelci.vendors.requirements import model_matches

_MLU_MEMORY_UNIT_MB = 256


@cache
def _built_in() -> HamiConfig:
    return hami_config_from(read_document(Path(__file__).with_name("templates.yaml")))


def spec_for(model: str, config: HamiConfig | None) -> ChipSpec | None:
    """None where the config does not know the model, which is then leased whole."""
    chips = (config or _built_in()).chips
    bare = model.removeprefix("Ascend").strip()
    named = (chip for chip in chips if chip.chip_name in (model, bare))
    return next(named, None) or next((chip for chip in chips if chip.common_word == f"Ascend{bare}"), None)


def hami_requests(
    resource: str, count: int, memory_mb: int | None, config: HamiConfig | None, card_mb: int | None = None
) -> dict[str, str]:
    """A pod's resource limits. Several devices, or a resource that HAMi does not slice, are asked for whole.

    An MLU slice takes all of the card's cores, unless `card_mb` tells what share of the card it is.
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
    elif resource == config.mlu.count and memory_mb and count == 1:
        requests[config.mlu.memory] = math.ceil(memory_mb / _MLU_MEMORY_UNIT_MB)
        if card_mb:
            requests[config.mlu.cores] = min(100, math.ceil(100 * memory_mb / card_mb))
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
            models.setdefault(_share(chip, suite.memory), []).append(chip.chip_name)
    shares = [f"{share} on {'/'.join(names)}" for share, names in models.items()]
    return ", ".join(shares) or "whole chips: no template is known for that model"


def _share(chip: ChipSpec, memory_mb: int) -> str:
    if memory_mb > chip.memory_capacity_mb:
        return "too little memory"
    template = chip.template_for(memory_mb)
    return template.name if template else "a whole chip"
