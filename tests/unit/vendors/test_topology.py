from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.model import Device
from accelci.vendors import VENDORS
from accelci.vendors.topology import REFUSED


def topology(model, ids, setting=None, memory=32768):
    devices = [Device(id=n, logical_id=n, model=model, memory_total_mb=memory) for n in ids]
    return VENDORS["mlu" if "MLU" in model else "ascend"].topology(devices, setting)


# The rules, stated as tests of a finished lease. They share nothing with the code that makes one.


def fours(lease):
    return len(lease) == 8 or (len(lease) in (1, 2, 4) and (max(lease) < 4 or min(lease) >= 4))


def box16(lease):
    low, high = {n for n in lease if n < 8}, {n - 8 for n in lease if n >= 8}
    return not (low and high) if len(lease) <= 8 else low == high


def die_pairs(lease):
    return len(lease) == 1 or all((n + 1 if n % 2 == 0 else n - 1) in lease for n in lease)


def boards(lease):
    return len({n // 2 for n in lease}) == (len(lease) + 1) // 2


THREES = ((0, 2, 4), (1, 3, 5))


def threes(lease):
    return len(lease) == 1 or any(set(lease) <= set(group) for group in THREES) or set(lease) == set(range(6))


HOSTS = {
    "910A": (topology("910A", range(8)), 8, fours),
    "box16": (topology("910B2C", range(16), "box16"), 16, box16),
    "A3": (topology("Ascend910", range(16)), 16, die_pairs),
    "X8": (topology("MLU370-X8", range(8)), 8, boards),
    "groups": (topology("910B2", range(7), THREES), 7, threes),
    "none": (topology("910A", range(8), "none"), 8, bool),
}


@pytest.mark.parametrize("host", HOSTS)
@settings(derandomize=True, deadline=None, max_examples=50)
@given(data=st.data())
def test_a_lease_keeps_the_rules_and_is_found_wherever_one_exists(host, data):
    rules, size, allowed = HOSTS[host]
    free = data.draw(st.permutations(range(size)))[data.draw(st.integers(0, size)) :]
    for count in range(1, size + 1):
        lease = rules.choose(free, count)
        if lease is None:
            assert not any(map(allowed, combinations(free, count)))
        else:
            assert len(set(lease) & set(free)) == len(lease) == count
            assert allowed(lease)


@pytest.mark.parametrize("host", ["910A", "box16", "A3", "X8", "none"])
def test_a_width_grows_only_to_the_next_count_that_is_allowed(host):
    rules, size, allowed = HOSTS[host]
    possible = [n for n in range(1, size + 1) if any(map(allowed, combinations(range(size), n)))]
    for width in range(1, size + 1):
        assert rules.granted(width) == min(count for count in possible if count >= width)
    assert (rules.granted(0), rules.choose([], 0)) == (0, ())


def test_the_reason_is_given():
    rules = HOSTS["910A"][0]
    assert rules.why(3) == "3 devices are rounded up to 4: a 910A lease has 1, 2 or 4 chips within 0-3 or 4-7, or all 8"
    assert rules.granted(9) == REFUSED
    assert rules.why(9).startswith("9 devices cannot be leased: ")
    assert rules.widest([2, 3, 4, 5, 6]) == 2
    assert "within 0-3 or 4-7" in rules.why(4)


@pytest.mark.parametrize(
    ("host", "free", "count", "lease"),
    [
        ("none", [5, 1, 3], 2, (1, 5)),
        ("910A", [7, 6, 5, 4, 3, 2, 1, 0], 2, (6, 7)),
        ("910A", [0, 1, 2, 3, 6, 7], 2, (6, 7)),
        ("A3", [0, 1, 5], 1, (5,)),
        ("X8", [0, 1, 2, 3, 7], 3, (0, 1, 7)),
        ("groups", [0, 2, 4, 6], 1, (6,)),
    ],
)
def test_whole_groups_are_spared_and_then_earlier_entries_win(host, free, count, lease):
    assert HOSTS[host][0].choose(free, count) == lease


def test_half_boards_serve_where_the_host_has_too_few_whole_ones():
    rules = topology("MLU370-X8", [0, 1, 3, 5])
    assert (rules.choose([3, 5], 2), rules.choose([5, 3, 1, 0], 4)) == (None, (0, 1, 3, 5))


@pytest.mark.parametrize(
    ("model", "memory", "for_three"),
    [("910ProB", 32768, 4), ("910B", 32768, 4), ("910B", 65536, 3), ("910B4", 32768, 3), ("310P3", 21527, 3)],
)
def test_the_generation_is_told_from_the_model(model, memory, for_three):
    assert topology(model, range(8), memory=memory).granted(3) == for_three
