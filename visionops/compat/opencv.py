"""A replacement for ``cv2.HOGDescriptor`` that gives OpenCV 4's numbers, on the host or a GPU.

Names, argument order and (width, height) sizes are OpenCV's.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops import arguments, pyramid, rules
from visionops.arguments import Pair
from visionops.cpu.grouping import group
from visionops.detection.builtin import load_model
from visionops.model import Model, window_grid
from visionops.ops.arrays import Operand, View, operand, reshape, restride
from visionops.ops.hog import padded_blocks
from visionops.ops.images import photos
from visionops.ops.outputs import produce
from visionops.ops.scan import Hits, scan
from visionops.spec import HogSpec

MAX_LEVELS = 4096
_SAMPLING = pyramid.Sampling(rules.OPENCV_LINEAR, rules.REFLECT)


def HOGDescriptor_getDefaultPeopleDetector() -> NDArray[np.float32]:
    """Return OpenCV's people weights for a 64x128 window, with the bias last."""
    return load_model("opencv-people").to_opencv()


class HOGDescriptor:
    """HOG descriptors and linear detection with the arithmetic and the results of ``cv2.HOGDescriptor``.

    Arguments that are left out take OpenCV's defaults. As there, gamma correction is on with no arguments and
    off with any. Sizes are checked at once.

    Examples
    --------
    >>> hog = HOGDescriptor()
    >>> hog.setSVMDetector(HOGDescriptor_getDefaultPeopleDetector())
    >>> hog.detectMultiScale(np.zeros((240, 320, 3), np.uint8), winStride=(8, 8), scale=1.05)
    ((), ())
    """

    getDefaultPeopleDetector = staticmethod(HOGDescriptor_getDefaultPeopleDetector)

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self._configure(*args, **(keywords if args or keywords else {"_gammaCorrection": True}))
        self._model: Model | None = None

    def _configure(
        self,
        _winSize: Pair = (64, 128),
        _blockSize: Pair = (16, 16),
        _blockStride: Pair = (8, 8),
        _cellSize: Pair = (8, 8),
        _nbins: int = 9,
        _derivAperture: int = 1,
        _winSigma: float = -1.0,
        _histogramNormType: int = 0,
        _L2HysThreshold: float = 0.2,
        _gammaCorrection: bool = False,
        _nlevels: int = 64,
        _signedGradient: bool = False,
    ) -> None:
        # The aperture and the norm type have no effect in OpenCV either.
        self._window = _flipped(_winSize, "winSize")
        self._spec = HogSpec(
            _flipped(_cellSize, "cellSize"),
            _flipped(_blockSize, "blockSize"),
            _flipped(_blockStride, "blockStride"),
            _nbins,
            signed=_signedGradient,
            gamma=_gammaCorrection,
            clip=_L2HysThreshold,
            sigma=_winSigma if arguments.real(_winSigma, "winSigma") > 0 else None,
        )
        self._window_blocks = window_grid(self._spec, self._window)
        self._most_levels = arguments.integer(_nlevels, "nlevels", highest=MAX_LEVELS)

    def getDescriptorSize(self) -> int:
        """Return the length of one window's descriptor."""
        return math.prod(self._window_blocks) * self._spec.block_length

    def setSVMDetector(self, svmdetector: Any) -> None:
        """Set the weights, optionally followed by a bias. An empty array clears them; a refused one changes nothing."""
        empty = np.size(svmdetector) == 0
        self._model = None if empty else Model.from_opencv(svmdetector, window_shape=self._window, spec=self._spec)

    def compute(self, img: Any, winStride: Pair | None = None, padding: Pair | None = None) -> Any:
        """Return the descriptors of all windows, end to end, as a flat float32 array of the kind of `img`."""
        source, view = _read(img)
        stride, border = self._grid(winStride, padding, self._spec.cell_shape)
        padded = (view.shape[1] + 2 * border[0], view.shape[2] + 2 * border[1])
        if padded[0] < self._window[0] or padded[1] < self._window[1]:
            raise ValueError(
                f"img must hold a window of {arguments.size_text(self._window)} pixels (rows x columns), "
                f"got {arguments.size_text(padded)} with its padding"
            )
        spec, (step, dilation) = pyramid.common_pitch(self._spec, stride)
        blocks = operand(padded_blocks(source, view, spec, border), "blocks")
        _, row, column, item = blocks.view.strides
        rows, columns = ((padded[axis] - self._window[axis]) // stride[axis] + 1 for axis in (0, 1))
        # Windows run along a row first. Blocks in a window, and cells in a block, run down a column first.
        shape = (rows, columns, *self._window_blocks[::-1], *spec.cells[::-1], spec.bins)
        within = (column * dilation[1], row * dilation[0], spec.bins * item, spec.cells[1] * spec.bins * item, item)
        windows = restride(blocks.view, shape, (row * step[0], column * step[1], *within))

        def fill(out: View) -> None:
            source.backend.copy(windows, reshape(out, shape))

        return produce(source, None, (math.prod(shape),), np.float32, fill)

    def detect(
        self, img: Any, hitThreshold: float = 0.0, winStride: Pair | None = None, padding: Pair | None = None
    ) -> tuple[Any, Any]:
        """Return the (x, y) corners and the scores of the hits at the image's own scale, or ``((), ())``."""
        source, view = _read(img)
        grid = self._grid(winStride, padding, self._spec.cell_shape)
        hits = self._scan(source, view, (view.shape[1:3],), hitThreshold, grid)
        if hits is None:
            return (), ()
        return np.stack([hits.left, hits.top], axis=1).astype(np.int32), hits.margin.astype(np.float64)

    def detectMultiScale(
        self,
        img: Any,
        hitThreshold: float = 0.0,
        winStride: Pair | None = None,
        padding: Pair | None = None,
        scale: float = 1.05,
        groupThreshold: float = 2.0,
    ) -> tuple[Any, Any]:
        """Return (x, y, width, height) windows grouped over all scales, and their best scores, or ``((), ())``."""
        source, view = _read(img)
        grid = self._grid(winStride, padding, self._spec.block_stride)
        least = int(arguments.real(groupThreshold, "groupThreshold", -(2**31), 2**31))
        rows, columns = view.shape[1:3]
        scales, levels = self._levels(rows, columns, arguments.real(scale, "scale", -1e9, 1e9))
        hits = self._scan(source, view, levels, hitThreshold, grid)
        if hits is None:
            return (), ()
        windows = np.empty((len(hits.level), 4))
        windows[:, 0], windows[:, 1], windows[:, 2:] = hits.left, hits.top, self._window[::-1]
        candidates = np.rint(windows * np.array(scales)[hits.level, None]).astype(np.int64)
        boxes, scores = group(candidates, hits.margin.astype(np.float64), least)
        corners = np.maximum(boxes[:, :2], 0)
        sizes = np.minimum(boxes[:, :2] + boxes[:, 2:], (columns, rows)) - corners
        visible = (sizes > 0).all(axis=1)
        if not visible.any():
            return (), ()
        return np.hstack([corners, sizes])[visible].astype(np.int32), scores[visible]

    def _grid(self, stride: Pair | None, padding: Pair | None, default: Pair) -> tuple[Pair, Pair]:
        """Return the stride and the padding that OpenCV would use, as (rows, columns)."""
        unset = stride is None or arguments.pair(stride, "winStride", 0) == (0, 0)
        steps = default if unset else _flipped(stride, "winStride")
        asked = (0, 0) if padding is None else arguments.pair(padding, "padding", -(2**31), 2**16)[::-1]
        # This rounds up to the grid only where its pitch is a power of two, but equal calls must give equal grids.
        rows, columns = (
            (max(pixels, 0) + pitch - 1) & -pitch
            for pixels, pitch in zip(asked, map(math.gcd, steps, self._spec.block_stride), strict=True)
        )
        return steps, (rows, columns)

    def _levels(self, rows: int, columns: int, factor: float) -> tuple[list[float], tuple[Pair, ...]]:
        scales, levels = [1.0], [(rows, columns)]
        while factor > 1 and len(levels) < self._most_levels:
            scale = scales[-1] * factor  # a running product, whose rounding a power would not share
            level = round(rows / scale), round(columns / scale)
            if level[0] < self._window[0] or level[1] < self._window[1]:
                break
            scales.append(scale)
            levels.append(level)
        return scales, tuple(levels)

    def _scan(
        self, source: Operand, view: View, levels: tuple[Pair, ...], threshold: float, grid: tuple[Pair, Pair]
    ) -> Hits | None:
        threshold, model = arguments.real(threshold, "hitThreshold"), self._model
        if model is None:
            return None
        (hits,) = scan(source, view, levels, [model], [threshold], *grid, _SAMPLING)
        return hits if len(hits.margin) else None


def _flipped(size: Any, name: str) -> Pair:
    width, height = arguments.pair(size, name, highest=pyramid.MAX_SIDE)
    return height, width


def _read(image: Any) -> tuple[Operand, View]:
    source = operand(image, "img")
    shape = source.view.shape
    if source.view.dtype != np.uint8:
        raise TypeError(f"img must be a uint8 array, got {'None' if image is None else source.view.dtype}")
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or not source.view.size:
        raise ValueError(f"img must be shaped (rows, columns) or (rows, columns, 1 or 3) and not empty, got {shape}")
    return source, photos(source, False, "img")
