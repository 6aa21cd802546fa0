import dataclasses
import json
import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from typer.testing import CliRunner

import visionops as vo
from tests.helpers.support import PHOTO, ROOT, detect, needs_gpu
from visionops.cli import app
from visionops.ops.dispatch.arrays import cuda_module


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PHOTO, "street.jpg")
    return tmp_path


def test_boxes_are_printed_saved_and_drawn(fast_device, folder, photo):
    expected = vo.detect_people(photo)
    result = detect("street.jpg", "--device", fast_device.name, "--json", "new/people.json", "--draw", "drawn")
    assert result.exit_code == 0
    title, _, *rows = result.stdout.splitlines()
    assert title == f"street.jpg: {len(expected)} people"
    assert_allclose(np.loadtxt(rows)[:, :4], expected.boxes_xyxy, atol=0.5)

    (record,) = json.loads((folder / "new" / "people.json").read_text())
    assert (record["image"], record["width"], record["height"]) == ("street.jpg", 768, 576)
    assert_allclose([found["box_xyxy"] for found in record["detections"]], expected.boxes_xyxy, atol=0.006)
    assert_allclose([found["score"] for found in record["detections"]], expected.scores, atol=1e-5)

    left, top, _, bottom = expected.boxes_xyxy[0].astype(int)
    red, green, _ = np.asarray(Image.open("drawn/street.jpg"))[top:bottom, left].mean(axis=0)
    assert green > red + 80


def test_options_reach_the_detector(photo):
    expected = vo.detect_people(photo, threshold=0.2, min_height=60, max_height=90)
    result = detect("street.jpg", "--threshold", 0.2, "--min-height", 60, "--max-height", 90)
    assert_allclose(np.loadtxt(result.stdout.splitlines()[2:])[:, :4], expected.boxes_xyxy, atol=0.5)
    refused = detect("street.jpg", "--threshold", 7)
    assert (refused.exit_code, refused.stderr) == (2, "error: threshold must be from 0 to 1, got 7.0\n")


def test_bad_files_are_named_and_the_rest_go_on(folder):
    (folder / "notes.jpg").write_text("not a picture")
    (folder / "cut.jpg").write_bytes(PHOTO.read_bytes()[:5000])
    bad = ["notes.jpg", "cut.jpg"]
    result = detect(*bad, "street.jpg", "--json", "people.json", "--quiet")
    assert result.exit_code == 1
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == bad
    assert ["error" in record for record in json.loads((folder / "people.json").read_text())] == [True] * 2 + [False]


@pytest.mark.parametrize("inputs", [["stret.jpg"], ["street.jpg", "*.png"], ["album"], ["notes.txt"], ["bad.jpg"]])
def test_a_mistyped_input_touches_nothing(folder, inputs):
    (folder / "album").mkdir()
    for name in ("album/a.txt", "notes.txt", "bad.jpg", "out.jsonl"):
        (folder / name).write_text("precious")
    before = sorted(folder.rglob("*"))
    result = detect(*inputs, "-o", "out.jsonl", "--overwrite")
    assert (result.exit_code, inputs[-1] in result.stderr) == (2, True)
    assert ((folder / "out.jsonl").read_text(), sorted(folder.rglob("*"))) == ("precious", before)


def test_several_models_all_run(photo, people):
    models = [vo.load_model("people"), dataclasses.replace(people, class_id=3)]
    for model, name in zip(models, ("a.npz", "b.npz"), strict=True):
        vo.save_model(model, name)
    expected = vo.Detector(models).detect(photo)
    rows = np.loadtxt(
        detect("street.jpg", "--model", "a.npz", "--model", "b.npz").stdout.splitlines()[2:], usecols=range(6)
    )
    assert set(rows[:, 5]) == {0, 3}
    assert_allclose(rows[:, :4], expected.boxes_xyxy, atol=0.5)


def test_what_pillow_reads_is_read_and_the_rest_is_counted(folder):
    for name, kind in (("a.tga", "TGA"), ("b.pnm", "PPM"), ("c.jpe", "JPEG"), ("d.dng", "TIFF")):
        Image.new("RGB", (9, 9)).save(name, kind)
    Image.new("RGB", (9, 9)).save("preview.dng", "TIFF", tiffinfo={254: 1})
    (folder / "a.txt").touch()
    result = detect(".")
    assert (result.exit_code, "5 images" in result.stderr) == (0, True)
    assert "2 other files skipped (.txt, .dng)" in result.stderr


