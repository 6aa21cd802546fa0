"""Changes of colour, brightness and noise."""

from typing import Any

import numpy as np
import torch

_GREY, _BGR = 0.3, 0.45  # shares of the samples
_LUMA = np.array([0.299, 0.587, 0.114])
_MOST_NOISE = 6 / 255


def relight(images: Any, colour: bool, rng: np.random.Generator) -> Any:
    """Return uint8 (N, 3, rows, columns) images, changed at random and with their channels last.

    With `colour` they keep their hues. Without it some become grey and some BGR, so that a network takes all alike.
    """
    count, device = len(images), images.device
    real = torch.float16 if device.type == "cuda" else torch.float32
    grey = rng.random((count, 1, 1)) < (0 if colour else _GREY)
    saturation = np.where(grey, 0, np.exp(rng.uniform(-0.7, 0.4, grey.shape)))
    gains = np.exp(rng.uniform(-0.5, 0.3, grey.shape) + np.where(grey, 0, rng.normal(0, 0.06, (count, 3, 1))))
    mixes = gains * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    mixes = np.where(rng.random(grey.shape) < (0 if colour else _BGR), mixes[:, ::-1], mixes)
    gammas, noise = np.exp(rng.uniform(-0.35, 0.35, grey.shape)), _MOST_NOISE * rng.random(grey.shape) ** 4
    settings = on_device(
        np.concatenate([mixes, np.tile(np.concatenate([gammas, 255 * noise], 2), (1, 3, 1))], 2), device
    )
    mixes, gammas, noise = settings.to(real).split([3, 1, 1], 2)

    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    grain = torch.randn(images.shape[2:].numel(), generator=generator, dtype=real, device=device)
    values = torch.bmm(mixes, images.flatten(2).to(real).mul_(1 / 255)).clamp_(0, 1).pow_(gammas)
    pixels = values.mul_(255).addcmul_(noise, grain).round_().clamp_(0, 255).to(torch.uint8)
    return pixels.view(images.shape).permute(0, 2, 3, 1).contiguous()


def on_device(array: Any, device: Any) -> Any:
    """Return a host array as float32 on `device`, without waiting for a GPU."""
    tensor = torch.from_numpy(array.astype(np.float32))
    return tensor.pin_memory().to(device, non_blocking=True) if torch.device(device).type == "cuda" else tensor
