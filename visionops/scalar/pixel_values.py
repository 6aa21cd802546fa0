"""The range of float pixels, and the stretching of 16-bit ones."""

from typing import Any

import numpy as np

# Resampling overshoots, so float pixels this far outside 0..1 are clipped rather than refused.
LOWEST_FLOAT_PIXEL = -0.5
HIGHEST_FLOAT_PIXEL = 1.5

WHITE = 65535
WIDENED_STEP = 257  # between the values of 8-bit data that was scaled to 16 bits, which is never stretched
TAIL = 100  # one sample in so many lies below the middle ones, and one above
_FENCE = 3  # spans of the middle samples. What lies further out is a stuck pixel or a flame, and is clipped
_SAMPLES = 64  # along each side, at least


def sample_step(side: int) -> int:
    """Return the pixels between the samples that settle an image's range. An odd step meets both fields."""
    return max(side // _SAMPLES, 1) | 1


def fences(low: int, high: int) -> tuple[int, int]:
    """Return the least and the greatest sample that count, given the ends of the middle ones."""
    reach = _FENCE * (high - low) if low < high else WHITE
    return max(low - reach, 0), min(high + reach, WHITE)


def black_and_gain(low: int, high: int) -> tuple[Any, Any]:
    """Return what spreads the samples that count over the range, if they use under half of it."""
    if 0 < high - low < WHITE // 2:
        return np.float32(low), np.float32(WHITE) / np.float32(high - low)
    return np.float32(0), np.float32(1)


def stretched(value: Any, black: Any, gain: Any) -> Any:
    """Return a 16-bit pixel with its contrast raised. The cap lies between product and sum, so no device fuses them."""
    scaled = min(max((np.float32(value) - black) * gain, np.float32(0)), np.float32(WHITE))
    return np.int32(scaled + np.float32(0.5))


def bad_pixels_message(found: str) -> str:
    """Say that float pixels were out of range, and how to convert them."""
    return (
        f"float pixels must be finite and span 0..1 ({LOWEST_FLOAT_PIXEL} to {HIGHEST_FLOAT_PIXEL} is clipped), "
        f"got {found}. Divide 0..255 data by 255, undo any mean and deviation scaling, and replace NaN"
    )
