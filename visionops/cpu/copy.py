"""Copying between layouts on the CPU."""

import numpy as np

from visionops.cpu.kernel import Array


def copy(source: Array, target: Array) -> None:
    """Copy between arrays of one shape and dtype, in any layouts."""
    np.copyto(target, source)
