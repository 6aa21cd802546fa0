import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import assert_filled, layouts

# Absolute and relative; each must hold on its own. float16's smallest values have no relative precision.
TOLERANCES = {"float16": (5e-4, None), "float32": (1e-6, 1e-5), "float64": (2e-15, 3e-14)}

# (outer, length, inner), one for each kernel of either device.
KERNELS = {
    "short rows": (19, 10, 1),
    "short, few columns": (3, 5, 3),
    "short columns": (2, 21, 37),
    "rows": (3, 67, 1),
    "rows of several warps": (1, 1100, 1),
    "long rows": (1, 33_000, 1),
    "long columns": (1, 40, 9),
    "long, few columns": (1, 290, 2),
}
LARGE = [
    (3, 8191, 1),
    (3, 8195, 1),
    (2, 16_384, 1),
    (257, 16_390, 1),
    (3, 16_393, 1),
    (2, 32_768, 1),
    (3, 2**21 + 5, 1),
    (300, 70_001, 1),
    (1, 300_001, 3),
    (2, 5000, 70),
    (1, 1100, 17_000),
    (40_001, 3, 1),
]


def assert_softmax(device, x, axis=1, shift=0, log=False):
    exact = reference.log_softmax(x, axis)
    absolute, relative = TOLERANCES[x.dtype.name]

    def compare(found, _):
        if log:
            assert_allclose(found, exact, atol=absolute, rtol=absolute)
            return
        assert_allclose(found, np.exp(exact), atol=absolute, rtol=0)
        if relative:
            assert_allclose(found, np.exp(exact), atol=0, rtol=relative)

    function = vo.log_softmax if log else vo.softmax
    assert_filled(device, lambda given, out: function(given, axis, out=out), x, x, shift, compare)


def logits(rng, shape, dtype="float32"):
    return rng.uniform(-20, 20, shape).astype(dtype)


