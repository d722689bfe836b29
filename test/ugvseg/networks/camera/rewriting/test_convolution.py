import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ugvseg.networks.camera.rewriting.convolution import Convolution, round_preserving_sums


def apply_convolution(conv, image):
    top, left, bottom, right = conv.pads
    windows = sliding_window_view(np.pad(image, [(top, bottom), (left, right), (0, 0)]), conv.weight.shape[2:], (0, 1))
    return np.einsum("hwcij,ocij->hwo", windows[:: conv.strides[0], :: conv.strides[1]], conv.weight) + conv.bias


def test_width_folding_preserves_the_output():
    rng = np.random.default_rng(0)
    image = rng.normal(size=(9, 32, 3))
    folded_count = 0
    cases = itertools.product(range(1, 8), (1, 2, 3, 4), range(4), range(4), (4, 8))
    for kernel_size, stride, left, right, fold_factor in cases:
        weight = rng.normal(size=(2, 3, kernel_size, kernel_size)).astype(np.float32)
        conv = Convolution(weight, np.array([1, 2], np.float32), (stride, stride), (left, left, right, right))
        folded_conv = conv.fold_width(fold_factor)
        if folded_conv is None:
            continue
        output = apply_convolution(folded_conv, image.reshape(9, -1, 3 * fold_factor))
        np.testing.assert_allclose(output.reshape(len(output), -1, 2), apply_convolution(conv, image), atol=1e-9)
        folded_count += 1
    assert folded_count > 100


def test_rounding_errors_cancel():
    weight = np.random.default_rng(0).normal(0, 20, (8, 32, 3, 3))
    rounded = round_preserving_sums(weight)
    np.testing.assert_array_equal(rounded, np.rint(rounded))
    error = rounded - weight
    assert np.abs(error).max() < 1
    assert np.abs(error.sum((2, 3))).max() < 1
    assert np.abs(error.sum((1, 2, 3))).max() <= 0.5


def test_no_pair_of_adjacent_weights_can_overflow_int16():
    """Checks the limit directly, since a CPU with VNNI or an Arm CPU would not saturate."""
    float_weight = np.random.default_rng(0).uniform(0.5, 1, (8, 32, 3, 3)).astype(np.float32)
    weight, _ = Convolution(float_weight, np.zeros(8, np.float32)).quantize_weights(input_scale=0.01)
    rows = weight.transpose(0, 2, 3, 1).reshape(8, -1).astype(int)
    assert 120 < (rows[:, 1:] + rows[:, :-1]).max() <= np.iinfo(np.int16).max // 255


def test_the_bias_of_a_channel_with_zero_weights_fits_in_int32():
    conv = Convolution(np.zeros((2, 4, 3, 3), np.float32), np.array([0, 5], np.float32))
    weight, scales = conv.quantize_weights(input_scale=0.01)
    assert not weight.any()
    assert (np.abs(conv.bias / scales / 0.01) < 2**31).all()