def test_disabling_the_jit_is_one_clear_error():
    command = [sys.executable, "-m", "visionops", "detect", PHOTO]
    done = subprocess.run(
        command, cwd=ROOT, env={**os.environ, "NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n"), "NUMBA_DISABLE_JIT" in done.stderr) == (2, 1, True)


def test_equal_names_are_drawn_apart(folder):
    names = ["a/x.png", "b/X.png", "b/x.bmp", "b/x-2.png"]
    for number, name in enumerate(names, 1):
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("L", (number, 1)).save(name)
    assert detect(*names, "--draw", "drawn").exit_code == 0
    widths = {path.name: Image.open(path).width for path in (folder / "drawn").iterdir()}
    assert widths == {"x.jpg": 1, "X-3.jpg": 2, "x-4.jpg": 3, "x-2.jpg": 4}


@pytest.mark.parametrize("output", [("--draw", "."), ("--json", "street.jpg"), ("--json", "link.json")])
def test_an_input_is_never_overwritten(folder, output):
    (folder / "link.json").symlink_to("street.jpg")
    result = detect("street.jpg", *output, "--overwrite")
    assert result.exit_code == 2
    assert "is one of the inputs" in result.stderr
    assert (folder / "street.jpg").read_bytes() == PHOTO.read_bytes()


def test_an_earlier_result_is_replaced_only_on_request(folder):
    earlier = folder / "people.json"
    earlier.write_text("precious")
    earlier.chmod(0o600)
    assert "pass --overwrite" in detect("street.jpg", "--json", earlier).stderr
    assert earlier.read_text() == "precious"
    assert detect("street.jpg", "--json", earlier, "--overwrite").exit_code == 0
    assert json.loads(earlier.read_text())[0]["detections"]
    assert earlier.stat().st_mode & 0o777 == 0o600


def test_file_names_stay_text():
    name = "[red] café \x1b[2J.png"
    Image.new("L", (1, 1)).save(name)
    assert detect(name).stdout == "[red] café \\x1b[2J.png: 0 people\n"


def test_a_missing_gpu_is_one_clear_error():
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "visionops", "detect", PHOTO, PHOTO, "--device", "cuda"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: no usable NVIDIA GPU")
    assert done.stderr.count("\n") == 1


def test_info_says_what_to_install(monkeypatch):
    module = sys.modules["visionops.cli.info"]
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setattr(module, "driver_version", lambda: None)
    text = CliRunner().invoke(app, ["info"], catch_exceptions=False).stdout
    for part in (vo.__version__, np.__version__, "Threads", "no NVIDIA driver", 'pip install ".[dask]"'):
        assert part in text

    def missing(name):
        raise ImportError("No module named 'numba_cuda'")

    monkeypatch.setattr(module, "cuda_module", missing)
    for version, card, advice in (
        ((11, 8), (8, 6), "update it"),
        ((12, 4), (8, 6), '".[cuda12]"'),
        ((13, 0), (7, 5), '".[cuda13]"'),
        ((13, 0), (7, 0), '".[cuda12]"'),
    ):
        monkeypatch.setattr(module, "oldest_card", lambda card=card: card)
        monkeypatch.setattr(module, "driver_version", lambda version=version: version)
        assert advice in module.gpu_state()


@needs_gpu
def test_info_names_the_gpu():
    assert sys.modules["visionops.cli.info"].gpu_state().startswith("NVIDIA")
    assert sys.modules["visionops.cli.info"].oldest_card() == cuda_module("runtime.kernels").capability(0)


@pytest.mark.parametrize(("options", "times"), [([], [1, 0]), (["--quiet"], [0, 0])])
def test_compiling_is_announced_once_and_only_when_it_happens(folder, monkeypatch, caplog, options, times):
    detect("street.jpg")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder / "cache"))
    said = []
    for _ in times:
        monkeypatch.setattr("visionops.cpu.network.head._find_hits._dispatcher", None)  # the quickest to compile
        said.append(detect("street.jpg", *options).stderr.count("Compiling kernels"))
    assert said == times
    assert options or "visionops.compilation" in {record.name for record in caplog.records}
