"""How chips can be sliced, as a HAMi device config states it. Unknown keys are ignored: each release adds some."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from accelci.config.document import Node, parse_document
from accelci.errors import UsageError

_SECTIONS = ("vnpus", "cambricon")
_MLU_KEYS = {"count": "resourceCountName", "memory": "resourceMemoryName", "cores": "resourceCoreName"}


@dataclass(frozen=True)
class Template:
    """One size of vNPU."""

    name: str
    memory_mb: int
    ai_cores: int = 0
    ai_cpus: int = 0


@dataclass(frozen=True, kw_only=True)
class ChipSpec:
    """One model of chip: its size, its resource names and its templates."""

    chip_name: str  # as npu-smi shows it
    common_word: str
    resource_name: str
    resource_memory_name: str
    memory_allocatable_mb: int  # what its slices may add up to
    memory_capacity_mb: int  # what may be asked of the whole chip
    ai_cores: int | None = None  # None where the config sets no limit
    ai_cpus: int | None = None
    super_pod: bool = False  # HAMi hands out its dies only in pairs
    templates: tuple[Template, ...] = ()

    def template_for(self, memory_mb: int) -> Template | None:
        """The smallest that holds this much, or None for the whole chip. Raises UsageError where not even that does."""
        if memory_mb > self.memory_capacity_mb:
            raise UsageError(f"'memory' is {memory_mb} MB, but a {self.chip_name} has {self.memory_capacity_mb} MB.")
        enough = (template for template in self.templates if template.memory_mb >= memory_mb)
        return min(enough, key=lambda template: template.memory_mb, default=None)

    def fits(self, templates: Iterable[Template]) -> bool:
        """Whether one chip holds all of these at once."""
        slices = list(templates)
        return (
            sum(template.memory_mb for template in slices) <= self.memory_allocatable_mb
            and (self.ai_cores is None or sum(template.ai_cores for template in slices) <= self.ai_cores)
            and (self.ai_cpus is None or sum(template.ai_cpus for template in slices) <= self.ai_cpus)
        )


@dataclass(frozen=True, kw_only=True)
class MluResources:
    """The names under which HAMi offers Cambricon cards. The defaults are those of its chart."""

    count: str = "cambricon.com/vmlu"
    memory: str = "cambricon.com/mlu.smlu.vmemory"
    cores: str = "cambricon.com/mlu.smlu.vcore"


@dataclass(frozen=True, kw_only=True)
class HamiConfig:
    """The parts of a HAMi device config that accelci uses."""

    chips: tuple[ChipSpec, ...] = ()
    mlu: MluResources = MluResources()


def hami_config_from(written: Node) -> HamiConfig:
    document = _unwrapped(written)
    sections = _Entry(document, "a HAMi device config").keys
    if sections.keys().isdisjoint(_SECTIONS):
        raise document.place.error("this is not a HAMi device config: it has neither 'vnpus' nor 'cambricon'.")
    chips = _chips(sections["vnpus"]) if "vnpus" in sections else ()
    mlu = _Entry(sections.get("cambricon", Node({}, document.place)), "'cambricon'")
    names = {field: mlu.name(key) for field, key in _MLU_KEYS.items() if key in mlu.keys}
    return HamiConfig(chips=chips, mlu=MluResources(**names))


def _unwrapped(document: Node) -> Node:
    if document.at("kind").value != "ConfigMap":
        return document
    for held in _Entry(document, "the ConfigMap").need("data").mapping("'data'").values():
        if isinstance(held.value, str) and any(f"{section}:" in held.value for section in _SECTIONS):
            # The text starts below its key, so that errors name the line of the outer file.
            return parse_document("\n" * held.place.line + held.value, held.place.file)
    raise document.at("data").place.error("no entry of this ConfigMap has 'vnpus' or 'cambricon'.")


@dataclass(frozen=True)
class _Entry:
    """Reads the keys of one mapping, with errors that name their line."""

    node: Node
    title: str

    @property
    def keys(self) -> dict[str, Node]:
        return {key: child for key, child in self.node.mapping(self.title).items() if not child.null}

    def need(self, key: str) -> Node:
        if key not in self.keys:
            raise self.node.place.error(f"{self.title} needs '{key}'.")
        return self.keys[key]

    def name(self, key: str, default: str | None = None) -> str:
        if default and key not in self.keys:
            return default
        text = self.need(key).text(f"'{key}'")
        if not re.fullmatch(r"[\w./-]+", text, re.ASCII):
            raise self.keys[key].place.error(f"'{key}' must be a name of letters, digits and _./-, not {text!r}.")
        return text

    def number(self, key: str, least: int = 1) -> int:
        text = self.need(key).text(f"'{key}'")
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise self.keys[key].place.error(f"'{key}' must be a whole number of {least} or more, not {text!r}.")
        return int(text)

    def optional_number(self, key: str) -> int | None:
        """To HAMi, 0 is the same as leaving the key out."""
        return self.number(key, least=0) or None if key in self.keys else None


def _chips(vnpus: Node) -> tuple[ChipSpec, ...]:
    """A list up to HAMi 2.8; since then a mapping that holds the list under `configs`."""
    listed = _Entry(vnpus, "'vnpus'").need("configs") if isinstance(vnpus.value, dict) else vnpus
    chips: dict[str, ChipSpec] = {}
    for node in listed.sequence("the chips"):
        chip = _chip(_Entry(node, "a chip"))
        if chips.setdefault(chip.chip_name, chip) is not chip:
            raise node.place.error(f"the chip {chip.chip_name!r} is listed twice.")
    return tuple(chips.values())


def _chip(entry: _Entry) -> ChipSpec:
    name, allocatable = entry.name("chipName"), entry.number("memoryAllocatable")
    word = entry.name("commonWord", f"Ascend{name.removeprefix('Ascend')}")
    resource = entry.name("resourceName", f"huawei.com/{word}")
    nodes = entry.keys["templates"].sequence("'templates'") if "templates" in entry.keys else []
    chip = ChipSpec(
        chip_name=name,
        common_word=word,
        resource_name=resource,
        resource_memory_name=entry.name("resourceMemoryName", f"{resource}-memory"),
        memory_allocatable_mb=allocatable,
        memory_capacity_mb=entry.optional_number("memoryCapacity") or allocatable,
        ai_cores=entry.optional_number("aiCore"),
        ai_cpus=entry.optional_number("aiCPU"),
        super_pod=entry.node.at("superPod").value in ("true", "True", "TRUE"),
        templates=tuple(_template(_Entry(node, "a template")) for node in nodes),
    )
    for index, (node, template) in enumerate(zip(nodes, chip.templates, strict=True)):
        if not chip.fits([template]):
            raise node.place.error(f"the template {template.name!r} is larger than a whole {name}.")
        if any(earlier.name == template.name for earlier in chip.templates[:index]):
            raise node.place.error(f"the template {template.name!r} is listed twice.")
    return chip


def _template(entry: _Entry) -> Template:
    cores, cpus = entry.optional_number("aiCore"), entry.optional_number("aiCPU")
    return Template(entry.name("name"), entry.number("memory"), cores or 0, cpus or 0)
