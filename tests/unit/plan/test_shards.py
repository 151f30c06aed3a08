import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.errors import UsageError
from accelci.model import Shard
from accelci.plan.shards import ShardTests, parse_shard, select_shard, split
from accelci.suites.base import Test


@st.composite
def listings(draw):
    ids = [f"t{n}" for n in range(draw(st.integers(0, 25)))]
    others = st.lists(st.sampled_from([*ids, "unlisted"]), max_size=1).map(tuple)
    ties = st.dictionaries(st.sampled_from(["after", "requires", "brings"]), others, max_size=1)
    return [Test(id=name, group=draw(st.sampled_from([None, None, None, "a", "b"])), **draw(ties)) for name in ids]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(listings(), st.integers(1, 6), st.dictionaries(st.integers(0, 25).map("t{}".format), st.floats(0, 1e4)))
def test_a_split_is_exact_keeps_ties_and_ignores_order(tests, count, seconds):
    parts = split(tests, count, seconds)
    assert sorted(name for part in parts for name in part) == sorted(test.id for test in tests)
    where = {name: at for at, part in enumerate(parts) for name in part}
    for test in tests:
        fellows = [other.id for other in tests if test.group and other.group == test.group]
        tied = {*fellows, *test.after, *test.requires, *test.brings} - {"unlisted"}
        assert {where[name] for name in tied} <= {where[test.id]}
    assert split(random.Random(1).sample(tests, len(tests)), count, seconds) == parts


def test_durations_balance_it_and_a_new_test_counts_as_the_median():
    tests = [Test(id=name) for name in "abcde"]
    assert split(tests, 2, {}) == [["a", "c", "e"], ["b", "d"]]
    assert split(tests, 2, {"a": 1, "b": 2, "c": 3, "d": 9}) == [["d"], ["a", "b", "c", "e"]]


def test_a_shard_that_is_run_again_on_a_changed_listing_keeps_its_old_tests():
    shard, before = Shard(index=1, count=2), [Test(id=name) for name in "bcde"]
    first, now = ShardTests(*select_shard(shard, "cell", before, before)), [Test(id="a"), *before]
    fresh = ShardTests(*select_shard(shard, "cell", now, now))
    assert first.tests.isdisjoint(fresh.tests)
    assert select_shard(shard, "cell", now, now, first) == (fresh.share, first.tests | fresh.tests)


@pytest.mark.parametrize("text", ["", "1", "0/2", "3/2", "1/0", "-1/2", "1/2/3", "a/b", "1/257", "9" * 5000 + "/1"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(UsageError, match="is not I/N"):
        parse_shard(text)
