import numpy as np
import paddle

from op_case import BOX_FLOATS, OpCase

ANCHORS = [10, 13, 33, 23, 116, 90]
CLASSES, GRID, STRIDE, THRESHOLD = 4, 5, 32, 0.4
IMAGE_SIZES = np.array([[120, 200], [333, 97]], dtype="int32")  # height, width


def reference(x, clip, scale):
    anchors = np.reshape(ANCHORS, (-1, 1, 1, 2))
    # Axes: image, anchor, row, column, field. The fields: x, y, width, height, confidence, then the classes.
    raw = np.moveaxis(x.astype("float64").reshape(len(x), len(anchors), -1, GRID, GRID), 2, -1)
    squashed = 1 / (1 + np.exp(-raw))
    cells = np.stack(np.meshgrid(range(GRID), range(GRID)), axis=-1)
    centres = (cells + 0.5 + (squashed[..., :2] - 0.5) * scale) / GRID
    halves = np.exp(raw[..., 2:4]) * anchors / (2 * GRID * STRIDE)
    extent = IMAGE_SIZES[:, None, None, None, ::-1]
    low, high = (centres - halves) * extent, (centres + halves) * extent
    if clip:
        low, high = np.maximum(low, 0), np.minimum(high, extent - 1)
    confidence = squashed[..., 4:5]
    kept = confidence >= THRESHOLD
    boxes, scores = np.concatenate([low, high], axis=-1) * kept, squashed[..., 5:] * confidence * kept
    return boxes.reshape(len(x), -1, 4), scores.reshape(len(x), -1, CLASSES)


class TestYoloBox(OpCase):
    def check(self, clip, scale):
        for dtype in BOX_FLOATS:
            with self.subTest(dtype=dtype):
                x = self.random.normal(size=(2, len(ANCHORS) // 2 * (5 + CLASSES), GRID, GRID)).astype(dtype)
                inputs = paddle.to_tensor(x), paddle.to_tensor(IMAGE_SIZES)
                boxes, scores = paddle.vision.ops.yolo_box(
                    *inputs, ANCHORS, CLASSES, THRESHOLD, STRIDE, clip_bbox=clip, scale_x_y=scale
                )
                expected_boxes, expected_scores = reference(x, clip, scale)
                self.check_output(boxes, expected_boxes, dtype)
                self.check_output(scores, expected_scores, dtype)

    def test_clipped(self):
        self.check(clip=True, scale=1.0)

    def test_unclipped(self):
        self.check(clip=False, scale=1.0)

    def test_scaled_centres(self):
        self.check(clip=True, scale=1.25)
