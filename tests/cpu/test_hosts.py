"""Programs that use threads and processes of their own, each in a new interpreter, on both of Numba's usual layers."""

import sys
import textwrap
import time
from pathlib import Path

import numba
import pytest

import visionops as vo
from tests.helpers.support import run_python
from visionops.cpu.runtime import kernels, threads

pytestmark = pytest.mark.slow

DETECTION = """
    import visionops as vo
    detector = vo.Detector(vo.load_model("people"))
    image = vo.io.images.read_image("examples/pedestrians.jpg")[180:440, 520:740].copy()
    def work(_=None):
        found = detector.detect(image)
        assert len(found)
        return found.boxes_xyxy.tobytes() + found.scores.tobytes()
"""
HOSTS_KERNEL = """
    import numba
    @numba.njit(parallel=True, nogil=True)
    def own(count):
        total = 0
        for i in numba.prange(count):
            total += i % 7
        return total
    own(10)
"""


@pytest.fixture(params=["omp", "workqueue"])
def run(request):
    return lambda *parts: run_python("".join(map(textwrap.dedent, parts)), 300, NUMBA_THREADING_LAYER=request.param)


def test_threads_and_children_give_the_same_bits_and_no_setting_changes(run):
    before = """
        import multiprocessing, os, warnings, joblib, numba, torch
        from concurrent.futures import ThreadPoolExecutor
        torch.set_num_threads(1)
        def settings():
            return multiprocessing.get_start_method(allow_none=True), torch.get_num_threads(), warnings.filters[:]
        start = settings()
    """
    script = """
        with ThreadPoolExecutor(8) as pool:
            results = set(pool.map(work, range(64)))
        assert settings() == start, (settings(), start)

        torch.set_num_threads(2)
        torch.ones(1 << 20).exp().sum()
        if not (child := os.fork()):
            os._exit(work() not in results)
        assert os.waitpid(child, 0)[1] == 0
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results |= set(pool.map(work, range(4)))
        for backend in ("loky", "threading"):
            results |= set(joblib.Parallel(2, backend=backend)(joblib.delayed(work)() for _ in range(4)))
        options = {"num_workers": 2, "collate_fn": work, "multiprocessing_context": "fork"}
        results |= set(torch.utils.data.DataLoader(range(4), **options))
        print(len(results))
    """
    pytest.importorskip("torch")
    assert run(before, DETECTION, script) == "1"


def test_beside_the_hosts_own_parallel_kernel_and_its_compiler(run):
    script = """
        import multiprocessing, threading
        expected, busy = work(), True
        def keep_busy():
            while busy:
                own(10**6)
                numba.njit(lambda x: x + 1)(1)
        (thread := threading.Thread(target=keep_busy, daemon=True)).start()
        for _ in range(3):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply(work) == work() == expected
        busy = False
        thread.join()
        print("done")
    """
    assert run(HOSTS_KERNEL, DETECTION, script) == "done"


def test_a_first_import_inside_a_forked_child(run):
    script = f"""
        import os
        if not (child := os.fork()):
            exec({textwrap.dedent(DETECTION)!r})
            os._exit(not work())
        print(os.waitpid(child, 0)[1])
    """
    assert run(HOSTS_KERNEL, script) == "0"


def test_a_fork_beside_tbb_warns_of_nothing():
    if not list(Path(sys.prefix, "lib").glob("libtbb.so*")):
        pytest.skip("tbb is not installed")
    script = """
        import numba, os, tempfile
        os.dup2((errors := tempfile.TemporaryFile()).fileno(), 2)
        expected = work()
        if not (child := os.fork()):
            os._exit(work() != expected)
        print(numba.threading_layer(), os.waitpid(child, 0)[1], os.fstat(2).st_size)
    """
    code = textwrap.dedent(DETECTION) + textwrap.dedent(script)
    assert run_python(code, LD_LIBRARY_PATH=str(Path(sys.prefix, "lib"))) == "tbb 0 0"


def test_a_process_on_one_core_ends_after_a_fork():
    if not list(Path(sys.prefix, "lib").glob("libtbb.so*")):
        pytest.skip("tbb is not installed")
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import numpy as np, visionops as vo
        total = vo.const(2, 1 << 20).sum()
        if not (child := os.fork()):
            os._exit(0)
        print(total, os.waitpid(child, 0)[1])
    """
    assert run_python(textwrap.dedent(script), 100, LD_LIBRARY_PATH=str(Path(sys.prefix, "lib"))) == "2097152 0"


def test_a_lone_worker_wakes_no_pool_and_a_stall_moves_work_off_it(photo, monkeypatch):
    if (allowed := threads.worker_count()) < 2 or numba.threading_layer() != "omp":
        pytest.skip("needs two threads on OpenMP")
    expected, variant, teams = vo.detect_people(photo), kernels.Kernel._variant, []

    def spied(*own):
        return lambda *args: (teams.append(threads.worker_count()), variant(*own)(*args))

    def teams_of(image):
        teams.clear()
        vo.resize(image, (88, 88), channel_axis=-1)
        return set(teams)

    with monkeypatch.context() as patch:
        patch.setattr(kernels.Kernel, "_variant", spied)
        monkeypatch.setattr(threads, "_contended_until", 0.0)
        assert (teams_of(photo[:170, :170].copy()), teams_of(photo)) == ({1}, {allowed})
        monkeypatch.setattr(threads, "_CONTENDED_SECONDS", 1e6)
        threads.in_numba_pool(time.sleep, 0.05)
        assert teams_of(photo) == {1}
    assert (vo.detect_people(photo), threads.worker_count()) == (expected, allowed)
