"""The geometry and arithmetic of a HOG descriptor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.support import arguments
from visionops.support.arguments import Pair, size_text

NORMS = ("l2-hys", "l2", "l1", "l1-sqrt")
METHODS = ("opencv", "skimage")
MAX_BLOCK_SIDE = 1024
MAX_BLOCK_LENGTH = 65536
MAX_BINS = 1024
_SKIMAGE_NORMS = ("L1", "L1-sqrt", "L2", "L2-Hys")
_FROM_CELL: Any = None  # a spec that has been made holds a pair in its place


@dataclass(frozen=True)
class HogSpec:
    """How pixels become HOG blocks. The default is the arithmetic of ``cv2.HOGDescriptor()``.

    Sizes are (rows, columns) in pixels; one integer means a square.

    Parameters
    ----------
    cell_shape
        The area that one histogram covers.
    block_shape
        The area that is normalised together; a whole number of cells. None means 2x2 of them.
    block_stride
        The distance between blocks. It need not be a multiple of the cell. None means one cell.
    bins
        Orientations per histogram.
    signed
        Spread the bins over 360 degrees rather than 180.
    gamma
        Take the square root of each pixel first.
    norm
        ``"l2-hys"``, ``"l2"``, ``"l1"`` or ``"l1-sqrt"``.
    clip
        The cap between the two steps of L2-Hys.
    sigma
        Width of the Gaussian over a block. None means the block's height plus width, over 8.
    method
        ``"opencv"`` shares a vote between two bins and the cells around. ``"skimage"`` gives all of it to one bin of
        one cell, as scikit-image does; `from_skimage` sets that up.

    Examples
    --------
    >>> HogSpec().block_length, HogSpec().block_grid((128, 64))
    (36, (15, 7))
    >>> HogSpec(cell_shape=6).block_shape
    (12, 12)
    """

    cell_shape: Pair = (8, 8)
    block_shape: Pair = _FROM_CELL
    block_stride: Pair = _FROM_CELL
    bins: int = 9
    signed: bool = False
    gamma: bool = True
    norm: str = "l2-hys"
    clip: float = 0.2
    sigma: float | None = None
    method: str = "opencv"

    def __post_init__(self) -> None:
        arguments.choice(self.method, "method", METHODS)
        side = MAX_BLOCK_SIDE if self.method == "opencv" else 2**24
        cell = arguments.pair(self.cell_shape, "cell_shape", highest=side)
        block = (2 * cell[0], 2 * cell[1]) if self.block_shape is None else self.block_shape
        stride = cell if self.block_stride is None else self.block_stride
        checked = {
            "cell_shape": cell,
            "block_shape": arguments.pair(block, "block_shape", highest=side),
            "block_stride": arguments.pair(stride, "block_stride", highest=side),
            "bins": arguments.integer(self.bins, "bins", highest=MAX_BINS),
            "signed": arguments.flag(self.signed, "signed"),
            "gamma": arguments.flag(self.gamma, "gamma"),
            "clip": arguments.positive(self.clip, "clip"),
            "sigma": None if self.sigma is None else arguments.positive(self.sigma, "sigma"),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        arguments.choice(self.norm, "norm", NORMS)
        if self.block_shape[0] % self.cell_shape[0] or self.block_shape[1] % self.cell_shape[1]:
            raise ValueError(
                f"block_shape must be a whole number of cells, got {size_text(self.block_shape)} pixels "
                f"with cells of {size_text(self.cell_shape)}"
            )
        if self.block_length > MAX_BLOCK_LENGTH:
            raise ValueError(f"a block may hold at most {MAX_BLOCK_LENGTH} values, got {self.block_length}")
        if self.method == "skimage":
            if self.signed or self.sigma is not None:
                raise ValueError("method 'skimage' has no signed bins and no sigma")
            if self.block_stride[0] % self.cell_shape[0] or self.block_stride[1] % self.cell_shape[1]:
                raise ValueError(
                    f"method 'skimage' needs a block_stride of whole cells, got {size_text(self.block_stride)} pixels "
                    f"with cells of {size_text(self.cell_shape)}"
                )

    @classmethod
    def from_skimage(
        cls,
        orientations: int = 9,
        pixels_per_cell: Pair = (8, 8),
        cells_per_block: Pair = (3, 3),
        block_norm: str = "L2-Hys",
        transform_sqrt: bool = False,
    ) -> "HogSpec":
        """Return the spec that gives the features of ``skimage.feature.hog`` with these arguments.

        Examples
        --------
        >>> HogSpec.from_skimage(cells_per_block=(2, 2)).block_shape
        (16, 16)
        """
        arguments.choice(block_norm, "block_norm", _SKIMAGE_NORMS)
        cell, cells = (
            arguments.pair(pixels_per_cell, "pixels_per_cell"),
            arguments.pair(cells_per_block, "cells_per_block"),
        )
        block, bins = (
            (cell[0] * cells[0], cell[1] * cells[1]),
            arguments.integer(orientations, "orientations", highest=MAX_BINS),
        )
        return cls(cell, block, cell, bins, gamma=transform_sqrt, norm=block_norm.lower(), method="skimage")

    @property
    def cell_stride(self) -> Pair:
        """Whole cells between blocks, as (rows, columns)."""
        return self.block_stride[0] // self.cell_shape[0], self.block_stride[1] // self.cell_shape[1]

    @property
    def cells(self) -> Pair:
        """Cells in a block, as (rows, columns)."""
        return self.block_shape[0] // self.cell_shape[0], self.block_shape[1] // self.cell_shape[1]

    @property
    def block_length(self) -> int:
        """Values in a block. They run (cell row, cell column, bin)."""
        rows, columns = self.cells
        return rows * columns * self.bins

    @property
    def effective_sigma(self) -> float:
        """`sigma`, or the default that the block's size gives."""
        return sum(self.block_shape) / 8 if self.sigma is None else self.sigma

    def block_grid(self, image_shape: Pair) -> Pair:
        """Return the rows and columns of blocks that fit an image of (rows, columns) pixels."""
        rows, columns = image_shape
        if rows < self.block_shape[0] or columns < self.block_shape[1]:
            raise ValueError(
                f"the image is too small: it must be at least {size_text(self.block_shape)} to hold one block, "
                f"got {rows}x{columns}"
            )
        return (
            (rows - self.block_shape[0]) // self.block_stride[0] + 1,
            (columns - self.block_shape[1]) // self.block_stride[1] + 1,
        )

    def extent(self, grid: Pair) -> Pair:
        """Return the pixels that a grid of (rows, columns) blocks covers."""
        return (
            (grid[0] - 1) * self.block_stride[0] + self.block_shape[0],
            (grid[1] - 1) * self.block_stride[1] + self.block_shape[1],
        )

    def cell_weights(self, axis: int) -> NDArray[np.float32]:
        """Return how much each pixel of a block gives each cell along `axis`, shaped (cells, pixels).

        It is a Gaussian times a linear falloff from the cell's centre. As in OpenCV, the Gaussian peaks half
        a pixel past the middle of the block.
        """
        pixel = np.arange(self.block_shape[axis])
        cell = np.arange(self.cells[axis])[:, None]
        with np.errstate(over="ignore", under="ignore"):
            gaussian = np.exp(-0.5 * ((pixel - self.block_shape[axis] / 2) / self.effective_sigma) ** 2)
            falloff = np.maximum(0, 1 - np.abs((pixel + 0.5) / self.cell_shape[axis] - 0.5 - cell))
            return (gaussian * falloff).astype(np.float32)


def require_spec(spec: object) -> HogSpec:
    """Return `spec` if it is a `HogSpec`."""
    if not isinstance(spec, HogSpec):
        raise TypeError(f"spec must be a HogSpec, got {type(spec).__name__}")
    return spec
