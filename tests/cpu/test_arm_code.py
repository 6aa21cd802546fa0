"""On 64-bit Arm the hot loops must be NEON vectors, with their register tiles in registers."""

import platform
import re
import textwrap

import pytest

from tests.helpers.support import run_python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "aarch64", reason="needs 64-bit Arm")]

# Numba shows code only where it has just made it.
ASSEMBLY = """
    import numpy as np, visionops as vo
    from visionops.cpu.runtime import kernels
    real = kernels.compile_variant
    def shown(function, *args):
        dispatcher = real(function, *args)
        print(f"@@{function.__name__}", *dispatcher.inspect_asm().values(), sep="\\n")
        return dispatcher
    kernels.compile_variant = shown
    image = np.zeros((200, 200, 3), np.uint8)
    vo.Detector([vo.load_model("people"), vo.load_model("opencv-people")]).detect(image)
    vo.fhog(image, channel_axis=-1), vo.softmax(np.ones((9, 999), np.float32)), vo.minmax(image, batch_dims=0)
"""


def innermost_loops(assembly):
    """Yield the instructions of each block that branches to its own label."""
    for label, body in re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+)", assembly, re.MULTILINE):
        if found := re.search(rf"\t(?:b\.\w+|cbn?z|tbn?z)\t.*{re.escape(label)}\n", body):
            yield body[: found.end()]


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    printed = run_python(textwrap.dedent(ASSEMBLY), 3000, NUMBA_CACHE_DIR=str(tmp_path_factory.mktemp("cache")))
    return {
        part.partition("\n")[0]: list(innermost_loops(part))
        for part in re.split("^@@", printed, flags=re.MULTILINE)[1:]
    }


@pytest.mark.parametrize(
    "kernel", ["_blocks", "_scores", "_colours", "_convolve", "_cells", "_features", "rows", "_extremes"]
)
def test_a_hot_kernel_has_a_loop_of_vectors(loops, kernel):
    assert max(len(re.findall(r"\bv\d+\.(?:4s|16b)", loop)) for loop in loops[kernel]) >= 30


@pytest.mark.parametrize(("kernel", "sums"), [("_convolve", 24), ("_scores", 24), ("_blocks", 20)])
def test_a_register_tile_does_not_spill(loops, kernel, sums):
    tiles = [loop for loop in loops[kernel] if len(re.findall(r"\tfmla\tv\d+\.4s", loop)) == sums]
    assert tiles
    assert not any("[sp" in loop for loop in tiles)
