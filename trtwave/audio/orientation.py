"""Tells which axis of a square mel is time: from the mels around it, or from its content."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.conventions import MIN_BANDS
from trtwave.core.arrays import HOST, Array

_DECISIVE = 0.35
"""No upright square of recorded, whispered, noisy or predicted speech was measured below -0.25."""


def consensus(transposed: Iterable[bool | None]) -> bool | None:
    """How the mels whose shape shows it lie, or None if there are none, or they differ."""
    known = set(transposed) - {None}
    return known.pop() if len(known) == 1 else None


def judge_square(mels: Array, log_mel: bool) -> bool | None:
    """`is_transposed`, for an array of any library. The content of anything but a log-mel says nothing."""
    if not log_mel or mels.shape[-1] < MIN_BANDS:
        return None
    return is_transposed(HOST.adopt(mels))


def is_symmetric(mels: Array) -> bool:
    """Whether square mels are the same either way, as digital silence is."""
    values = HOST.adopt(mels)
    return np.array_equal(values, values.swapaxes(-1, -2), equal_nan=True)


def is_transposed(mels: NDArray[np.float32]) -> bool | None:
    """Whether square mels [..., N, N] lie as [frames, bands], or None if their content does not show it."""
    with np.errstate(all="ignore"):
        scores = [score for mel in mels.reshape(-1, *mels.shape[-2:]) if (score := _score(mel)) is not None]
    mean = sum(scores) / max(len(scores), 1)
    return mean < 0 if abs(mean) > _DECISIVE else None


def _score(mel: NDArray[np.float32]) -> float | None:
    """Positive if the mel seems upright."""
    # Silence, padding and empty bands are flat, and would make a trend along either axis.
    live = mel[np.ptp(mel, axis=1) > 0][:, np.ptp(mel, axis=0) > 0]
    # Unrelated values have chance trends. In speech, neighbours are much closer than the values are spread.
    if min(live.shape) < 0.4 * len(mel) or not np.abs(np.diff(live)).mean() < 0.9 * live.std():
        return None
    return _uprightness(live) - _uprightness(live.T)


def _uprightness(mel: NDArray[np.float32]) -> float:
    """How much the rows behave as bands.

    Low bands are narrow, so they resolve harmonics and fluctuate most, whatever is said. They also tend to be louder.
    """
    detail = np.abs(np.diff(np.diff(mel, 2, axis=0), axis=1))
    return -_trend(detail) - 0.25 * _trend(mel)


def _trend(values: NDArray[np.float32]) -> float:
    """The correlation of each row's mean with its index."""
    return float(np.corrcoef(values.mean(1), np.arange(len(values)))[0, 1])
