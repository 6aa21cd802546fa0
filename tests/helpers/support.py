"""What several test files share."""

import os
import platform
import subprocess
import sys
import textwrap
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from typer.testing import CliRunner

import visionops as vo
from visionops.cli import app
from visionops.geometry import boxes
from visionops.structures.network import Layer, Network

ROOT = Path(__file__).parents[2]
PHOTO = ROOT / "examples" / "pedestrians.jpg"
DATA = Path(os.environ.get("VISIONOPS_DATA", ROOT.parent / "shared" / "data"))
SIMULATED = os.environ["NUMBA_ENABLE_CUDASIM"] == "1"
BLOCK_TOLERANCE = 1e-5
SCORE_TOLERANCE = 1e-4
# Where gradients nearly tie, OpenCV and scikit-image pick another channel on Arm. visionops picks as they do on x86.
PEERS_AGREE_IN_COLOUR = platform.machine() not in ("aarch64", "arm64")
REAL_DTYPES = [
    "bool",
    *(f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
]

# The people in PHOTO, model-labelled by DETR.
PEDESTRIANS = np.array(
    [
        [454, 302, 505, 420],
        [673, 211, 704, 298],
        [641, 305, 671, 412],
        [188, 144, 208, 212],
        [281, 432, 333, 576],
        [569, 199, 596, 289],
    ]
)

needs_gpu = pytest.mark.skipif(SIMULATED, reason="needs a GPU")


def data_folder(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"the {name} data is absent; VISIONOPS_DATA names the folder that holds it")
    return DATA / name


class _Strided:
    """Another layout over a device array's memory."""

    def __init__(self, base, offset, like):
        self.base = base
        interface = base.__cuda_array_interface__
        self.__cuda_array_interface__ = {
            **interface,
            "shape": like.shape,
            "strides": like.strides,
            "typestr": like.dtype.str,
            "data": (interface["data"][0] + offset, not like.flags.writeable),
        }


class Device:
    def __init__(self, name):
        self.name = name
        self.slow = name == "cuda" and SIMULATED

    def put(self, array):
        """Return `array` on this device, with the same strides."""
        if self.name == "cpu":
            return array
        if not array.size or (array.flags.c_contiguous and array.flags.writeable):
            return vo.to_device(array)
        low, high = np.lib.array_utils.byte_bounds(array)
        lowest = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
        memory = np.lib.stride_tricks.as_strided(lowest, ((high - low) // array.itemsize,), (array.itemsize,))
        return self.put_views(memory, array)[0]

    def put_views(self, memory, *views):
        """Return views of contiguous `memory` on this device, where they still share it."""
        if self.name == "cpu":
            return views
        base = vo.to_device(memory)
        return [_Strided(base, view.ctypes.data - memory.ctypes.data, view) for view in views]

    def get(self, array):
        assert isinstance(array, np.ndarray) == (self.name == "cpu"), "the result is on the wrong device"
        return vo.to_host(array)


def assert_filled(device, function, x, expected, shift=0, compare=None):
    """Call `function(x, out)` with both arrays `shift` items off alignment, and `out` poisoned between guards."""
    source = np.zeros(shift + x.size, x.dtype)
    source[shift:] = x.ravel()
    memory = np.full((32 + shift + expected.size) * expected.itemsize, 0xA5, np.uint8).view(expected.dtype)
    start, stop = 16 + shift, 16 + shift + expected.size
    (given,) = device.put_views(source, source[shift:].reshape(x.shape))
    out, whole = device.put_views(memory, memory[start:stop].reshape(expected.shape), memory)
    assert function(given, out) is out
    whole = device.get(whole)
    assert (np.delete(whole, np.s_[start:stop]).view(np.uint8) == 0xA5).all(), "the guards were overwritten"
    (compare or assert_same_bits)(whole[start:stop].reshape(expected.shape), expected)


def assert_same_bits(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if found.tobytes() != expected.tobytes():
        assert_array_equal(found, expected)
        assert found.dtype.char in "gG", "equal values have different bits"  # long doubles have unused bytes


def random_items(rng, shape, dtype):
    """Values over the whole range of an integer dtype, or floats of many sizes."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    values = rng.normal(size=shape) * 10 ** rng.uniform(-6, 3, shape)
    return np.asarray(values * (1 - 2j) if dtype.kind == "c" else values).astype(dtype)


def layouts(array):
    """Yield the values of `array` in layouts other than the contiguous one."""
    yield np.asfortranarray(array)
    yield np.flip(np.flip(array).copy())
    yield np.repeat(array, 2, axis=1)[:, ::2]
    frozen = array.copy()
    frozen.flags.writeable = False
    yield frozen


def random_model(rng, window_blocks, spec=vo.HogSpec(), **options):
    shape = (*window_blocks, spec.block_length)
    return vo.Model(rng.normal(size=shape) / np.sqrt(np.prod(window_blocks)), rng.normal(), spec=spec, **options)


def make_album(folder, photo, images=6, frames=12):
    """Save small crops of people as 0.png, 1.png and so on, and as a pan in clip.avi."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(images):
        Image.fromarray(photo[180:440, 520 - index % 50 : 740]).save(folder / f"{index}.png")
    if frames:
        pan = [photo[180:436, 520 - index % 50 :][:, :224] for index in range(frames)]
        write_video(folder / "clip.avi", pan, "mjpeg", rate=Fraction(25, 2), pix_fmt="yuvj420p")
    return folder


def write_video(
    path,
    frames,
    codec="libx264",
    *,
    rate=10,
    times=None,
    interlaced=False,
    colours=None,
    container_options=None,
    **settings,
):
    """`settings` are the encoder's. A keyframe comes every 25 frames."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate)
        encoder, formats = stream.codec_context, {2: "gray16le", 3: "rgb24", 4: "rgba"}
        encoder.height, encoder.width = frames[0].shape[:2]
        given = {"pix_fmt": "yuv420p", "gop_size": 25, "thread_count": 1, "bit_rate": frames[0].size * 40, **settings}
        for name, value in given.items():
            setattr(encoder, name, value)
        encoder.time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
        if codec == "libx264":
            encoder.options |= {"crf": "12", "preset": "veryfast", "sc_threshold": "0"}
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels.copy(), formats[2 if pixels.ndim == 2 else pixels.shape[2]])
            if colours:
                frame = frame.reformat(format="yuv420p", dst_colorspace=colours[0], dst_color_range=colours[1])
                encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
            if interlaced:
                graph = av.filter.Graph()
                source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=encoder.time_base)
                graph.link_nodes(source, graph.add("setfield", "tff"), graph.add("buffersink")).push(frame)
                frame = graph.pull()
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def detect(*args):
    return CliRunner().invoke(app, ["detect", *map(str, args)], catch_exceptions=False)


def assert_same_people(found, original):
    """Every clear person of the original picture is found, and nobody who is not at least faintly there."""
    clear, faint = (vo.detect_people(original, threshold=threshold).boxes_xyxy for threshold in (0.8, 0.1))
    assert len(clear) >= 4
    assert (boxes.iou(clear, found.boxes_xyxy).max(axis=1, initial=0) > 0.7).all()
    assert (boxes.iou(found.boxes_xyxy, faint).max(axis=1) > 0.5).all()


def run_python(code, timeout=600, **environment):
    """Run `code` in a new interpreter, which must end well, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    env = {**os.environ, **environment}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def random_network(rng, crop_shape, convolutions):
    """`convolutions` are (side, stride, padding, channels); a dense layer of outputs follows."""
    layers, (rows, columns), channels = [], vo.HogSpec().block_grid(crop_shape), 36
    for side, stride, padding, width in convolutions:
        weights = rng.normal(size=(side, side, channels, width)) / np.sqrt(side * side * channels / 2)
        layers.append(Layer(weights, rng.normal(size=width) / 4, stride, padding))
        rows, columns = ((size + 2 * padding - side) // stride + 1 for size in (rows, columns))
        channels = width
    weights = rng.normal(size=(rows, columns, channels, 5)) / np.sqrt(rows * columns * channels) * (1, *[0.1] * 4)
    return Network((*layers, Layer(weights, np.zeros(5), relu=False)))


def random_network_model(rng, widths=(20, 7), classes=1, **options):
    """A small feature pyramid with every kind of layer, and outputs at strides of 16 and 8."""
    fine, coarse = widths

    def layer(side, inputs, outputs, gain=1.0, **options):
        weights = rng.normal(size=(side, side, inputs, outputs)) * gain / np.sqrt(side * side * inputs)
        return Layer(weights, rng.normal(size=outputs) / 4, padding=(side - 1) // 2, **options)

    layers = [
        layer(2, 3, fine, 1 / 255, stride=2, source=1, relu=False),
        layer(1, 36, fine, 4, source=0, skip=2),
        layer(3, fine, coarse, stride=2),
        layer(3, coarse, coarse, skip=4),
        layer(1, fine, coarse, source=3, skip=5, enlarge=True),
        layer(1, coarse, classes + 4, 0.3, source=5, relu=False),
        layer(3, coarse, classes + 4, 0.3, source=6, relu=False),
    ]
    return vo.NetworkModel(Network(layers), **options)


def need_peers_in_colour():
    if not PEERS_AGREE_IN_COLOUR:
        pytest.skip("the peer's Arm build picks other channels than its x86 build")
