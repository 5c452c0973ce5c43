import numpy as np

from tests.models import noise
from toolchains.formats.tflite.weights import balanced


def test_errors_cancel_in_each_kernel_and_channel_and_no_weight_moves_a_whole_step():
    steps = noise(16, 32, 9).astype(np.float64) * (noise(16, 32, 9, seed=1) > -1)
    steps *= 127 / np.abs(steps).max((1, 2), keepdims=True)
    errors = balanced(steps) - steps
    assert np.abs(errors).max() < 1 and not errors[steps == 0].any()
    assert np.abs(errors.sum(2)).max() < 1 and np.abs(errors.sum((1, 2))).max() <= 0.5
    assert np.abs((np.rint(steps) - steps).sum((1, 2))).mean() > 2
