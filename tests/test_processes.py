"""Threads, fork, the compile cache and other compiler settings, each in an interpreter of its own."""

import pytest
from numba.core import event

import visionops as vo
from tests.support import run_python

# Resizing compiles fastest, and goes through the decorator that every kernel uses.
SETUP = """
        import multiprocessing, numba, numpy as np, visionops as vo
        from concurrent.futures import ThreadPoolExecutor
        image = np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8)
        def work(_=None):
            return vo.resize(image, (333, 333)).tobytes()
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_forked_children_give_the_same_bits(layer):
    script = """
        with ThreadPoolExecutor(8) as pool:
            results = set(pool.map(work, range(200)))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results |= set(pool.map_async(work, range(4)).get(60))
        print(len(results))
    """
    assert run_python(SETUP + script, NUMBA_THREADING_LAYER=layer) == "1"


def test_the_hosts_start_method_stays_unset():
    assert run_python(SETUP + "        work(); print(multiprocessing.get_start_method(allow_none=True))") == "None"


def test_a_second_process_compiles_nothing_and_a_damaged_cache_heals(tmp_path):
    script = """
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            vo.nms(vo.Detections([[0, 0, 1, 1]], [1]))
        print(bool(compiled.buffer))
    """

    def compiles():
        return run_python(SETUP + script, NUMBA_CACHE_DIR=str(tmp_path))

    assert [compiles(), compiles()] == ["True", "False"]
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert [compiles(), compiles(), compiles()][::2] == ["True", "False"]


def test_a_new_size_or_layout_compiles_nothing(photo):
    vo.detect_people(photo)
    with event.install_recorder("numba:compile") as compiled:
        for image in (photo[:333], photo[..., 0].copy(), photo[:200, :90].copy()):
            vo.detect_people(image, min_height=50, stride=4)
    assert not compiled.buffer


def test_no_kernel_leaves_its_arrays():
    script = """
        import pytest
        names = ("hog", "windows", "scan", "detections", "resize", "minmax", "softmax", "pad", "const", "skimage")
        files = [f"tests/test_{name}.py" for name in (*names, "opencv_surface")]
        varied = "any_geometry or any_window or any_scan or any_padding or any_layout or any_arguments or around"
        single = "every_row_length or every_size or many_times or large_shapes or gradients or locations or mean_shift"
        on_cpu = f"{varied} or {single} or budget or float32 and (every_kernel or matches)"
        chosen = f"cpu and ({on_cpu}) or nms or rectangles"
        raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", chosen, *files]))
    """
    # An exception inside Numba's own thread pool can be lost; this layer runs the serial twins.
    assert " passed" in run_python(script, NUMBA_BOUNDSCHECK="1", NUMBA_THREADING_LAYER="workqueue")


def test_a_processor_with_no_fused_multiply_add_and_no_float16():
    script = """
        import pytest
        files = [f"tests/test_{name}.py" for name in ("hog", "softmax", "const", "skimage")]
        chosen = "cpu and (blocks_match or every_row_length or rounds_as_numpy or edge_of_a_bin)"
        raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", chosen, *files]))
    """
    assert " passed" in run_python(script, NUMBA_CPU_NAME="generic")
