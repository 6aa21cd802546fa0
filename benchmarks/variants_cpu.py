"""fHOG beside dlib, MaskFeat's HOG beside torch, and the scikit-learn transformer, on one thread."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

import visionops as vo
from benchmarks.frames import frame
from benchmarks.report import Unavailable, cpu_name, require, setting, table
from benchmarks.timing import per_call
from benchmarks.variants import maskfeat_table
from tests.helpers import dlib_peer
from visionops.cpu.runtime.threads import limited_to

FLAGS = ("-O3", "-mavx2", "-DNDEBUG")
CASES = [(1080, 1920, 3, 8), (1080, 1920, 3, 4), (1080, 1920, 1, 8), (480, 640, 3, 8), (333, 517, 3, 5), (96, 96, 3, 4)]


def _fhog_table() -> str:
    rows = []
    for *size, channels, cell in CASES:
        image = frame(*size)[..., :channels].copy()
        ours = partial(vo.fhog, image, cell, channel_axis=-1)
        assert_allclose(ours(), dlib_peer.fhog(image, cell, FLAGS), atol=1e-5, rtol=0)
        theirs = partial(dlib_peer.library(*FLAGS).fhog, None, *image.shape, cell, None)
        slow, fast = per_call(theirs, ours, wait=id, sample_ms=50)
        name = f"{size[1]}x{size[0]} {'grey' if channels == 1 else 'colour'}"
        rows.append((name, cell, slow, fast, f"**{slow.median / fast.median:.1f}x**"))
    return table(("`fhog`", "Cell", "dlib, ms", "visionops, ms", "Speed-up"), rows)


def _transformer_table() -> str:
    features, photo = require("visionops.compat.sklearn").HogFeatures((128, 64)), frame(1080, 1920)
    sizes = np.random.default_rng(0).integers(50, 300, (1000, 2))
    batch = np.stack([photo[top : top + 128, left : left + 64] for top, left in sizes])
    forms = batch, list(batch), [photo[:rows, :columns].copy() for rows, columns in sizes]
    times = per_call(*(partial(features.fit_transform, form) for form in forms), wait=id, sample_ms=1)
    return table(
        ("`HogFeatures`, ms", "One array", "A list", "A list of mixed sizes"), [("1,000 images to 64x128", *times)]
    )


def run() -> str:
    if not dlib_peer.is_installed():
        raise Unavailable("it needs g++ and dlib's headers")
    require("torch").set_num_threads(1)
    with limited_to(1):
        return "\n\n".join([_fhog_table(), maskfeat_table("cpu"), _transformer_table(), setting(cpu_name(), "torch")])
