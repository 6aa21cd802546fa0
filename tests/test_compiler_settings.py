"""Other compiler settings, each in an interpreter of its own."""

from tests.support import run_python


def test_no_kernel_leaves_its_arrays():
    script = """
        import pytest
        names = ("hog", "windows", "scan", "detections", "resize", "minmax", "softmax", "pad", "const", "skimage")
        files = [f"tests/test_{name}.py" for name in (*names, "opencv_surface", "second_stage")]
        varied = "any_geometry or any_window or any_scan or any_padding or any_layout or any_arguments or around"
        single = "every_row_length or every_size or many_times or large_shapes or gradients or locations or mean_shift"
        on_cpu = f"{varied} or {single} or budget or float32 and (every_kernel or matches)"
        chosen = f"cpu and ({on_cpu} or composed) or nms or rectangles or groups or a_crop"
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
