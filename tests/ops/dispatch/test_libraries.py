"""Arrays and streams of torch, CuPy, JAX and Numba. Each test skips where its library or a GPU is absent."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers.support import BLOCK_TOLERANCE, SIMULATED, needs_gpu
from visionops.cuda.runtime import devices

BUSY_CYCLES = 600_000_000  # about a third of a second


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def crop(photo):
    return photo[180:340, 520:720].copy()


@pytest.fixture(params=["torch", "cupy", "numba"])
def upload(request):
    if request.param == "numba":
        return cuda.to_device
    library = pytest.importorskip(request.param)
    return library.asarray if request.param == "cupy" else lambda array: library.tensor(array, device="cuda")


def test_host_tensors_give_host_tensors(torch, crop):
    found = vo.hog(torch.tensor(crop).permute(2, 0, 1), channel_axis=0)
    assert isinstance(found, torch.Tensor)
    assert_array_equal(found.numpy(), vo.hog(crop, channel_axis=-1))


def test_tensors_that_would_lose_something_are_refused(torch):
    with pytest.raises(ValueError, match=r"images.detach\(\)"):
        vo.hog(torch.zeros(16, 16, requires_grad=True))
    with pytest.raises(TypeError, match="got a tensor on meta"):
        vo.hog(torch.zeros(16, 16, device="meta"))
    with pytest.raises(TypeError, match="dense"):
        vo.hog(torch.zeros(16, 16).to_sparse())


@needs_gpu
def test_the_same_kind_comes_back(upload, crop, people):
    image = upload(crop)
    blocks = vo.hog_blocks(image, channel_axis=-1)
    others = (
        vo.resize(image, (9, 9), channel_axis=-1),
        vo.score_windows(blocks, people),
        vo.to_device(crop, like=image),
    )
    assert {type(array) for array in (blocks, *others)} == {type(image)}
    assert_allclose(vo.to_host(blocks), vo.hog_blocks(crop, channel_axis=-1), atol=BLOCK_TOLERANCE)
    assert_array_equal(*(vo.Detector(people).detect(given).boxes_xyxy for given in (image, crop)))
    # The second stage's boxes come from float32 sums, which the devices take in different orders.
    assert_allclose(*(vo.detect_people(given).boxes_xyxy for given in (image, crop)), atol=1e-3, rtol=0)


@needs_gpu
def test_slices(upload, crop):
    found = vo.hog_blocks(upload(crop)[3::2, 5:], channel_axis=-1)
    assert_allclose(vo.to_host(found), vo.hog_blocks(crop[3::2, 5:], channel_axis=-1), atol=BLOCK_TOLERANCE)


@needs_gpu
def test_other_producers_get_numba_arrays(cupy, crop, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    planes = cupy.asarray(crop).transpose(2, 0, 1)

    class OnlyDlpack:
        __dlpack__, __dlpack_device__ = planes.__dlpack__, planes.__dlpack_device__

    for image, axis in ((OnlyDlpack(), 0), (pytest.importorskip("jax.numpy").asarray(crop), -1)):
        found = vo.hog(image, channel_axis=axis)
        assert_allclose(found.copy_to_host(), vo.hog(crop, channel_axis=-1), atol=BLOCK_TOLERANCE)


@needs_gpu
def test_a_host_address_that_claims_to_be_on_a_gpu(crop):
    class Impostor:
        __cuda_array_interface__ = crop.__array_interface__

    with pytest.raises(ValueError, match="CUDA does not know its address"):
        vo.detect_people(Impostor())


@needs_gpu
@pytest.mark.parametrize("kind", ["torch", "cupy", "numba"])
def test_a_side_stream_whose_producer_is_still_running(torch, cupy, crop, people, kind):
    def work(image):
        scores = vo.score_windows(vo.hog_blocks(image, channel_axis=-1), people)
        return scores, *through_every_primitive(image)

    final, stream = torch.tensor(crop, device="cuda"), torch.cuda.Stream()
    tensor = torch.zeros_like(final)
    image, context = tensor, torch.cuda.stream(stream)
    if kind == "cupy":
        image, context = cupy.asarray(tensor), cupy.cuda.ExternalStream(stream.cuda_stream)
    elif kind == "numba":
        # Numba frees dropped arrays in batches, and waits for the GPU when it does.
        image, context = cuda.as_cuda_array(tensor), cuda.defer_cleanup()
        image.stream = cuda.external_stream(stream.cuda_stream)
    expected = list(map(vo.to_host, work(final)))
    with context:
        list(map(vo.to_host, work(image)))
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES)
            tensor.copy_(final)
        found = work(image)
        assert not stream.query(), "a call that returns an array waited for the GPU"
        for array, wanted in zip(found, expected, strict=True):
            assert_array_equal(vo.to_host(array), wanted)


@needs_gpu
def test_out_from_another_library_and_stream(torch, cupy, crop):
    image, stream = torch.tensor(crop, device="cuda"), torch.cuda.Stream()
    expected = vo.to_host(vo.hog_blocks(image, channel_axis=-1))
    out = cupy.zeros(expected.shape, np.float32)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        vo.hog_blocks(image, channel_axis=-1, out=out)
    assert_array_equal(out.get(), expected)


@needs_gpu
@pytest.mark.parametrize("name", ["people", "opencv-people"])
def test_threads_on_their_own_streams(torch, photo, name):
    """There are more sizes than the GPU keeps tables for, so some are dropped while in use."""
    detector = vo.Detector(vo.load_model(name), threshold=0.1)
    crops = [photo[:, 6 * i :].copy() for i in range(40)]
    expected = [detector.detect(vo.to_device(crop)) for crop in crops]

    def run(first):
        with torch.cuda.stream(torch.cuda.Stream()):
            images = {index: torch.tensor(crops[index], device="cuda") for index in range(first, 40, 8)}
            return all(detector.detect(images[index]) == expected[index] for index in sorted([*images] * 2) * 4)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(run, range(8)))


@needs_gpu
@pytest.mark.parametrize("name", ["people", "people-inria"])
def test_launches_recorded_on_one_stream_are_not_repeated_there_for_another(torch, photo, name):
    detector, image = vo.Detector(name), torch.tensor(photo, device="cuda")
    expected = [detector.detect(image) for _ in range(3)]
    with torch.cuda.stream(torch.cuda.Stream()):
        assert [detector.detect(image) for _ in range(3)] == expected


@needs_gpu
def test_threads_that_share_a_recording(torch):
    arrays = [torch.rand(50, 300, device="cuda") for _ in range(8)]
    expected = [vo.pad(x, 2, "reflect") for x in arrays]

    def run(x, padded):
        return all(torch.equal(found, padded) for found in [vo.pad(x, 2, "reflect") for _ in range(300)])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(run, arrays, expected))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def place(request):
    return request.param


@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 10), 1), ((3, 1001), 1), ((2, 70_001), 1), ((21, 50), 0), ((300, 5), 0)]
)
def test_bfloat16(torch, place, shape, axis):
    wide = torch.empty(shape, device=place).uniform_(-20, 20, generator=torch.Generator(place).manual_seed(0))
    x = vo.const(wide, dtype=torch.bfloat16)
    assert torch.equal(x, wide.bfloat16())
    assert_array_equal(vo.to_host(x), x.float().cpu().numpy(), strict=True)
    assert torch.equal(vo.minmax(x, batch_dims=1), torch.stack(x.aminmax(dim=1), 1))
    assert torch.equal(vo.pad(x, 2, value=0.3), torch.nn.functional.pad(x, (2,) * 4, value=0.3))
    for ours, theirs in ((vo.softmax, torch.softmax), (vo.log_softmax, torch.log_softmax)):
        found = ours(x, axis)
        assert found.dtype == torch.bfloat16
        torch.testing.assert_close(found.double(), theirs(x.double(), axis), rtol=2**-8 + 1e-5, atol=1e-6)


def test_autograd_notices_an_overwritten_tensor(torch, place):
    weight, x = torch.ones(3, device=place, requires_grad=True), torch.ones(3, device=place)
    loss = (weight * x).sum()
    vo.softmax(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert vo.const(2, out=torch.ones(2, device=place)).tolist() == [2, 2]


def through_every_primitive(x):
    padded = vo.pad(vo.const(x, dtype="float16"), 2, "reflect")
    rows = vo.softmax(vo.const(padded, dtype="float32"), (1, 2))
    return vo.minmax(rows, batch_dims=1), vo.const([1, 2, 3], like=x), vo.const(7, like=x)


@needs_gpu
def test_the_primitives_keep_the_kind(upload, crop):
    x = upload(crop)
    for found, expected in zip(through_every_primitive(x), through_every_primitive(crop), strict=True):
        assert type(found) is type(x)
        assert_allclose(vo.to_host(found), expected, rtol=1e-5, atol=1e-30)


@needs_gpu
def test_a_pinned_value_may_change_as_soon_as_const_returns(torch):
    value, like = torch.ones(100).pin_memory(), torch.empty(100, device="cuda")
    vo.const(value, like=like)
    torch.cuda._sleep(BUSY_CYCLES)
    found = vo.const(value, like=like)
    value.zero_()
    assert found.sum() == 100


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


@needs_gpu
def test_a_jax_function_that_is_still_running(jax):
    @jax.jit
    def slow(x, value):
        for _ in range(20):
            x = jax.numpy.tanh(x @ x)
        return x * 0 + value

    x = jax.numpy.ones((4096, 4096))
    for value in range(12):
        assert vo.to_host(vo.minmax(slow(x, value), batch_dims=0)).tolist() == [value, value]
    with pytest.raises(ValueError, match="writable"):
        vo.const(1, out=x)


@needs_gpu
def test_a_producer_from_before_streams_were_named(torch):
    tensor = torch.zeros(1000, device="cuda")

    old = SimpleNamespace(__cuda_array_interface__={**tensor.__cuda_array_interface__, "version": 2, "stream": None})
    vo.to_host(vo.minmax(old, batch_dims=0))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        tensor.fill_(7)
    assert vo.to_host(vo.minmax(old, batch_dims=0)).tolist() == [7, 7]


def is_released(reference):
    deadline = time.monotonic() + 30
    while reference() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    return reference() is None


HOLDERS = [lambda j, out: vo.softmax(vo.pad(j, 0)), lambda j, out: vo.softmax(j, out=out)]


@needs_gpu
@pytest.mark.parametrize("donated", [False, True])
@pytest.mark.parametrize("call", HOLDERS)
def test_a_dropped_jax_array_is_not_reused_while_kernels_wait(torch, jax, call, donated):
    values, out = np.arange(1 << 16, dtype=np.float32) % 7, vo.to_device(np.zeros(1 << 16, np.float32))
    overwrite = jax.jit(lambda x: x * 0 - 1, donate_argnums=0)
    expected = vo.to_host(call(overwrite(jax.numpy.asarray(values)) * 0 + values, out)).copy()
    with cuda.defer_cleanup():
        j = jax.numpy.asarray(values).block_until_ready()
        torch.cuda._sleep(BUSY_CYCLES)
        found, reference = call(j, out), weakref.ref(j)
        if donated:
            with pytest.raises(ValueError, match="external reference"):
                overwrite(j)
            assert_array_equal(vo.to_host(found), expected)
            assert overwrite(j)[0] == -1
        del j
        others = [jax.device_put(-values).block_until_ready() for _ in range(8)]
        assert_array_equal(vo.to_host(found), expected)
        assert_array_equal(others[0], -values)
    assert is_released(reference)


@pytest.mark.skipif(not SIMULATED, reason="it plays the driver")
@pytest.mark.parametrize("call", HOLDERS)
def test_a_foreign_array_is_held_until_its_kernels_end(monkeypatch, call):
    ended, j = threading.Event(), vo.to_device(np.ones(4, np.float32))
    monkeypatch.setattr(devices.driver, "cuStreamQuery", lambda stream: (not ended.is_set(),))
    monkeypatch.setattr(devices.driver, "cuEventSynchronize", lambda event: ended.wait(30))
    found, reference = call(j, vo.to_device(np.ones(4, np.float32))), weakref.ref(j)
    del j
    assert reference() is not None
    ended.set()
    assert is_released(reference)
    assert_array_equal(vo.to_host(found), [0.25] * 4)
