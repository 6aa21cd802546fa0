"""A dense layout other than C order is kept."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import visionops as vo
from visionops.ops.dispatch.arrays import operand

WIDTHS = (0, 1), (2, 0), (1, 3)
CALLS = {
    "pad": (lambda x, **out: vo.pad(x, WIDTHS, "reflect", **out), lambda x: np.pad(x, WIDTHS, "reflect")),
    "softmax": (lambda x, **out: vo.softmax(x, 1, **out), lambda x: softmax(x, 1)),
    "const": (lambda x, **out: vo.const(x, dtype="complex64", **out), lambda x: x.astype(np.complex64)),
    "like": (
        lambda x, **out: vo.const(np.float32([1, 2, 3, 4]), like=x, **out),
        lambda x: 0 * x + np.float32([1, 2, 3, 4]),
    ),
    "number": (lambda x, **out: vo.const(7, like=x, **out), lambda x: np.full_like(x, 7)),
}


def laid_out(x, order):
    return x.transpose(order).copy().transpose(np.argsort(order))


def order_of(array):
    return tuple(np.argsort(operand(array, "array").view.strides)[::-1])


@pytest.mark.parametrize("name", CALLS)
def test_a_result_keeps_the_layout_and_out_may_have_any(device, rng, name):
    (call, reference), x = CALLS[name], rng.random((2, 3, 4), np.float32)
    orders, expected = list(itertools.permutations(range(3))), reference(x)
    for order in orders[3:4] if device.slow else orders:
        given = device.put(laid_out(x, order))
        for _ in range(4):  # later calls are replayed
            found = call(given)
            assert order_of(found) == order
            assert_allclose(device.get(found), expected, atol=1e-6)
        for other in orders[::3] if device.slow else orders:
            out = device.put(laid_out(np.zeros_like(expected), other))
            assert call(given, out=out) is out
            assert_allclose(device.get(out), expected, atol=1e-6)


def test_softmax_over_axes_that_lie_apart_and_in_place(device, rng):
    x = laid_out(rng.random((2, 3, 4), np.float32), (1, 0, 2))
    for axes in ((1, 2), (0, 1), None):
        given = device.put(x.copy("K"))
        assert_allclose(device.get(vo.softmax(given, axes)), softmax(x, axes), atol=1e-6)
        assert_allclose(device.get(vo.softmax(given, axes, out=given)), softmax(x, axes), atol=1e-6)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 4, 5), (2, 3, 1, 5)])
def test_channels_last_tensors_stay_so(fast_device, shape):
    torch = pytest.importorskip("torch")
    x = torch.rand(shape, device=fast_device.name).contiguous(memory_format=torch.channels_last)
    for found in (vo.pad(x, {2: 1, 3: 1}), vo.softmax(x, 1), vo.const(x, dtype="float16"), vo.const(1, like=x)):
        assert found.is_contiguous(memory_format=torch.channels_last)
    assert_array_equal(vo.pad(x, {2: 1, 3: 1}).cpu(), torch.nn.functional.pad(x, (1, 1, 1, 1)).cpu())
