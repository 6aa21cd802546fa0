import dataclasses
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers.support import ROOT, random_model, random_network, random_network_model
from visionops.structures.second_stage import SecondStage


@pytest.fixture
def model(rng):
    network = random_network(rng, (24, 16), [(2, 2, 1, 2)])
    stage = SecondStage(
        network,
        crop_shape=(24, 16),
        object_height=20.5,
        min_margin=-np.inf,
        overlap=0.4,
        mirror=False,
        calibration=(2, 1),
    )
    options = {"object_box": (1, 2, 9.5, 14), "class_id": -4, "name": "né\n\udc80", "threshold": 0.3, "min_height": 9}
    return random_model(rng, (2, 1), vo.HogSpec(bins=4, signed=True, sigma=3), second_stage=stage, **options)


def plain(value):
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return [plain(item) for item in value] if isinstance(value, tuple) else np.asarray(value).tolist()


def rewrite(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, changes.get(name.partition(".")[0], lambda same: same)(data))


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["model.npz", "model", "modèle.v2.bin"])
def test_a_round_trip_is_whole(model, tmp_path, name):
    for saved in (model, model.first_stage(), vo.Model(np.ones((1, 1, 81)), 0, spec=vo.HogSpec.from_skimage())):
        vo.save_model(saved, tmp_path / name)
        assert plain(vo.load_model(tmp_path / name)) == plain(saved)
        assert [path.name for path in tmp_path.iterdir()] == [name]
        assert_array_equal(np.load(tmp_path / name, allow_pickle=False)["weights"], saved.weights)


def test_format_1_opens_whole(tmp_path):
    """Every later release must open this file, and keep all that it says."""
    spec = {"cell_shape": [8, 8], "block_shape": [8, 8], "block_stride": [8, 4], "bins": 2, "signed": True}
    spec |= {"gamma": False, "norm": "l2", "clip": 0.3, "sigma": 2.0, "method": "opencv"}
    own = {"bias": -1.5, "object_box": [1, 0, 7, 8], "class_id": 2, "name": "old", "threshold": 0.4, "min_height": 6}
    stage = {"object_height": 12, "min_margin": -3, "overlap": 0.5, "second_look": -2, "mirror": True}
    stage |= {"size_penalty": 1.5, "calibration": [2, 1]}
    network = {"crop_shape": [16, 16], "layers": [{"stride": 1, "padding": 0}]}
    header = {"format": "visionops-model", "version": 1, **own, "spec": spec, "second_stage": stage | network}
    arrays = {"weights": np.ones((1, 1, 2)), "weights0": np.arange(180).reshape(1, 1, 36, 5), "bias0": np.arange(5)}
    with zipfile.ZipFile(tmp_path / "old.npz", "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", npy(array.astype("<f4")))
    layers = [[arrays["weights0"].tolist(), arrays["bias0"].tolist(), 1, 0, 0, None, False, False]]
    stage |= {"crop_shape": [16, 16], "network": {"layers": layers}}
    expected = {**own, "weights": [[[1, 1]]], "spec": spec, "second_stage": stage}
    assert plain(vo.load_model(tmp_path / "old.npz")) == expected | {"class_names": [], "max_height": None}


def test_format_2_opens_whole(tmp_path):
    """Every later release must open these files, and keep all that they say."""
    shared = {"class_id": 2, "name": "old", "threshold": 0.4, "min_height": 6}
    layer = {"stride": 1, "padding": 0, "source": 0, "skip": None, "enlarge": False, "relu": False}
    arrays = {"weights": np.ones((1, 1, 36)), "weights0": np.arange(216).reshape(1, 1, 36, 6), "bias0": np.arange(6)}
    network, window = {"object_sizes": [12, 300], "overlap": 0.3}, {"bias": -1.5, "object_box": [1, 0, 7, 8]}
    window |= {"spec": plain(vo.HogSpec()), "second_stage": None}
    layers = [[arrays["weights0"].tolist(), arrays["bias0"].tolist(), *layer.values()]]
    for own, stated, expected in (
        (network, {"head": "network", "layers": [layer]}, {"network": {"layers": layers}, "downscale": 1}),
        (window, {"head": "window"}, {"weights": arrays["weights"].tolist()}),
    ):
        with zipfile.ZipFile(tmp_path / "old.npz", "w") as archive:
            archive.writestr(
                "header.json", json.dumps({"format": "visionops-model", "version": 2} | shared | own | stated)
            )
            for name, array in arrays.items():
                archive.writestr(f"{name}.npy", npy(array.astype("<f4")))
        added = {"class_names": [], "max_height": None}
        assert plain(vo.load_model(tmp_path / "old.npz")) == shared | own | expected | added


@pytest.mark.parametrize("name", ["model.npz", "model.xml", "model.yml", "model.json"])
def test_a_class_name_and_the_range_of_heights_are_saved(people, tmp_path, name):
    if name != "model.npz":
        pytest.importorskip("cv2")
    vo.save_model(dataclasses.replace(people, class_names=['7: <é> "%20\n'], max_height=400), tmp_path / name)
    loaded = vo.load_model(tmp_path / name)
    assert (loaded.class_names, loaded.min_height, loaded.max_height) == (('7: <é> "%20\n',), 86, 400)


