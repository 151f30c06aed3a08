"""A rank that hangs fails these tests: `Ranks` gives each call a time limit."""

import unittest

import numpy as np
import paddle

from common.ranks import Ranks
from device import all_gather, from_device, join_group

PARTS = np.array([[1, 2], [30, 40]], dtype="float32")


def sum_in_a_new_group():
    tensor = paddle.to_tensor(PARTS[paddle.distributed.get_rank()])
    paddle.distributed.all_reduce(tensor, group=paddle.distributed.new_group([0, 1]))
    return from_device(tensor).tolist()


class TestRepeatedInitialisation(unittest.TestCase):
    ranks = Ranks(2, join_group)

    @classmethod
    def tearDownClass(cls):
        cls.ranks.close()

    def test_in_the_same_processes(self):
        for _ in range(3):
            self.ranks.call(join_group)
            np.testing.assert_array_equal(self.ranks.call(all_gather, PARTS), [PARTS, PARTS])

    def test_of_further_groups(self):
        for _ in range(3):
            self.assertEqual(self.ranks.call(sum_in_a_new_group), [[31, 42], [31, 42]])

    def test_on_the_cards_and_ports_of_killed_ranks(self):
        self.ranks.call(all_gather, PARTS)
        self.ranks.close()
        np.testing.assert_array_equal(self.ranks.call(all_gather, PARTS), [PARTS, PARTS])
