"""Whether some shards of a cell add up to exactly the cell."""

from collections.abc import Collection

from accelci.model import Share

OTHER_SHARDS = "other shards"  # stands for the tests that the shards at hand do not prove to have run
_NAMED = 10


def gap_in(shares: Collection[Share]) -> str | None:
    """Why they do not, if they do not."""
    if not shares:
        return "no shard has listed its tests"
    if len(counts := sorted({share.count for share in shares})) > 1:
        return f"the shards are of different splits: into {' and into '.join(map(str, counts))}"
    if len({share.listing for share in shares}) > 1:
        return "the shards are of different plans: their listings differ. Give every job the same source and devices"
    if len({share.split for share in shares}) > 1:
        return "the shards are of different splits. Give every job the same --durations and the same selection"
    [count], held = counts, {share.index for share in shares}
    missing = [f"{index}/{count}" for index in range(1, min(count, len(held) + _NAMED) + 1) if index not in held]
    more = count - len(held) - len(missing)
    return (
        f"no input lists the tests of shard {', '.join(missing)}{f' and {more} more' if more else ''}"
        if missing
        else None
    )
