import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import REAL_DTYPES, assert_filled, assert_same_bits, layouts, random_items

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]
DTYPES = [*REAL_DTYPES, "complex64", "complex128"]


def assert_padded(device, x, widths, mode, shift=0):
    value = 0 if mode != "constant" else 2 - 3j if x.dtype.kind == "c" else 1
    expected = reference.pad(x, widths, mode, value)
    assert_filled(device, lambda given, out: vo.pad(given, widths, mode, value=value, out=out), x, expected, shift)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
def test_every_mode_and_item_size(device, rng, mode, dtype):
    assert_padded(device, random_items(rng, (2, 3, 45), dtype), [(0, 0), (2, 1), (3, 20)], mode, shift=1)
    assert_padded(device, random_items(rng, (2, 15, 3), dtype), [(1, 0), (2, 3), (0, 0)], mode)


@pytest.mark.boundscheck
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("least", [0, 2**62], ids=["listed", "in vectors"])
def test_both_ways_with_short_rows(device, rng, monkeypatch, mode, least):
    monkeypatch.setattr("visionops.cuda.short_rows._LEAST_ITEMS", least)
    for dtype, shape, widths in [
        ("uint8", (3, 70, 6), [(1, 0), (2, 1), (-1, 3)]),  # the second axis is too long to join
        ("float32", (2, 40, 5, 2), [(0, 1), (0, 0), (2, 1), (0, 0)]),
        ("complex128", (7, 2, 2), [(1, 0), (0, 1), (1, 2)]),
        ("float16", (700, 1), [(0, 0), (1, 1)]),  # more rows than a tile has
    ]:
        x = random_items(rng, shape, dtype)
        assert_padded(device, x[::-1], widths, mode, shift=1)


@pytest.mark.parametrize("mode", MODES)
def test_widths_larger_than_the_axis(device, mode):
    assert_padded(device, np.arange(10), [(2, 50)], mode)
    assert_padded(device, np.arange(2).reshape(1, 2), [(3, 2), (7, 8)], mode)


