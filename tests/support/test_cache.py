"""The compile cache never runs the wrong code, and its absence never fails a call."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers.support import ROOT, run_python

pytestmark = pytest.mark.slow

# Suppression compiles fastest.
NMS = """
    import visionops as vo
    from numba.core import event
    with event.install_recorder("numba:compile") as compiled:
        kept = len(vo.nms(vo.Detections([[0, 0, 9, 9], [0, 0, 9, 8]], [1, 2])))
    print(kept, bool(compiled.buffer))
"""


@pytest.fixture
def installed(tmp_path):
    """Return a copy of the package, and the line that makes a script use it."""
    shutil.copytree(ROOT / "visionops", tmp_path / "visionops", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "visionops", f"    import sys; sys.path.insert(0, {str(tmp_path)!r})"


def test_a_second_process_compiles_nothing_and_a_damaged_cache_heals(tmp_path):
    def run():
        return run_python(NMS, NUMBA_CACHE_DIR=str(tmp_path))

    assert [run(), run()] == ["1 True", "1 False"]
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert [run(), run(), run()][::2] == ["1 True", "1 False"]


def test_processes_that_start_cold_together_cannot_swap_their_code(tmp_path):
    def run(dtypes):
        code = f"""
            import numpy as np, visionops as vo
            for dtype in {dtypes}:
                print(*vo.minmax(np.array([-3, 5, -1], dtype), batch_dims=0))
        """
        return [float(word) for word in run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).split()]

    dtypes = ["i2", "f4", "f4", "f8"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, ([dtype] for dtype in dtypes))) == [[-3, 5]] * 4
    assert run(dtypes) == [-3, 5] * 4
    # A swap needs two signatures under one index.
    assert len(list(tmp_path.rglob("*.nbi"))) == len(list(tmp_path.rglob("*.nbc"))) > 1


def test_an_edit_in_another_file_is_never_stale(installed, tmp_path):
    package, prelude = installed
    script = """
    import numpy as np
    from visionops.postprocess import regression
    box = np.array([[0.0, 0, 8, 8]])
    print(regression.boxes_to_crops(np.zeros(1, int), box, 16.0, (100, 100), (16, 16))[0][0, 1])
    """
    assert run_python(prelude + script, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == "200"
    source = package / "support" / "arguments.py"
    source.write_text(source.read_text().replace("MAX_SIDE = 2**24", "MAX_SIDE = 150"))
    assert run_python(prelude + script, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == "150"


def test_an_edit_in_a_subfolder_compiles_afresh(installed, tmp_path):
    package, prelude = installed
    source = package / "cpu" / "deep" / "er" / "helpers.py"
    source.parent.mkdir(parents=True)
    runs = []
    for text in ("LIMIT = 1", "LIMIT = 1", "LIMIT = 2"):
        source.write_text(text)
        runs.append(run_python(prelude + NMS, NUMBA_CACHE_DIR=str(tmp_path / "cache")))
    assert runs == ["1 True", "1 False", "1 True"]


def test_nowhere_to_write(installed):
    package, prelude = installed
    (package / "cpu" / "__pycache__").touch()  # a file in the folder's place stops root too
    nowhere = {"HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null", "NUMBA_CACHE_DIR": ""}
    assert run_python(prelude + NMS, **nowhere) == "1 True"
    assert not list(package.rglob("*.nbi"))


@pytest.mark.parametrize("version", ["numba.version_info.short", "(9, 9)"])
def test_any_numba_compiles_our_kernels_and_then_the_hosts(tmp_path, version):
    script = f"""
        import numba, numpy as np
        numba.version_info = numba.version_info._replace(short={version})
        import visionops as vo
        ours = vo.score_windows(np.ones((3, 3, 36), np.float32), vo.Model(np.ones((3, 3, 36)), 1)).item()

        @numba.njit(parallel=True)
        def theirs(x):
            return max(min(divmod(len(x), 7)), 1) + (x * x).sum()

        print(ours, theirs(np.arange(4.0)))
    """
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) == "325.0 15.0"


def test_ctrl_c_within_the_compiler_arrives_and_harms_nothing(tmp_path):
    script = """
        import signal, sys
        import visionops as vo

        def interrupt(frame, event, argument):
            if frame.f_code.co_name == "_object_compiled_hook":  # LLVM calls this, and no exception gets out of it
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        sys.setprofile(interrupt)
        for _ in range(2):
            try:
                print(*vo.minmax([3, 5, 4], batch_dims=0))
            except KeyboardInterrupt:
                print("interrupted", signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) == "interrupted True\n3 5"


@pytest.mark.parametrize("first", [0, 700])
def test_compiling_leaves_the_garbage_collector_as_it_was(tmp_path, first):
    script = f"""
        import gc
        import visionops as vo

        gc.set_threshold({first}, 5)
        vo.minmax([3, 5, 4], batch_dims=0)
        print(*gc.get_threshold()[:2])
    """
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) == f"{first} 5"
