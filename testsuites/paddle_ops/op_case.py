"""Checks of an op against a NumPy reference. Paddle's own OpTest is in no package."""

import unittest

import numpy as np
import paddle

from device import VENDOR, claim_device, from_device

# The Ascend and MLU plugins have half-precision kernels where Paddle's own have double.
HAS_DOUBLE = VENDOR.name in ("cpu", "nvidia")
FLOATS = ["float32", "float64" if HAS_DOUBLE else "float16"]
BOX_FLOATS = ["float32", "float64"] if HAS_DOUBLE else ["float32"]
TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}


def numeric_gradient(function, point, step=1e-5):
    gradient = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        nudge = np.zeros_like(point)
        nudge[index] = step
        gradient[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return gradient


class OpCase(unittest.TestCase):
    def setUp(self):
        claim_device()
        self.random = np.random.default_rng(0)

    def check_output(self, tensor, expected, dtype):
        actual = from_device(tensor)
        self.assertEqual((actual.dtype.name, actual.shape), (dtype, expected.shape))
        tolerance = TOLERANCES.get(dtype, 0)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)

    def check_gradient(self, op, reference, value):
        """Holds the op's gradient against central differences of the reference, taken in double precision."""
        tensor = paddle.to_tensor(value, stop_gradient=False)
        output = op(tensor)
        upstream = self.random.uniform(0.5, 1.5, output.shape).astype(value.dtype)
        [gradient] = paddle.grad(output, tensor, paddle.to_tensor(upstream))
        expected = numeric_gradient(lambda point: np.sum(reference(point) * upstream), value.astype("float64"))
        self.check_output(gradient, expected, value.dtype.name)
