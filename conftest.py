"""Chooses between a real GPU and Numba's simulator, which must happen before anything imports Numba."""

import os


def _has_gpu():
    from cuda.bindings import driver

    try:
        return not driver.cuInit(0)[0]
    except RuntimeError:  # no driver
        return False


os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "0" if _has_gpu() else "1")


def pytest_report_header():
    return "CUDA kernels run " + ("in the simulator" if os.environ["NUMBA_ENABLE_CUDASIM"] == "1" else "on a GPU")
