"""``cv2.HOGDescriptor``."""

import functools
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.compat.opencv import ordering
from visionops.compat.opencv.inputs import MAX_PADDING, StrideAndPadding, read_grid, read_image, read_rows
from visionops.detection.builtin import opencv_vector
from visionops.geometry import scan_plan
from visionops.geometry.pyramid import Levels
from visionops.geometry.scan_plan import Table
from visionops.io import opencv_models
from visionops.ops.dispatch.arrays import Operand
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.dispatch.views import View
from visionops.ops.hog import pixel_votes, window_blocks
from visionops.ops.pixels import Images
from visionops.ops.scan import scan_windows
from visionops.ops.transfer import to_host
from visionops.ops.windows import score_windows
from visionops.postprocess.decoding import Hits
from visionops.postprocess.opencv import rectangles
from visionops.postprocess.opencv.grouping import group
from visionops.postprocess.opencv.meanshift import group_by_density
from visionops.scalar import borders, resampling
from visionops.structures.model import Model, blocks_in_window
from visionops.structures.opencv_settings import Settings
from visionops.support import arguments
from visionops.support.arguments import FilePath, Pair

_SAMPLING = scan_plan.Sampling(resampling.OPENCV_LINEAR, borders.REFLECT)
_SEARCHED_VALUES = 1 << 24  # of the blocks of listed windows, at a time
_NOTHING: tuple[Any, Any] = ((), ())


def _setting(name: str) -> property:
    return property(lambda self: getattr(self._settings, name))


