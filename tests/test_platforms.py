"""Branches for systems and cards that are not at hand, run with stand-ins."""

import errno
import os
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import visionops as vo
from tests.helpers.support import Device, random_model, run_python
from visionops.io import destinations
from visionops.ops.dispatch.arrays import cuda_module
from visionops.pipeline import journal


def test_outputs_on_a_drive_that_numbers_every_file_zero(tmp_path, monkeypatch):
    for name in ("photo.jpg", "results.json"):
        (tmp_path / name).touch()
    real = Path.stat
    monkeypatch.setattr(Path, "stat", lambda *args, **more: os.stat_result((real(*args, **more)[0], 0, *[1] * 8)))
    destinations.prepare([tmp_path / "results.json"], [tmp_path / "photo.jpg"], overwrite=True)
    with pytest.raises(ValueError, match="is one of the inputs"):
        destinations.prepare([tmp_path / ".." / tmp_path.name / "photo.jpg"], [tmp_path / "photo.jpg"], overwrite=True)


def test_a_file_that_windows_will_not_replace_is_kept_and_no_draft_is_left(tmp_path, monkeypatch):
    """That is one that another program has open, or a read-only one."""
    (path := tmp_path / "model.npz").write_bytes(b"earlier")
    path.chmod(0o444)

    def refuse(draft, target):
        assert draft.stat().st_mode & 0o200, "Windows cannot remove a read-only file"
        raise PermissionError(errno.EACCES, "Access is denied", str(draft), None, str(target))

    monkeypatch.setattr(destinations, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(PermissionError, match=r"model\.npz"), destinations.replacing(path) as file:
        file.write(b"later")
    assert [own.read_bytes() for own in tmp_path.iterdir()] == [b"earlier"]


def test_a_lock_whose_file_cannot_be_removed_while_it_is_open(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "in use by another process", path)

    monkeypatch.setattr(journal, "os", types.SimpleNamespace(unlink=refuse))
    for _ in range(2):
        with journal.exclusive(path := tmp_path / "journal", path), pytest.raises(ValueError, match="another run"):
            journal.exclusive(path, path).__enter__()


@pytest.mark.slow
def test_a_system_with_no_fork_no_proc_and_a_coarse_clock():
    script = """
        import importlib, itertools, os, pathlib, sys, types
        import numba
        def missing(path, real=pathlib.Path.read_bytes):
            return open("/absent") if str(path).startswith("/proc") else real(path)
        import visionops as vo
        del os.fork, os.register_at_fork
        pathlib.Path.read_bytes, sys.platform = missing, "win32"
        threads = importlib.reload(sys.modules["visionops.cpu.runtime.threads"])
        sys.platform = "linux"
        # A call of 15 ms, within which the thread's clock does not tick.
        threads.time = types.SimpleNamespace(perf_counter=itertools.count(1, 0.015).__next__, thread_time=float)
        threads.in_numba_pool(int)
        print(threads._contended_until, threads.worker_count() == numba.get_num_threads(), vo.const(2, 1 << 20).sum())
    """
    assert run_python(textwrap.dedent(script)) == "0.0 True 2097152"


@pytest.mark.cuda
def test_a_gpu_without_memory_pools(rng, monkeypatch):
    gpu, streams = Device("cuda"), cuda_module("runtime.streams")
    image = gpu.put(rng.integers(0, 256, (18, 25) if gpu.slow else (300, 400, 3), np.uint8))
    models = [random_model(rng, (1, 1))] if gpu.slow else [vo.load_model("people"), vo.load_model("people-inria")]
    detector = vo.Detector(models, threshold=0.001, levels_per_octave=2, border=0)
    expected, small = detector.detect(image), gpu.get(vo.resize(image, (3, 4), channel_axis=None))
    vo.release_memory()  # each table must be freed as it was allocated
    with monkeypatch.context() as patch:
        patch.setattr(streams, "has_pools", lambda device: False)
        patch.setattr(streams, "_pool", lambda *args: pytest.fail("a pool was used"))
        for _ in range(3):  # the last is replayed
            assert detector.detect(image) == expected
            assert_array_equal(gpu.get(vo.resize(image, (3, 4), channel_axis=None)), small)
        vo.release_memory()
    assert len(expected)


@pytest.mark.slow
def test_a_card_that_is_too_old_for_the_installed_compiler():
    script = """
        from numba.cuda.cudadrv import nvrtc
        from visionops.cuda.runtime import kernels
        nvrtc.get_supported_ccs = lambda: [(7, 5), (8, 0)]
        kernels._require_compiler_for((7, 5))
        try:
            kernels._require_compiler_for((6, 1))
        except RuntimeError as error:
            print(error)
    """
    said = run_python(textwrap.dedent(script), NUMBA_ENABLE_CUDASIM="0")
    assert "capability 6.1" in said
    assert said.endswith('pip install ".[cuda12]"')