@pytest.mark.parametrize("shape", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.boundscheck
def test_every_kernel_and_dtype(device, rng, shape, dtype):
    assert_softmax(device, logits(rng, shape, dtype), shift=1)
    assert_softmax(device, logits(rng, shape, dtype), log=True)


@pytest.mark.generic_cpu
@pytest.mark.boundscheck
def test_every_row_length(fast_device, rng):
    for length in [*range(1, 140), *(2**bits + step for bits in range(8, 19) for step in (-1, 0, 1, 5))]:
        assert_softmax(fast_device, logits(rng, (max(5000 // length, 3), length)), shift=length % 4)


@pytest.mark.boundscheck
@given(
    st.lists(st.floats(0, 1), min_size=3, max_size=3),
    st.sampled_from(list(TOLERANCES)),
    st.integers(0, 7),
    st.booleans(),
)
def test_any_shape(fast_device, shares, dtype, shift, log):
    shape = tuple(int(2 ** (17 * share / max(sum(shares), 1))) for share in shares)
    assert_softmax(fast_device, logits(np.random.default_rng(shape), shape, dtype), 1, shift, log)


@pytest.mark.parametrize("shape", LARGE)
def test_lines_that_are_cut_into_parts(fast_device, rng, shape):
    x = logits(rng, shape)
    given = fast_device.put(x.copy())
    found = fast_device.get(vo.softmax(given, 1))
    assert np.max(abs(found / scipy.special.softmax(x.astype(float), 1) - 1)) < 1e-5
    assert np.array_equal(fast_device.get(vo.softmax(given, 1, out=given)), found)


@pytest.mark.parametrize("length", [5, 32, 1000, 16_000, 300_000])
@pytest.mark.parametrize("inner", [1, 2, 33])
def test_sums_that_rounding_would_spoil(fast_device, length, inner):
    # Terms just under half the last place of a running sum, and a top that rises at every step.
    swallowed, rising = np.full(length, -16.65), np.linspace(-20, 20, length)
    swallowed[0] = 0
    length = min(length, 1_000_000 // inner)
    x = np.repeat(np.stack([swallowed, rising])[:, :length, None], inner, axis=2)
    assert_softmax(fast_device, x.astype(np.float32))


def assert_special_values(device, rng, shape):
    _, length, inner = shape
    x = logits(rng, (6, length, inner))
    x[0, : length // 2], x[1], x[2, -1], x[3, 0], x[4, length // 2] = -np.inf, -np.inf, np.inf, np.nan, np.nan
    found, logs = (device.get(function(device.put(x), 1)) for function in (vo.softmax, vo.log_softmax))
    assert np.isnan(found[1:5]).all()
    assert np.isnan(logs[1:5]).all()
    assert not found[0, : length // 2].any()
    exact = reference.log_softmax(x[::5], 1)
    assert_allclose(found[::5], np.exp(exact), rtol=1e-5)
    assert_allclose(logs[::5], exact, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [shape for shape in KERNELS.values() if shape[1] < 1000])
def test_infinities_and_nan(device, rng, shape):
    assert_special_values(device, rng, shape)


@pytest.mark.parametrize("shape", [(1, 1100, 1), (1, 300_000, 1), (1, 40_000, 3)])
def test_infinities_and_nan_in_long_lines(fast_device, rng, shape):
    assert_special_values(fast_device, rng, shape)


def test_large_logits(device):
    def of(function, values):
        return device.get(function(device.put(np.float32(values))))

    assert_allclose(of(vo.softmax, [1000, 1001]), [0.2689, 0.7311], atol=1e-4)
    assert of(vo.softmax, [-3e38, 3e38, 3e38]).tolist() == [0, 0.5, 0.5]
    assert of(vo.log_softmax, [0, -200]).tolist() == [0, -200]


def test_integers(device):
    found = device.get(vo.softmax(device.put(np.uint8([1, 2, 3]))))
    assert_allclose(found, np.float32([0.0900, 0.2447, 0.6652]), atol=1e-4, strict=True)
    assert_allclose(device.get(vo.softmax(device.put(np.int32([2**30, 2**30 + 1])))), [0.2689, 0.7311], atol=1e-4)


def test_float16_is_summed_in_float32(fast_device):
    found = fast_device.get(vo.softmax(fast_device.put(np.zeros(70_000, np.float16))))
    assert (found == np.float16(1 / 70_000)).all()


@pytest.mark.parametrize("axis", [0, 1, -1, (1, 2, 3), (2, 1), (-2, -1), None])
def test_axes_as_scipy_takes_them(device, rng, axis):
    x = logits(rng, (2, 3, 2, 4))
    expected = scipy.special.softmax(x.astype(float), axis)
    assert_allclose(device.get(vo.softmax(device.put(x), axis)), expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [shape for shape in KERNELS.values() if shape[1] < 1000] + [(40, 2, 1), (40, 1, 1)])
def test_in_place(device, rng, shape):
    x = device.put(logits(rng, shape))
    expected = device.get(vo.softmax(x, 1))
    assert vo.softmax(x, 1, out=x) is x
    assert_array_equal(device.get(x), expected)


def test_layouts_and_partial_overlap(device, rng):
    memory = logits(rng, 13)
    x = memory[1:].reshape(3, 4)
    expected = device.get(vo.softmax(device.put(x)))
    for other in layouts(x):
        assert_array_equal(device.get(vo.softmax(device.put(other))), expected)
    shifted, out = device.put_views(memory, x, memory[:12].reshape(3, 4))
    assert_array_equal(device.get(vo.softmax(shifted)), expected)
    assert_array_equal(device.get(vo.softmax(shifted, out=out)), expected)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty(device, shape):
    assert device.get(vo.softmax(device.put(np.ones(shape)))).shape == shape


@pytest.mark.parametrize(
    ("axis", "error", "message"),
    [
        (3, ValueError, "from -3 to 2"),
        ((0, 2), ValueError, "adjacent"),
        ((1, 1), ValueError, "once"),
        (1.0, TypeError, "integer"),
    ],
)
def test_bad_axes(axis, error, message):
    with pytest.raises(error, match=message):
        vo.softmax(np.ones((2, 2, 2)), axis)
