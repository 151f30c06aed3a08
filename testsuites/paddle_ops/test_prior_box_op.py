import numpy as np
import paddle

from op_case import BOX_FLOATS, OpCase

ROWS, COLUMNS, HEIGHT, WIDTH = 3, 5, 30, 40
MIN_SIZES, MAX_SIZES, RATIOS = [4.0, 8.0], [9.0, 18.0], [2.0, 3.0]
VARIANCE = [0.1, 0.1, 0.2, 0.2]


def box_sizes(flip, squares_first):
    ratios = [each for ratio in RATIOS for each in ([ratio, 1 / ratio] if flip else [ratio])]
    for index, size in enumerate(MIN_SIZES):
        small, large = [(size, size)], [(np.sqrt(size * MAX_SIZES[index]),) * 2]
        oblong = [(size * np.sqrt(ratio), size / np.sqrt(ratio)) for ratio in ratios]
        yield from small + large + oblong if squares_first else small + oblong + large


def reference(flip, clip, squares_first):
    # Axes: row, column, prior, coordinate.
    centres = np.stack(np.meshgrid((np.arange(COLUMNS) + 0.5) / COLUMNS, (np.arange(ROWS) + 0.5) / ROWS), axis=-1)
    halves = np.array(list(box_sizes(flip, squares_first))) / (2 * WIDTH, 2 * HEIGHT)
    boxes = np.concatenate([centres[:, :, None] - halves, centres[:, :, None] + halves], axis=-1)
    return np.clip(boxes, 0, 1) if clip else boxes


class TestPriorBox(OpCase):
    def check(self, flip=False, clip=False, squares_first=False):
        for dtype in BOX_FLOATS:
            with self.subTest(dtype=dtype):
                features = paddle.to_tensor(np.zeros((1, 2, ROWS, COLUMNS), dtype))
                image = paddle.to_tensor(np.zeros((1, 3, HEIGHT, WIDTH), dtype))
                options = {"flip": flip, "clip": clip, "min_max_aspect_ratios_order": squares_first}
                boxes, variances = paddle.vision.ops.prior_box(
                    features, image, MIN_SIZES, MAX_SIZES, RATIOS, VARIANCE, **options
                )
                expected = reference(flip, clip, squares_first)
                self.check_output(boxes, expected, dtype)
                self.check_output(variances, np.broadcast_to(VARIANCE, expected.shape), dtype)

    def test_plain(self):
        self.check()

    def test_flipped_and_clipped(self):
        self.check(flip=True, clip=True)

    def test_squares_first(self):
        self.check(squares_first=True)
