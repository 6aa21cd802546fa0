"""The dispatch rules that need no particular library: where an array goes, and what `out` may be."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import visionops as vo
from tests.helpers.support import layouts, run_python
from visionops.cpu import backend as cpu
from visionops.cuda import backend as cuda


@pytest.fixture
def image(rng):
    return rng.integers(0, 256, (16, 24), np.uint8)


def test_importing_does_no_work():
    loaded = run_python("""
        import sys
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            import visionops, visionops.compat.opencv
        heavy = {"torch", "cupy", "cv2", "matplotlib", "visionops.cuda", "cuda.bindings.driver", "numba.cuda"}
        print(len(compiled.buffer), sorted(heavy & set(sys.modules)))
    """)
    assert loaded == "0 []"


def test_the_back_ends_are_twins():
    assert cpu.__all__ == cuda.__all__
    for name in cpu.__all__:
        if callable(getattr(cpu, name)):
            host, gpu = (list(inspect.signature(getattr(side, name)).parameters) for side in (cpu, cuda))
            assert host == gpu, name


def test_whatever_numpy_reads_is_a_host_array(image):
    class OnlyDlpack:
        def __dlpack__(self, **options):
            return image.__dlpack__(**options)

        def __dlpack_device__(self):
            return image.__dlpack_device__()

    unaligned = np.zeros(image.size * 2 + 1, np.uint8)[1:].view(np.uint16).reshape(image.shape)
    unaligned[:] = image.astype(np.uint16) * 257
    for other in (OnlyDlpack(), memoryview(image), (image / 255).tolist(), unaligned, unaligned.astype(">u2")):
        found = vo.hog(other)
        assert type(found) is np.ndarray
        assert_array_equal(found, vo.hog(image))


def test_masked_arrays_are_refused(image):
    with pytest.raises(TypeError, match=r"images.filled"):
        vo.hog(np.ma.masked_less(image, 9))


def test_other_devices_are_refused():
    class OnMetal:
        def __dlpack_device__(self):
            return 8, 0

    with pytest.raises(TypeError, match="host or a CUDA GPU, got DLPack device type 8"):
        vo.hog(OnMetal())


def test_a_strided_out_is_filled_and_its_gaps_are_not(device, image):
    wide = np.full((1, 2, 72), -7, np.float32)
    out, gaps = device.put_views(wide, wide[..., ::-2], wide[..., ::2])
    assert vo.hog_blocks(device.put(image), out=out) is out
    assert_array_equal(device.get(out), device.get(vo.hog_blocks(device.put(image))))
    assert (device.get(gaps) == -7).all()


def test_out_may_overlap_the_input(device, rng):
    memory = rng.random(16 * 24, np.float32)
    expected = device.get(vo.hog_blocks(device.put(memory.reshape(16, 24))))
    image, out = device.put_views(memory, memory.reshape(16, 24), memory[:72].reshape(1, 2, 36))
    assert_array_equal(device.get(vo.hog_blocks(image, out=out)), expected)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros((1, 2, 35), np.float32), ValueError, r"shaped \(1, 2, 36\), got \(1, 2, 35\)"),
        (np.zeros((1, 2, 36)), TypeError, "float32, got float64"),
        (np.broadcast_to(np.float32(0), (1, 2, 36)), ValueError, "writable"),
        (np.lib.stride_tricks.as_strided(np.zeros(40, "f4"), (1, 2, 36), (0, 4, 4)), ValueError, "overlap itself"),
    ],
)
def test_bad_out(device, image, out, error, message):
    with pytest.raises(error, match=message):
        vo.hog_blocks(device.put(image), out=device.put(out))


def test_a_list_cannot_be_out(image):
    with pytest.raises(TypeError, match="out must be an array, got list"):
        vo.hog_blocks(image, out=[])


def test_devices_do_not_mix(image):
    out = np.zeros((1, 2, 36), np.float32)
    with pytest.raises(ValueError, match="out must be on GPU 0 like the input, got an array on the host"):
        vo.hog_blocks(vo.to_device(image), out=out)
    with pytest.raises(ValueError, match="out must be on the host like the input, got an array on GPU 0"):
        vo.hog_blocks(image, out=vo.to_device(out))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int32", "float64", "complex64", "complex128"])
def test_transfers_keep_every_bit(device, rng, dtype):
    array = rng.integers(0, 3, (2, 5, 3)).astype(dtype)
    for other in (array, array[:0], array[0, 0, 0, ...]):
        assert_array_equal(vo.to_host(vo.to_device(other)), other, strict=True)
    for other in layouts(array):
        assert_array_equal(vo.to_host(vo.to_device(device.put(other))), array, strict=True)
    records = np.zeros(array.shape, [("item", dtype), ("gap", "f4")])
    records["item"] = array
    for other in (array[..., ::-1], array[:, ::4, 1], np.broadcast_to(array[:1], array.shape), records["item"]):
        assert_array_equal(vo.to_host(vo.to_device(other)), other, strict=True)


def test_items_wider_than_a_kernel_moves_are_reordered_on_the_host(device):
    array = (np.arange(6).reshape(2, 3) * (1 + 2j)).astype(np.clongdouble).T
    assert_array_equal(vo.to_host(vo.to_device(array)), array, strict=True)


def test_transfers_copy_nothing_that_is_in_place(image):
    on_gpu = vo.to_device(image)
    assert vo.to_host(image) is image
    assert vo.to_device(on_gpu) is vo.to_device(on_gpu, like=on_gpu) is on_gpu
    with pytest.raises(ValueError, match="like must be on a GPU"):
        vo.to_device(image, like=image)
    with pytest.raises(TypeError, match="must hold numbers"):
        vo.to_device(["a"])


@pytest.mark.parametrize("call", [vo.softmax, vo.to_host, vo.hog, vo.detect_people, lambda x: vo.pad(x, 1)])
def test_a_list_of_mixed_sizes_gets_our_own_error(call):
    with pytest.raises(ValueError, match="a list of items with different shapes"):
        call([[1.0, 2.0], [3.0]])
