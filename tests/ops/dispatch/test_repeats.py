"""On a GPU, a primitive's like calls repeat recorded launches. Each must still give what a first call would."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers.support import Device, assert_filled, assert_same_bits, needs_gpu, random_items
from visionops.cuda.runtime import kernels
from visionops.ops.dispatch.arrays import operand
from visionops.ops.pixels import Images

GPU = Device("cuda")
ENOUGH = 4  # calls, by the last of which even one without `out` is repeated
CALLS = {
    "minmax": lambda x, out=None: vo.minmax(x, batch_dims=1, out=out),
    "softmax": lambda x, out=None: vo.softmax(x, out=out),
    "log_softmax": lambda x, out=None: vo.log_softmax(x, out=out),
    "pad": lambda x, out=None: vo.pad(x, ((1, -1), (2, 3)), "reflect", out=out),
    "const": lambda x, out=None: vo.const(x, dtype="float16", out=out),
    "number": lambda x, out=None: vo.const(2.5, like=x, out=out),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def forbid_planning(monkeypatch):
    monkeypatch.setattr(kernels.Kernel, "launch", lambda *args: pytest.fail("the launch was worked out again"))


@every_call
def test_other_arrays_of_one_layout(call, rng, monkeypatch):
    kept = []  # so that each has another address
    for index in range(ENOUGH):
        if index == ENOUGH - 1:
            forbid_planning(monkeypatch)
        x = rng.random((3, 7), np.float32)
        kept += [given := GPU.put(x), found := call(given)]
        close(GPU.get(found), call(x))


@every_call
def test_each_alignment_has_its_own_launches(call, rng):
    for shift in (0, 0, 0, 1, 1, 1, 0):
        x = rng.random((2, 9), np.float32)
        assert_filled(GPU, call, x, call(x), shift, close)


@pytest.mark.parametrize("name", ["minmax", "pad", "const"])
def test_backward_strides(name, rng):
    for _ in range(ENOUGH):
        x = rng.random((3, 5), np.float32)[::-1, ::-1]
        assert_same_bits(GPU.get(CALLS[name](GPU.put(x))), CALLS[name](x))


@needs_gpu
@pytest.mark.parametrize("name", ["minmax", "softmax"])
def test_calls_with_workspace(name, rng, monkeypatch):
    for index in range(ENOUGH):
        if index == ENOUGH - 1:
            forbid_planning(monkeypatch)
        x = rng.random((1, 16_400))
        close(GPU.get(CALLS[name](GPU.put(x))), CALLS[name](x))


@pytest.mark.parametrize("name", ["softmax", "number"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_result_that_adjoins_its_input_is_repeated(name, first, rng, monkeypatch):
    """Allocators place arrays so whenever their sizes are round."""
    for index in range(ENOUGH):
        if index == ENOUGH - 1:
            forbid_planning(monkeypatch)
        memory = rng.random((2, 3, 8), np.float32)
        x, out = GPU.put_views(memory, memory[first], memory[1 - first])
        close(GPU.get(CALLS[name](x, out)), CALLS[name](memory[first]))


@pytest.mark.parametrize("call", [lambda x: vo.fhog(x, 2), lambda x: vo.maskfeat_hog(x, 2, window=3)])
def test_hog_kinds(call, rng, monkeypatch):
    for index in range(ENOUGH):
        if index == ENOUGH - 1:
            forbid_planning(monkeypatch)
        x = rng.integers(0, 256, (6, 7), np.uint8)
        close(GPU.get(call(GPU.put(x))), call(x))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_detectors_pixels(dtype, rng, monkeypatch):
    def pixels(given):
        source = operand(given, "images")
        with Images(source, source.view) as images:
            return source.backend.download(images.pixels)

    kept = []
    for index in range(ENOUGH):
        x = (rng.random((1, 3, 4, 3)) * (1 if dtype == "float32" else 50 * index + 50)).astype(dtype)[..., ::-1]
        if index == ENOUGH - 1:
            forbid_planning(monkeypatch)
        kept.append(GPU.put(x))
        assert_array_equal(pixels(kept[-1]), pixels(x))
    if dtype == "float32":
        x[0, 1, 1, 1] = 2
        with pytest.raises(ValueError, match="must be finite"):
            pixels(GPU.put(x))


def test_an_out_that_comes_to_overlap(rng):
    for start in (32, 32, 32, 4, 4, 4, 0, 0, 0, 8, 12):
        memory = rng.random(44, np.float32)
        x, out = GPU.put_views(memory, memory[:12], memory[start : start + 12])
        close(GPU.get(vo.softmax(x, out=out)), vo.softmax(memory[:12]))


def test_settings_that_python_holds_equal(rng):
    x = random_items(rng, 3, "float32")
    given = GPU.put(x)
    for value in (0.0, -0.0, np.float32(1), 1):
        for _ in range(ENOUGH):
            assert_same_bits(GPU.get(vo.pad(given, (1, 1), value=value)), vo.pad(x, 1, value=value))
    with pytest.raises(TypeError, match="pad_width must hold integers"):
        vo.pad(given, (1.0, 1), value=1)
    for _ in range(ENOUGH):
        vo.softmax(given, 0)
    with pytest.raises(TypeError, match="axis must be an integer"):
        vo.softmax(given, False)


def test_a_list_that_changes_between_calls():
    x, widths = GPU.put(np.ones(2, np.uint8)), [1, 0]
    for _ in range(ENOUGH):
        vo.pad(x, widths)
    widths.reverse()
    assert_array_equal(GPU.get(vo.pad(x, widths)), [1, 1, 0])


def test_values_are_checked_on_every_call():
    for _ in range(ENOUGH):
        assert_array_equal(GPU.get(vo.const(GPU.put(np.float32([1, 2])), dtype="uint8")), [1, 2])
    with pytest.raises(ValueError, match="from 0 to 255"):
        vo.const(GPU.put(np.float32([1, 256])), dtype="uint8")


def test_a_call_with_a_temporary_array(rng):
    for _ in range(ENOUGH):
        x = rng.random(3, np.float32)
        assert_same_bits(GPU.get(vo.const(GPU.put(x), dtype="complex64")), x.astype(np.complex64))


def test_an_out_that_is_no_longer_writable():
    x, out = np.ones(5, np.float32), np.ones(5, np.float32)
    for _ in range(ENOUGH):
        vo.softmax(GPU.put(x), out=GPU.put(out))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="writable"):
        vo.softmax(GPU.put(x), out=GPU.put(out))


@needs_gpu
def test_autograd_notices_every_overwriting():
    torch = pytest.importorskip("torch")
    for _ in range(ENOUGH):
        x = torch.ones(3, device="cuda")
        loss = (torch.ones_like(x, requires_grad=True) * x).sum()
        vo.softmax(x, out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
