"""How chips can be sliced, as a HAMi device config states it."""

from collections.abc import Iterable
from dataclasses import dataclass

from accelci.errors import UsageError


@dataclass(frozen=True)
class Template:
    """One size of vNPU."""

    name: str
    memory_mb: int
    ai_cores: int = 0
    ai_cpus: int = 0


@dataclass(frozen=True, kw_only=True)
class ChipSpec:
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
    chips: tuple[ChipSpec, ...] = ()
    mlu: MluResources = MluResources()