class HOGDescriptor:
    """HOG descriptors and linear detection with the arithmetic and the results of ``cv2.HOGDescriptor``.

    It takes no arguments, the name of a file, or OpenCV's settings in order or by their keywords, from ``_winSize``
    to ``_signedGradient``. As in OpenCV, gamma correction is on with no arguments and off by default with any.

    Examples
    --------
    >>> hog = HOGDescriptor()
    >>> hog.setSVMDetector(hog.getDefaultPeopleDetector())
    >>> hog.detectMultiScale(np.zeros((240, 320, 3), np.uint8), winStride=(8, 8), scale=1.05)
    ((), ())
    """

    winSize, blockSize, blockStride, cellSize, nbins, derivAperture = map(_setting, Settings._fields[:6])
    winSigma, histogramNormType, L2HysThreshold, gammaCorrection, nlevels, signedGradient = map(
        _setting, Settings._fields[6:]
    )

    def __init__(self, *args: Any, **keywords: Any) -> None:
        if "filename" in keywords or (args and isinstance(args[0], str | os.PathLike)):
            self.load(*args, **keywords)
            return
        for name in keywords:
            if name[:1] != "_" or name[1:] not in Settings._fields:
                raise TypeError(f"the keywords are {', '.join('_' + key for key in Settings._fields)}; got {name}")
        given = {name[1:]: value for name, value in keywords.items()}
        self._become(Settings(*args, **given).checked() if args or given else Settings(gammaCorrection=True), ())

    def _become(self, settings: Settings, vector: Any) -> None:
        model, spec = settings.model(vector), settings.spec()  # either may raise, and then nothing has changed
        self._settings, self._spec, self._model, self._vector_size = settings, spec, model, np.size(vector)
        self._window, self._blocks = settings.window_shape, blocks_in_window(spec, settings.window_shape)

    @property
    def svmDetector(self) -> Any:
        """The detector's values as they were set, or ``()``."""
        return self._model.to_opencv()[: self._vector_size] if self._model else ()

    @staticmethod
    def getDefaultPeopleDetector() -> NDArray[np.float32]:
        """Return OpenCV's people weights for a 64x128 window, with the bias last."""
        return opencv_vector("people")

    @staticmethod
    def getDaimlerPeopleDetector() -> NDArray[np.float32]:
        """Return OpenCV's people weights for a 48x96 window, with the bias last."""
        return opencv_vector("daimler")

    def getDescriptorSize(self) -> int:
        """Return the length of one window's descriptor."""
        return math.prod(self._blocks) * self._spec.block_length

    def getWinSigma(self) -> float:
        """Return the width of the Gaussian over a block."""
        return self._spec.effective_sigma

    def checkDetectorSize(self) -> bool:
        """Return whether the detector fits the descriptor, as one that was accepted does."""
        return self._vector_size in (0, self.getDescriptorSize(), self.getDescriptorSize() + 1)

    def setSVMDetector(self, svmdetector: Any) -> None:
        """Set the weights, optionally followed by a bias. An empty array clears them; a refused one changes nothing."""
        self._become(self._settings, () if svmdetector is None else to_host(svmdetector))

    def save(self, filename: FilePath, objname: str = "") -> None:
        """Write the settings and the detector as XML, YAML or JSON, by the extension."""
        opencv_models.write(filename, self._settings, self.svmDetector, objname)

    def load(self, filename: FilePath, objname: str = "") -> bool:
        """Take the settings and the detector from a file's entry, by default the first. A failure raises."""
        self._become(*opencv_models.read(filename, objname)[:2])
        return True

    @untraced
    def compute(
        self, img: Any, winStride: Pair | None = None, padding: Pair | None = None, locations: Any = None
    ) -> Any:
        """Return the descriptors of all windows, or of those at (x, y) `locations`, as one flat float32 array."""
        source, view = read_image(img)
        grid = read_grid(winStride, padding, self._spec.cell_shape, self._spec.block_stride)
        if locations is None or not len(corners := read_rows(locations, "locations", "x, y")[:, ::-1]):
            return ordering.on_grid(source, view, self._spec, self._blocks, grid)
        outside = corners[~grid.holds(corners, view.shape[1:3], self._window)]
        if len(outside):
            raise ValueError(
                f"the window at location {tuple(outside[0, ::-1].tolist())} leaves the image, which is "
                f"{view.shape[2]} wide and {view.shape[1]} high with a padding of {grid.padding[::-1]}"
            )
        return ordering.at_corners(source, view, self._spec, self._blocks, grid.padding, corners)

    @untraced
    def computeGradient(
        self,
        img: Any,
        grad: Any = None,
        angleOfs: Any = None,
        paddingTL: Pair | None = None,
        paddingBR: Pair | None = None,
    ) -> tuple[Any, Any]:
        """Return each pixel's two float32 votes and their uint8 bins. `grad` and `angleOfs` are filled if they fit."""
        source, view = read_image(img)
        before, after = (
            (0, 0) if size is None else arguments.pair(size, name, 0, MAX_PADDING)[::-1]
            for size, name in ((paddingTL, "paddingTL"), (paddingBR, "paddingBR"))
        )
        return pixel_votes(source, view, self._spec, before, after, grad, angleOfs)

    @untraced
    def detect(
        self,
        img: Any,
        hitThreshold: float = 0.0,
        winStride: Pair | None = None,
        padding: Pair | None = None,
        searchLocations: Any = None,
    ) -> tuple[Any, Any]:
        """Return the (x, y) corners and the scores of the hits at the image's own scale, or ``((), ())``."""
        source, view = read_image(img)
        grid = read_grid(winStride, padding, self._spec.cell_shape, self._spec.block_stride)
        threshold = arguments.real(hitThreshold, "hitThreshold")
        corners = read_rows(searchLocations, "searchLocations", "x, y")[:, ::-1]
        if self._model is None:
            return _NOTHING
        if len(corners):
            corners = corners[grid.holds(corners, view.shape[1:3], self._window)]
            scores = self._scores_at(source, view, self._model, grid, corners)
            corners, scores = corners[scores >= threshold], scores[scores >= threshold]
        else:
            hits = _scan(source, view, (view.shape[1:3],), self._model, threshold, grid)
            corners, scores = np.stack([hits.top, hits.left], axis=1), hits.margin
        return (corners[:, ::-1].astype(np.int32), scores) if len(scores) else _NOTHING

    def _scores_at(
        self, source: Operand, view: View, model: Model, grid: StrideAndPadding, corners: Table
    ) -> NDArray[Any]:
        scores, some = np.empty(len(corners)), max(_SEARCHED_VALUES // self.getDescriptorSize(), 1)
        for start in range(0, len(corners), some):
            own = corners[start : start + some]
            blocks = source.empty((len(own), *self._blocks, self._spec.block_length), np.float32)
            window_blocks(source, view, self._spec, grid.padding, own, blocks.view)
            scores[start : start + some] = to_host(score_windows(blocks.array, model)).ravel()
        return scores

    @untraced
    def detectMultiScale(
        self,
        img: Any,
        hitThreshold: float = 0.0,
        winStride: Pair | None = None,
        padding: Pair | None = None,
        scale: float = 1.05,
        groupThreshold: float | None = None,
        useMeanshiftGrouping: bool = False,
        *,
        finalThreshold: float | None = None,
    ) -> tuple[Any, Any]:
        """Return (x, y, width, height) windows grouped over all scales, and their weights, or ``((), ())``.

        `groupThreshold` is 2 by default. `finalThreshold` is its name in older versions of OpenCV.
        """
        source, view = read_image(img)
        grid = read_grid(winStride, padding, self._spec.block_stride, self._spec.block_stride)
        if groupThreshold is not None and finalThreshold is not None:
            raise TypeError("groupThreshold and finalThreshold are one argument; give either")
        least = finalThreshold if groupThreshold is None else groupThreshold
        least = 2.0 if least is None else arguments.real(least, "groupThreshold", -(2**31), 2**31)
        by_density = arguments.flag(useMeanshiftGrouping, "useMeanshiftGrouping")
        threshold, size = arguments.real(hitThreshold, "hitThreshold"), view.shape[1:3]
        factor = arguments.real(scale, "scale", -1e9, 1e9)
        scales, levels = _levels(size, self._window, factor, self._settings.nlevels)
        if self._model is None:
            return _NOTHING
        hits = _scan(source, view, levels, self._model, threshold, grid)
        if not len(hits.margin):
            return _NOTHING
        windows = rectangles.rectangles(hits.level, hits.top, hits.left, scales, self._window)
        if by_density:
            boxes, weights = group_by_density(
                windows, hits.margin, scales[hits.level], np.array(self.winSize, float), least
            )
        else:
            boxes, weights, _ = group(windows, hits.margin, int(least))
        boxes, weights = rectangles.visible(boxes, weights, size)
        return (boxes, weights) if len(boxes) else _NOTHING


def _scan(
    source: Operand, view: View, levels: tuple[Pair, ...], model: Model, threshold: float, grid: StrideAndPadding
) -> Hits:
    with Images(source, view) as images:
        return scan_windows(images, Levels(levels), [model], [threshold], *grid, _SAMPLING)[0]


@functools.lru_cache(maxsize=64)
def _levels(size: Pair, window: Pair, factor: float, most: int) -> tuple[NDArray[Any], tuple[Pair, ...]]:
    scales, levels = [1.0], [size]
    while len(levels) < most and factor > 1:
        scale = scales[-1] * factor  # a running product, whose rounding a power would not share
        level = round(size[0] / scale), round(size[1] / scale)
        if level[0] < window[0] or level[1] < window[1]:
            break
        scales.append(scale)
        levels.append(level)
    return np.array(scales), tuple(levels)
