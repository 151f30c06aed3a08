import unittest

import numpy as np

from common.ranks import Ranks
from device import all_gather, join_group


class TestAllGather(unittest.TestCase):
    def test_every_rank_gets_every_part_in_order(self):
        ranks = Ranks(2, join_group)
        self.addCleanup(ranks.close)
        for dtype in ["float32", "float16", "int32"]:
            parts = np.random.default_rng(0).uniform(-1000, 1000, (2, 10, 1000)).astype(dtype)
            for rank, gathered in enumerate(ranks.call(all_gather, parts)):
                with self.subTest(dtype=dtype, rank=rank):
                    self.assertEqual([part.dtype.name for part in gathered], [dtype, dtype])
                    np.testing.assert_array_equal(gathered, parts)
