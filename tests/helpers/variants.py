"""Felzenszwalb's and MaskFeat's HOG in plain NumPy, written for clarity. It imports nothing from visionops."""

import numpy as np

_ANGLES = np.radians(20 * np.arange(9))
_DIRECTIONS = np.rint(1e4 * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]))  # whole, so that ties are exact


def nearest_direction(dx, dy):
    dots = np.stack([dx, dy], -1) @ _DIRECTIONS
    best = abs(dots).argmax(-1)
    return best + 9 * (np.take_along_axis(dots, best[..., None], -1)[..., 0] < 0)


def _shares(length, cell):
    """Return what each cell gets of each pixel that votes."""
    cells = int(length / cell + 0.5)
    pixels = np.arange(1, min(length, cells * cell) - 1)
    return np.maximum(0, 1 - abs((pixels + 0.5) / cell - 0.5 - np.arange(cells)[:, None]))


def fhog(image, cell):
    """`image` is on the scale 0..255."""
    values = np.atleast_3d(image).astype(float)
    down, across = _shares(values.shape[0], cell), _shares(values.shape[1], cell)
    values = values[: down.shape[1] + 2, : across.shape[1] + 2]
    dx, dy = values[1:-1, 2:] - values[1:-1, :-2], values[2:, 1:-1] - values[:-2, 1:-1]
    energy, early = dx * dx + dy * dy, across.shape[1] // 8 * 8
    channel = energy.argmax(axis=2)
    channel[:, :early] = energy.shape[2] - 1 - energy[:, :early, ::-1].argmax(axis=2)
    dx, dy, energy = (np.take_along_axis(own, channel[..., None], 2)[..., 0] for own in (dx, dy, energy))
    votes = np.sqrt(energy)[..., None] * (nearest_direction(dx, dy)[..., None] == np.arange(18))
    signed = np.einsum("ay,bx,yxk->abk", down, across, votes, optimize=True)
    unsigned = signed[..., :9] + signed[..., 9:]
    cells = (unsigned**2).sum(2)
    blocks = 1 / np.sqrt(cells[:-1, :-1] + cells[1:, :-1] + cells[:-1, 1:] + cells[1:, 1:] + 1e-4)
    scales = np.stack([blocks[1:, 1:], blocks[:-1, 1:], blocks[1:, :-1], blocks[:-1, :-1]], 2)[..., None]
    signed, unsigned = (np.minimum(own[1:-1, 1:-1, None] * scales, 0.2) for own in (signed, unsigned))
    return np.dstack([signed.sum(2) / 2, unsigned.sum(2) / 2, 0.2357 * signed.sum(3)])


def maskfeat(images, cell=8, bins=9, window=None):
    *leading, rows, columns = images.shape
    values = np.pad(images.astype(float), [(0, 0)] * len(leading) + [(1, 1)] * 2, "reflect")
    across, down = values[..., :-2] - values[..., 2:], values[..., :-2, :] - values[..., 2:, :]
    gx = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    gy = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    magnitudes, slots = np.hypot(gx, gy), np.floor(np.arctan2(gx, gy) / np.pi * bins) % bins
    if window:
        bell = np.exp(-0.5 * ((np.arange(window) - (window - 1) / 2) / (window // 2)) ** 2)
        magnitudes *= np.outer(np.resize(bell, rows), np.resize(bell, columns)) / bell.sum() ** 2
    votes = magnitudes[..., None, :, :] * (slots[..., None, :, :] == np.arange(bins)[:, None, None])
    votes = votes[..., : rows // cell * cell, : columns // cell * cell]
    cells = votes.reshape(*leading, bins, rows // cell, cell, columns // cell, cell).sum((-3, -1))
    return cells / np.maximum(np.linalg.norm(cells, axis=-3, keepdims=True), 1e-12)
