from functools import partial
from itertools import product

import numpy as np
import paddle

from op_case import FLOATS, OpCase


def huber_loss(prediction, label, delta):
    return paddle.nn.functional.smooth_l1_loss(prediction, label, reduction="none", delta=delta)


def reference(prediction, label, delta):
    distance = np.abs(label.astype("float64") - prediction)
    return np.where(distance <= delta, distance**2 / 2, delta * (distance - delta / 2))


class TestHuberLoss(OpCase):
    def inputs(self, dtype):
        """Residuals on both sides of zero, and of each delta."""
        prediction = self.random.normal(size=(6, 5))
        return prediction.astype(dtype), (prediction + np.linspace(-3, 3, 30).reshape(6, 5)).astype(dtype)

    def test_output(self):
        for dtype, delta in product(FLOATS, [0.5, 1.0, 2.0]):
            with self.subTest(dtype=dtype, delta=delta):
                prediction, label = self.inputs(dtype)
                loss = huber_loss(paddle.to_tensor(prediction), paddle.to_tensor(label), delta)
                self.check_output(loss, reference(prediction, label, delta), dtype)

    def test_gradient_of_the_prediction(self):
        for dtype, delta in product(FLOATS, [0.5, 2.0]):
            with self.subTest(dtype=dtype, delta=delta):
                prediction, label = self.inputs(dtype)
                op = partial(huber_loss, label=paddle.to_tensor(label), delta=delta)
                self.check_gradient(op, partial(reference, label=label, delta=delta), prediction)

    def test_gradient_of_the_label(self):
        for dtype, delta in product(FLOATS, [0.5, 2.0]):
            with self.subTest(dtype=dtype, delta=delta):
                prediction, label = self.inputs(dtype)
                op = partial(huber_loss, paddle.to_tensor(prediction), delta=delta)
                self.check_gradient(op, partial(reference, prediction, delta=delta), label)