@pytest.mark.boundscheck
@given(st.data())
def test_any_padding(fast_device, data):
    shape = [*data.draw(st.lists(st.integers(1, 7), max_size=5)), data.draw(st.sampled_from([1, 2, 3, 17, 230, 5000]))]
    shape = np.roll(shape[-3:] if shape[-1] > 17 else shape, data.draw(st.sampled_from([0, 0, -1])))
    widths = [data.draw(st.just((0, 0)) | st.tuples(*[st.integers(-((size - 1) // 2), 9)] * 2)) for size in shape]
    x = random_items(np.random.default_rng(shape), tuple(shape), data.draw(st.sampled_from(DTYPES)))
    assert_padded(fast_device, x, widths, data.draw(st.sampled_from(MODES)), data.draw(st.integers(0, 15)))


@pytest.mark.boundscheck
@pytest.mark.parametrize("mode", MODES)
def test_large_shapes(fast_device, rng, mode):
    for shape, widths, dtype in [
        ((65_536, 1, 5), [(0, 0), (0, 0), (2, 2)], "float32"),  # more than a CUDA grid is deep
        ((300_001,), [(400_000, 7)], "int16"),
        ((2, 120, 700, 3), [(0, 0), (16, 16), (15, 16), (0, 0)], "uint8"),
        ((3001, 13, 14), [(0, 0), (1, 2), (2, 1)], "float16"),
        ((90_000, 1), [(1, 1), (0, 0)], "uint8"),
        ((5, 1500, 1501, 3), [(0, 0), (1, 2), (3, 4), (0, 0)], "uint8"),  # from here, larger than a cache
        ((30_001, 7, 7), [(1, 0), (1, 1), (1, 1)], "complex128"),
        ((700, 3001), [(1, 0), (1, 2)], "complex128"),
    ]:
        assert_padded(fast_device, random_items(rng, shape, dtype), widths, mode, shift=1)


@pytest.mark.boundscheck
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_any_layout(device, rng, mode):
    x, widths = random_items(rng, (3, 4, 9), "complex128"), [(1, 0), (-1, 2), (2, -3)]
    for other in (*layouts(x), *layouts(x.real.astype(np.int8)), np.broadcast_to(x[:1, :, :1], x.shape)):
        assert_same_bits(device.get(vo.pad(device.put(other), widths, mode)), reference.pad(other, widths, mode))


def test_host_only_items(rng):
    field = np.zeros(5, [("z", "c8"), ("other", "f4")])["z"]  # its stride is no multiple of its size
    field[:] = np.arange(5) * 1j
    for x in (field, rng.random(5).astype(np.longdouble), rng.random(5).astype(np.clongdouble)):
        assert_same_bits(vo.pad(x, 3, value=2), np.pad(x, 3, constant_values=2))


def test_bits_survive(device):
    x = np.uint32([0x7F800001, 0xFFC12345, 0x80000000]).view(np.float32)
    found = device.get(vo.pad(device.put(x), 1, value=-0.0))
    assert found.view(np.uint32).tolist() == [0x80000000, 0x7F800001, 0xFFC12345, 0x80000000, 0x80000000]


@pytest.mark.parametrize("widths", [2, (2,), (1, 2), [[1, 2]], [[1], [2]], np.uint8([[0, 1], [2, 0]])])
def test_forms_of_pad_width(widths):
    x = np.arange(6).reshape(2, 3)
    assert_same_bits(vo.pad(x, widths), np.pad(x, np.asarray(widths, int)))


def test_widths_by_axis():
    assert vo.pad([[1]], {-1: (1, 2), 0: 0}).tolist() == [[0, 1, 0, 0]]


def test_empty_and_scalar_arrays(device):
    def padded(x, *args, **options):
        return device.get(vo.pad(device.put(np.asarray(x)), *args, **options))

    assert padded(np.ones((0, 1)), 1, value=7).tolist() == [[7, 7, 7]] * 2
    assert padded(np.ones((0, 2)), [(0, 0), (1, 1)], "edge").shape == (0, 4)
    assert padded([1, 2, 3, 4], (-5, 3), value=9).tolist() == [9, 9]
    assert padded([1, 2], (-1, -1), "reflect").shape == (0,)
    assert padded(5, 2).tolist() == 5


@pytest.mark.parametrize(
    ("dtype", "options", "error", "message"),
    [
        ("int32", {"value": 3.3}, ValueError, "whole number"),
        ("uint8", {"value": 300}, ValueError, "from 0 to 255 for uint8, got 300"),
        ("uint8", {"value": np.int8(-1)}, ValueError, "got -1"),
        ("int64", {"value": 2.0**63}, ValueError, "whole number"),
        ("int8", {"value": np.nan}, ValueError, "whole number"),
        ("bool", {"value": 2}, ValueError, "from 0 to 1"),
        ("float32", {"value": 1j}, TypeError, "must be real"),
        ("float32", {"value": 10**400}, ValueError, "too large"),
        ("float32", {"value": (1, 2)}, TypeError, "one number"),
        ("float32", {"value": 1, "mode": "edge"}, ValueError, "only for mode 'constant'"),
        ("float32", {"mode": "replicate"}, ValueError, "constant, edge, reflect, symmetric, wrap"),
        ("float32", {"pad_width": 1.5}, TypeError, "integers"),
        ("float32", {"pad_width": (1, 1, 2, 2)}, ValueError, "a pair for each of the 2 axes"),
        ("float32", {"pad_width": ((1, 1), (2,))}, ValueError, "before, after"),
        ("float32", {"pad_width": {2: 1}}, ValueError, "axis must be from -2 to 1"),
        ("float32", {"pad_width": (-2, -1)}, ValueError, "crops more than axis 0 has"),
        ("float32", {"pad_width": (-2, 1), "mode": "wrap"}, ValueError, "needs an item to repeat"),
        ("float32", {"pad_width": 2**62}, ValueError, "past the limit"),
        ("U1", {}, TypeError, "must hold numbers"),
    ],
)
def test_bad_arguments(dtype, options, error, message):
    with pytest.raises(error, match=message):
        vo.pad(np.zeros((2, 3), dtype), **{"pad_width": 1, **options})
