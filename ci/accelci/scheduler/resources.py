"""The names under which things are leased. `hosts/locks.sh` reads them too.

ascend:4                         a whole device
ascend:4/8192.3.1/65536.24.6/0   a slice: its memory, AI cores and AI CPUs, those of its chip, and a number
lock:port-25400                  a named lock
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache


def device_name(vendor: str, device: int) -> str:
    return f"{vendor}:{device}"


def slice_name(chip: str, need: Sequence[int], capacity: Sequence[int], number: int) -> str:
    return f"{chip}/{'.'.join(map(str, need))}/{'.'.join(map(str, capacity))}/{number}"


def static_slice_name(chip: str, number: int) -> str:
    """It exists already, so it needs no room."""
    return slice_name(chip, (0, 0, 0), (0, 0, 0), number)


def is_dynamic_slice(name: str) -> bool:
    return "/" in name and any(_amounts(name, 1))


def vendor_of(resource: str) -> str:
    return resource.partition(":")[0]


def chip_of(name: str) -> str:
    return name.partition("/")[0]


def id_of(name: str) -> int:
    return int(chip_of(name).partition(":")[2])


@lru_cache(maxsize=4096)
def _amounts(name: str, part: int) -> tuple[int, ...]:
    try:
        memory, cores, cpus = map(int, name.split("/")[part].split("."))
    except (ValueError, IndexError):
        return (1 << 40,) * 3  # another release's, or nonsense: it leaves no room
    return memory, cores, cpus


def fits_beside(name: str, others: Iterable[str]) -> bool:
    """Whether a slice has room on a chip that holds these others."""
    needs = zip(*(_amounts(each, 1) for each in (name, *others)), strict=True)
    return all(sum(need) <= capacity for need, capacity in zip(needs, _amounts(name, 2), strict=True))


def share_of_chip(name: str) -> float:
    """By memory, for a slice."""
    if "/" not in name:
        return 1.0
    need, capacity = _amounts(name, 1)[0], _amounts(name, 2)[0]
    return need / max(capacity, need, 1)
