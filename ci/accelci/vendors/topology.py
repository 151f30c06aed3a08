"""Which devices may be leased together. Pure, and quick enough to be asked at every step of the scheduler."""

from collections.abc import Iterable, Sequence

from accelci.config.forms import TopologySetting

REFUSED = 1 << 20  # a count that no host has


class Topology:
    """No rules: any devices, in any number."""

    rule = ""

    def granted(self, width: int) -> int:
        """The count that is leased for this width: rounded up where the hardware forbids it, or REFUSED."""
        return width

    def choose(self, free: Sequence[int], count: int) -> tuple[int, ...] | None:
        """Ascending ids for a granted count, or None. It spares whole groups, and then prefers earlier entries."""
        if count > len(free) or self.granted(count) != count:
            return None
        chosen = self._pick(free, count) if count else []
        return tuple(sorted(chosen)) if len(chosen) == count else None

    def why(self, width: int) -> str:
        """Why this width is rounded up, is refused, or may find no place among free devices."""
        granted = self.granted(width)
        if granted == width:
            return self.rule
        fate = "cannot be leased" if granted == REFUSED else f"are rounded up to {granted}"
        return f"{width} devices {fate}: {self.rule}"

    def widest(self, ids: Sequence[int]) -> int:
        """The largest lease that these devices allow."""
        return next(count for count in range(len(ids), -1, -1) if self.choose(ids, count) is not None)

    def _pick(self, free: Sequence[int], count: int) -> Sequence[int]:
        """Fewer than `count` where there is no place."""
        return free[:count]


class Groups(Topology):
    """Groups of one size. A lease stays inside one of them, or takes whole ones."""

    def __init__(self, groups: Iterable[Sequence[int]], size: int, rule: str) -> None:
        self.rule, self._size = rule, size
        self._group_of = {device: number for number, group in enumerate(groups) for device in group}

    def granted(self, width: int) -> int:
        return width if width <= self._size else width + -width % self._size

    def _pick(self, free: Sequence[int], count: int) -> Sequence[int]:
        groups = self._grouped(free)
        if count <= self._size:
            return min((group for group in groups if len(group) >= count), key=self._is_whole, default=[])[:count]
        return [device for group in groups if self._is_whole(group) for device in group][:count]

    def _grouped(self, free: Sequence[int]) -> list[list[int]]:
        groups: dict[int, list[int]] = {}
        for device in free:
            groups.setdefault(self._group_of.get(device, ~device), []).append(device)  # one in no group stands alone
        return list(groups.values())

    def _is_whole(self, group: Sequence[int]) -> bool:
        return len(group) == self._size


class GroupsOfFour(Groups):
    """The first 910: two groups of four."""

    def __init__(self) -> None:
        super().__init__((range(4), range(4, 8)), 4, "a 910A lease has 1, 2 or 4 chips within 0-3 or 4-7, or all 8")

    def granted(self, width: int) -> int:
        return next((count for count in (0, 1, 2, 4, 8) if count >= width), REFUSED)


class Box16(Groups):
    """Two rings of eight, where chip N is wired to chip N + 8."""

    def __init__(self) -> None:
        rule = "a Box16 lease has up to 8 chips within 0-7 or 8-15, or the same 5 to 8 places in both rings"
        super().__init__((range(8), range(8, 16)), 8, rule)

    def granted(self, width: int) -> int:
        return width if width <= 8 else width + width % 2 if width <= 16 else REFUSED

    def _pick(self, free: Sequence[int], count: int) -> Sequence[int]:
        if count <= 8:
            return super()._pick(free, count)
        present = set(free)
        places = dict.fromkeys(device % 8 for device in free if device < 16 and device ^ 8 in present)
        return [device for place in places for device in (place, place + 8)][:count]


class Boards(Groups):
    """Boards of two chips. No count is forbidden, but a lease takes as many whole boards as the runner has."""

    def __init__(self, ids: Sequence[int], rule: str) -> None:
        super().__init__(pairs(ids), 2, rule)
        self._whole = sum(map(self._is_whole, self._grouped(ids)))

    def granted(self, width: int) -> int:
        return width

    def _pick(self, free: Sequence[int], count: int) -> Sequence[int]:
        needed = 2 * min(count // 2, self._whole)
        boards = self._grouped(free)
        whole = [device for board in boards if self._is_whole(board) for device in board]
        halves = [board[0] for board in boards if not self._is_whole(board)]
        return [*whole[:needed], *halves, *whole[needed:]][:count] if len(whole) >= needed else []


def pairs(ids: Iterable[int]) -> list[tuple[int, int]]:
    """The pairs (0, 1), (2, 3) and so on that these belong to."""
    return [(first, first + 1) for first in sorted({device & ~1 for device in ids})]


def from_setting(setting: TopologySetting) -> Topology:
    """What a runner's `topology` stands for."""
    if isinstance(setting, str):
        return Box16() if setting == "box16" else Topology()
    rule = f"a lease stays within one of the runner's groups {[list(group) for group in setting]}, or takes whole ones"
    return Groups(setting, len(setting[0]), rule)
