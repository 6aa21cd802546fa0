"""dlib's own fHOG, built from its headers: its Python package does not expose the features."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HEADER = Path("/usr/include/dlib/image_transforms/fhog.h")  # Debian's libdlib-dev
_SOURCE = """
#include <cstring>
#include <dlib/array2d.h>
#include <dlib/image_transforms/fhog.h>

template <typename Pixel>
static void describe(const void* pixels, long rows, long columns, int cell, float* out) {
    static dlib::array2d<Pixel> image;
    static dlib::array2d<dlib::matrix<float, 31, 1>> cells;
    if (pixels) {
        image.set_size(rows, columns);
        std::memcpy(&image[0][0], pixels, rows * columns * sizeof(Pixel));
    }
    dlib::extract_fhog_features(image, cells, cell);
    if (out) for (const auto& each : cells) out = std::copy(each.begin(), each.end(), out);
}

// Without pixels it takes the last ones, and without `out` it keeps its result, so that neither copy is timed.
extern "C" void fhog(const void* pixels, int rows, int columns, int channels, int cell, float* out) {
    (channels == 1 ? describe<unsigned char> : describe<dlib::rgb_pixel>)(pixels, rows, columns, cell, out);
}
"""


def is_installed():
    return HEADER.exists() and shutil.which("g++") is not None


@functools.cache
def library(*flags):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-shared", "-fPIC", "-w", *flags, "-xc++", "-", "-o", path := f"{folder}/peer.so", "-ldlib"]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        return ctypes.CDLL(path)


def fhog(image, cell, flags=("-O1",)):
    image = np.ascontiguousarray(np.atleast_3d(image), np.uint8)
    out = np.full((*(int(side / cell + 0.5) - 2 for side in image.shape[:2]), 31), np.nan, np.float32)
    library(*flags).fhog(image.ctypes, *image.shape, cell, out.ctypes)
    return out
