"""Fitting a network."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import shapes
from visionops.ops.network import network_inputs

torch = pytest.importorskip("torch")
pytest.importorskip("sklearn")

from visionops.training.muon import Muon  # noqa: E402
from visionops.training.network import architecture, distillation, fitting, loss, mosaics, pool, stepping  # noqa: E402
from visionops.training.torch_network import TorchNetwork  # noqa: E402

TRAIN, NEW = shapes.scenes(0, 40), shapes.scenes(1, 40)
QUICK = {"network": True, "steps": 6, "batch_size": 2, "progress": False}


@pytest.mark.slow
def test_it_finds_a_new_kind_of_object_in_new_images(fast_device, capsys):
    model = vo.train(TRAIN, network=True, steps=250, batch_size=4, device=fast_device.name, name="cart", class_id=3)
    assert "After 50 of 250 steps the loss is" in capsys.readouterr().err
    scored = vo.evaluate(model, NEW, progress=False)
    assert scored.ap50 > 0.9
    assert min(scored.at(model.threshold).precision, scored.at(model.threshold).recall) > 0.7
    assert (model.name, set(vo.Detector(model).detect(NEW[0][0]).class_ids)) == ("cart", {3})


def test_learning_goes_on_after_the_full_rate(fast_device, rng):
    """A short run, or a resumed one, captures its CUDA graph while the share is the integer 1."""
    network = TorchNetwork(architecture.architecture(), rng, fast_device.name)
    stepper, weights = stepping.Stepper(network, 8, False), network.state()["tensors"][0]
    images = torch.from_numpy(rng.integers(0, 256, (2, 3, mosaics.SIDE, mosaics.SIDE), np.uint8)).to(fast_device.name)
    for share in (1, 1, 1, 1, 1, 0.5):
        before = weights.clone()
        stepper.step(mosaics.Samples(images, np.zeros((0, 7)), None), share, rng)
        assert not torch.equal(weights, before)


def test_the_kernels_agree_with_torch(fast_device, rng, photo):
    network, image = TorchNetwork(architecture.architecture(), rng), photo[None, 100:420, 400:728] / np.float32(255)
    blocks, colours = map(torch.from_numpy, network_inputs(image))
    for _ in range(5):  # so that the weights and the normalisation's statistics are not those of the start
        network.descend(sum((output - 1).square().mean() for output in network.forward(blocks, colours * 255)), 1)
    network.round_to_half()
    outputs = network.forward(blocks, colours * 255, learning=False)
    margins, boxes, _ = (part[0].detach() for part in loss.decode(outputs, architecture.STRIDES))
    margins = margins[:, 0]
    model = vo.NetworkModel(network.network(), object_sizes=(1, 4096))
    found = vo.Detector(model, threshold=0, overlap=1, clip=False).detect(fast_device.put(image[0]))
    nearest = np.abs(found.boxes_xyxy[:, None] - boxes.numpy()).max(axis=2).argmin(axis=0)
    assert_allclose(found.boxes_xyxy[nearest], boxes, atol=0.01)
    assert_allclose(found.scores[nearest], margins.sigmoid(), atol=1e-5)
    assert sum(np.array_equal(own.weights, own.weights.astype(np.float16)) for own in model.network.layers) == 33


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_steps_as_torchs_does(fast_device, rng, shape):
    start, *gradients = torch.tensor(rng.normal(size=(4, *shape)), dtype=torch.float32, device=fast_device.name)
    ours, theirs = start.clone(), start.clone()
    optimisers = (
        Muon([ours], 0.1, 0.1),
        torch.optim.Muon([theirs], 0.1, 0.1, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        ours.grad = theirs.grad = gradient
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()  # theirs is rounded to bfloat16


@pytest.fixture
def short_rounds(monkeypatch):
    """Three rounds, and a pool through which the pictures pass."""
    monkeypatch.setattr(fitting, "_LEAST_ROUND", 2)
    monkeypatch.setattr(fitting, "_REFRESH", 1)
    monkeypatch.setattr(fitting, "_SAMPLES_A_PICTURE", 1)
    monkeypatch.setattr(pool, "HOST_BYTES", 3 * 3 * pool.SIDE**2)


def interrupted(path, monkeypatch):
    def step(self, *args, real=stepping.Stepper.step):
        if self._taken == 3:
            raise KeyboardInterrupt
        real(self, *args)

    with monkeypatch.context() as patch:
        patch.setattr(stepping.Stepper, "step", step)
        with pytest.raises(KeyboardInterrupt):
            vo.train(TRAIN[:12], path, name="cart", **QUICK)


@pytest.mark.usefixtures("short_rounds")
def test_a_resumed_run_gives_the_same_file_and_another_seed_does_not(tmp_path, monkeypatch):
    state = torch.get_rng_state()
    vo.train(TRAIN[:12], tmp_path / "whole.npz", name="cart", **QUICK)
    vo.train(TRAIN[:12], tmp_path / "other.npz", name="cart", seed=1, **QUICK)
    interrupted(tmp_path / "resumed.npz", monkeypatch)
    vo.train(TRAIN[:12], tmp_path / "resumed.npz", name="cart", resume=True, **QUICK)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert sorted(files) == ["other.npz", "resumed.npz", "whole.npz"]
    assert files["other.npz"] != files["whole.npz"] == files["resumed.npz"]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.usefixtures("short_rounds")
def test_a_checkpoint_is_never_lost_or_misused(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="nothing to resume"):
        vo.train(TRAIN[:12], path := tmp_path / "model.npz", resume=True, **QUICK)
    interrupted(path, monkeypatch)
    saved = (checkpoint := tmp_path / "model.npz.checkpoint").read_bytes()
    with pytest.raises(ValueError, match="holds an interrupted run"):
        vo.train(TRAIN[:12], path, **QUICK)
    for examples, options in ((TRAIN[:13], {}), (TRAIN[:12], {"seed": 1})):
        with pytest.raises(ValueError, match="other boxes or options"):
            vo.train(examples, path, resume=True, **QUICK, **options)
    assert checkpoint.read_bytes() == saved
    checkpoint.write_bytes(saved[:1000])
    with pytest.raises(ValueError, match="damaged"):
        vo.train(TRAIN[:12], path, resume=True, **QUICK)


@pytest.mark.parametrize("options", [{"second_stage": True}, {"rounds": 1}, {"spec": vo.HogSpec(bins=4)}])
def test_a_windows_options_are_refused(options):
    with pytest.raises(ValueError, match="for a linear window"):
        vo.train(TRAIN, **QUICK, **options)


@pytest.mark.parametrize("shape", [(200, 300), (700, 500), (900, 2500)])
def test_a_mosaics_boxes_lie_on_their_objects(fast_device, rng, shape):
    image, box = np.zeros((*shape, 3), np.uint8), (shape[1] - 150, 30, shape[1] - 60, 80)
    image[box[1] : box[3], box[0] : box[2], 0] = 255
    pictures = list(pool.pictures_of(vo.Example(image, [box], shape=shape)))
    assert (len(pictures) > 1) == (shape[1] == 2500)  # shrinking it to one square would leave a box 10 pixels tall
    (source := pool.Pool(pictures, fast_device.name)).advance(0)
    images, regions, _ = mosaics.draw_mosaics(source, 80, True, rng)
    red = (images[:, 0].int() - images[:, 1]).cpu().numpy() > 127
    inner, outer = np.zeros((2, *red.shape), bool)
    for sample, left, top, right, bottom, *_ in regions.round().astype(int):
        inner[sample, top + 2 : max(bottom - 2, 0), left + 2 : max(right - 2, 0)] = True
        outer[sample, max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = True
    assert inner.sum() > 10_000
    assert_array_equal(red | inner, red)
    assert_array_equal(red & outer, red)


def test_an_ignore_region_teaches_nothing_and_an_object_raises_its_score():
    outputs = [torch.zeros((1, 8, 16, 5), requires_grad=True)]
    regions = torch.tensor([[0, 8, 8, 24, 24, 1, 0], [0, 56, -20, 200, 200, 0, 0], [0] * 7], dtype=torch.float32)
    loss.detection_loss(*loss.decode([outputs[0] - torch.tensor([4, 0, 0, 0, 0])], [8]), regions).backward()
    pushes = -outputs[0].grad[0, ..., 0].sign()
    assert (pushes[1:3, 1:3] == 1).all()
    assert (pushes[4:, :7] == -1).all()
    assert (pushes[:, 8:] == 0).all()


def test_boxes_that_do_not_fit_a_batch_are_not_learnt_as_background(rng):
    regions = np.column_stack([np.arange(50) // 49, np.tile([0, 0, 9, 9, 1, 0], (50, 1))])
    rows = stepping._in_rows(regions, 20, 2, rng)
    assert rows.shape == (20, 7)
    assert [0, 0, 0, mosaics.SIDE, mosaics.SIDE, 0, 0] in rows.tolist()


def colours(pictures):
    """A teacher whose features are the pixels."""
    return pictures


def test_a_teachers_features_lie_on_their_pixels(fast_device, rng):
    pictures = []
    for index in range(12):
        shape = tuple(rng.integers(250, 512, 2).tolist())
        image = vo.resize(np.uint8(rng.integers(0, 256, (4, 4, 3))), shape, channel_axis=-1)
        pictures += pool.pictures_of(vo.Example(image, [(9, 9, 99, 99)] * (index % 2), shape=shape))
    (source := pool.Pool(pictures, fast_device.name, colours)).advance(0)
    # Unreduced, the features can be compared with the pixels.
    for slot, (rows, columns) in enumerate(source.extents):
        own = source.planes[slot : slot + 1, :, :rows, :columns].float()
        source.features[slot, :3] = torch.nn.functional.interpolate(own, (32, 32), mode="area")
        source.features[slot, 3] = 1
    images, _, features = mosaics.draw_mosaics(source, 40, True, rng)
    at_positions = torch.nn.functional.avg_pool2d(images.float(), 8, distillation.STRIDE)
    inside = features[:, 3] > 0.999
    assert inside.float().mean() > 0.5
    assert (features[:, :3] - at_positions).abs().amax(1)[inside].mean() < 2  # four pixels off gives about 6


def test_a_network_learns_its_teachers_features_and_is_saved_without_them(fast_device, rng):
    pictures = [
        pool.Picture(vo.Example(image, boxes, shape=image.shape[:2]), image.shape[:2], 0, 0)
        for image, boxes in TRAIN[:8]
    ]
    (source := pool.Pool(pictures, fast_device.name, colours)).advance(0)
    network, samples = (
        TorchNetwork(architecture.architecture(distilled=True), rng, fast_device.name),
        mosaics.draw_mosaics(source, 2, True, rng),
    )

    def distance():
        blocks, means = network_inputs(samples.images.permute(0, 2, 3, 1).contiguous())
        predicted = network.forward(blocks, means.float())[-1]
        return distillation.distillation_loss(predicted, samples.features.permute(0, 2, 3, 1).float()).item()

    before, stepper = distance(), stepping.Stepper(network, 64, False)
    for _ in range(15):
        stepper.step(samples, 1, rng)
    assert distance() < before - 0.2
    assert len(network.network().layers) == len(architecture.architecture())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"teacher": "dino"}, TypeError, "callable"),
        ({"teacher": colours, "network": False}, ValueError, "needs network"),
        ({"teacher": lambda pictures: pictures.flatten(1)}, ValueError, "channels, rows, columns"),
        ({"teacher": lambda pictures: pictures * np.nan}, ValueError, "finite"),
    ],
)
def test_a_bad_teacher_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        vo.train(TRAIN[:4], **QUICK | options)
