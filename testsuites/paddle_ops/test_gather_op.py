from functools import partial
from itertools import product

import numpy as np
import paddle

from device import VENDOR
from op_case import FLOATS, OpCase

INTEGERS = [] if VENDOR.name == "mlu" else ["int32", "int64"]
# An index that repeats must add up its gradients, and one that is left out must get none.
INDEX = np.array([2, 0, 2, 3, 2])


class TestGather(OpCase):
    def test_output(self):
        for dtype, index_dtype, axis in product(FLOATS + INTEGERS, ["int32", "int64"], [0, 1, 2]):
            with self.subTest(dtype=dtype, index=index_dtype, axis=axis):
                x = self.random.uniform(-100, 100, (4, 5, 6)).astype(dtype)
                gathered = paddle.gather(paddle.to_tensor(x), paddle.to_tensor(INDEX.astype(index_dtype)), axis)
                self.check_output(gathered, np.take(x, INDEX, axis), dtype)

    def test_gradient(self):
        for dtype, axis in product(FLOATS, [0, 1]):
            with self.subTest(dtype=dtype, axis=axis):
                self.check_gradient(
                    partial(paddle.gather, index=paddle.to_tensor(INDEX), axis=axis),
                    partial(np.take, indices=INDEX, axis=axis),
                    self.random.normal(size=(4, 5)).astype(dtype),
                )
