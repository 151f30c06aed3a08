"""As much of torch as doctor uses. It starts at once, where the real one takes seconds."""

import math
import os


class Tensor:
    """All its elements have one value."""

    def __init__(self, count, value):
        self.count, self.value = count, value

    def sum(self):
        return Tensor(1, self.count * self.value)

    def min(self):
        return Tensor(1, self.value)

    def max(self):
        return self.min()

    def item(self):
        return self.value


def full(shape, value, device=None):
    return Tensor(math.prod(shape), value)


def ones(count, device=None):
    return Tensor(count, 1.0)


if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") != "0":
    import torch_npu  # noqa: F401
