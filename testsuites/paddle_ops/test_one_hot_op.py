import numpy as np
import paddle

from op_case import OpCase

DEPTH = 7


class TestOneHot(OpCase):
    def check(self, dtype):
        for shape in [(DEPTH,), (5, 1), (2, 3, 4)]:
            with self.subTest(shape=shape):
                labels = np.resize(self.random.permutation(DEPTH), shape).astype(dtype)
                encoded = paddle.nn.functional.one_hot(paddle.to_tensor(labels), DEPTH)
                self.check_output(encoded, np.eye(DEPTH)[labels], "float32")

    def test_int32(self):
        self.check("int32")

    def test_int64(self):
        self.check("int64")