def test_a_networks_names_and_sizes_are_saved(tmp_path):
    model = dataclasses.replace(vo.load_model("people"), class_names=["人"], max_height=90, downscale=1.5)
    vo.save_model(model, tmp_path / "model.npz")
    assert plain(vo.load_model(tmp_path / "model.npz")) == plain(model)


def test_the_released_people_model_gives_the_boxes_that_it_gave(fast_device, photo):
    """The file is format 1 as it was released, and the figures are that release's."""
    path = ROOT / "visionops" / "detection" / "models" / "people-inria.npz"
    assert json.loads(np.load(path)["header.json"])["version"] == 1
    expected = np.array(
        [
            [671.233, 206.249, 706.509, 295.921, 0.99549],
            [566.582, 198.434, 596.51, 287.607, 0.9894],
            [640.324, 304.231, 670.691, 412.442, 0.9742],
            [452.132, 302.793, 488.383, 421.781, 0.91116],
            [282.882, 432.633, 329.353, 563.786, 0.90659],
            [187.811, 143.986, 206.495, 209.223, 0.65202],
        ]
    )
    found = vo.Detector(vo.load_model(path)).detect(fast_device.put(photo))
    assert_allclose(found.boxes_xyxy, expected[:, :4], atol=0.01)
    assert_allclose(found.scores, expected[:, 4], atol=1e-4)


def test_a_network_makes_a_whole_round_trip(rng, tmp_path):
    options = {"class_id": 3, "name": "né", "threshold": 0.3, "min_height": 9, "object_sizes": (8, 99), "overlap": 0.4}
    model = random_network_model(rng, classes=2, **options)
    halves = [layer._replace(weights=layer.weights.astype(np.float16)) for layer in model.network.layers]
    sizes = []
    for saved in (model, dataclasses.replace(model, network=vo.Network(halves))):
        vo.save_model(saved, tmp_path / "model.npz")
        assert plain(vo.load_model(tmp_path / "model.npz")) == plain(saved)
        sizes.append((tmp_path / "model.npz").stat().st_size)
    assert sizes[0] - sizes[1] == sum(layer.weights.nbytes for layer in halves)
    with pytest.raises(ValueError, match="a network, which OpenCV cannot run"):
        vo.save_model(model, tmp_path / "model.xml")


def test_damage_is_an_error_or_harmless(model, tmp_path, rng):
    vo.save_model(model, path := tmp_path / "model.npz")
    whole, refused = path.read_bytes(), 0
    flipped = (whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :] for at in range(len(whole)))
    for data in (*(whole[:size] for size in range(0, len(whole), 37)), *flipped):
        path.write_bytes(data)
        try:
            assert plain(vo.load_model(path)) == plain(model)
        except ValueError as error:
            refused += "model.npz is damaged" in str(error)
    assert refused > len(whole) * 0.8


class Payload:
    def __reduce__(self):
        return pytest.fail, ("a model file ran code",)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": lambda data: data.replace(b'"version": 3', b'"version": 4')}, "newer visionops.*format 4"),
        ({"header": lambda data: data.replace(b'"threshold"', b'"other"')}, "missing 'threshold'"),
        ({"header": lambda data: data.replace(b'"padding": 1', b'"padding": 99999')}, "padding"),
        ({"header": lambda data: b"[" * 100_000}, "damaged"),
        ({"header": lambda data: b"[]"}, "damaged"),
        ({"weights": lambda data: npy(np.array([Payload()]))}, "must hold float32"),
        ({"weights": lambda data: pickle.dumps(Payload())}, "damaged"),
        ({"weights": lambda data: data.replace(b"(2, 1, 16), }         ", b"(2000000000, 1, 16), }")}, "for its shape"),
        ({"bias0": lambda data: npy(np.float32([1, np.nan]))}, "finite"),
        ({"bias0": lambda data: bytes(1 << 28)}, "may hold 268,435,456 bytes"),
    ],
)
def test_a_wrong_file_is_named(model, tmp_path, changes, message):
    vo.save_model(model, tmp_path / "model.npz")
    rewrite(tmp_path / "model.npz", **changes)
    with pytest.raises(ValueError, match=message):
        vo.load_model(tmp_path / "model.npz")


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    (tmp_path / "model.npz").write_text("old")

    def full(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    with pytest.raises(OSError, match="No space"):
        vo.save_model(model, tmp_path / "model.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_opencv_gets_the_first_stage_only_when_asked(tmp_path, cv2):
    model = vo.load_model("people-inria")
    for export in (model.to_opencv, lambda: vo.save_model(model, tmp_path / "people.xml")):
        with pytest.raises(ValueError, match=r"second stage.*model\.first_stage\(\)"):
            export()
    assert not list(tmp_path.iterdir())
    vo.save_model(model.first_stage(), tmp_path / "people.xml")
    assert_array_equal(
        cv2.HOGDescriptor(str(tmp_path / "people.xml")).svmDetector.ravel(), model.first_stage().to_opencv()
    )


def test_the_people_model_is_small():
    assert (ROOT / "visionops" / "detection" / "models" / "people.npz").stat().st_size <= 2_500_000
