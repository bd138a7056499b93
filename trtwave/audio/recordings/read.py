"""Turns a recording into what the mel front end takes: mono float32 at the voice's rate."""

import math
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trtwave.core import limits
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import InputError
from trtwave.torchfile.source import opened

_QUICK_TO_READ = 1 << 20
"""Bytes. A larger file is held to the limit by its header, before it is read."""


def read_audio(path: Path, sample_rate: int, progress: Progress = SILENT) -> NDArray[np.float32]:
    """All of a recording, as mono at `sample_rate`, or an `InputError`. Whatever was converted is noted."""
    # These load native libraries, which a service that reads no recording can go without.
    import soxr

    from trtwave.audio.recordings.decode import decode, measure

    with opened(path) as file:
        if (file_size := path.stat().st_size) > _QUICK_TO_READ:
            seconds, per_second = measure(file, file_size)
            _check_size(seconds * max(per_second, sample_rate))
            file.seek(0)
        data = file.read()
    pieces, traits, size = [], [], 0.0
    for source, blocks in groupby(decode(data), key=lambda block: block.source):
        decoded = []
        for _, samples in blocks:
            size += len(samples) * max(source.channels, sample_rate / source.rate)
            _check_size(size)
            decoded.append(samples)
        audio, cancels = _mono(np.concatenate(decoded))
        pieces.append(audio if source.rate == sample_rate else soxr.resample(audio, source.rate, sample_rate))
        differences = {
            f"{source.rate:,} Hz": source.rate != sample_rate,
            "stereo" if source.channels == 2 else f"{source.channels} channels": source.channels > 1,
            "in opposite phase (the loudest channel is used)": cancels,
            str(source.codec): source.codec is not None,
        }
        traits += [name for name, differs in differences.items() if differs]
    if not any(piece.size for piece in pieces):
        raise InputError(f"The recording holds no samples at {sample_rate:,} Hz. Give one that is not empty.")
    traits += [f"{len(pieces)} joined streams"] * (len(pieces) > 1)
    if traits:
        progress.note(f"{path}: converted from {', '.join(dict.fromkeys(traits))} to mono at {sample_rate:,} Hz.")
    return np.concatenate(pieces)


def _mono(samples: NDArray[np.float32]) -> tuple[NDArray[np.float32], bool]:
    """The mean of [time, channels], or the loudest channel if they cancel, and whether they do."""
    channels = samples.shape[1]
    if channels == 1:
        return samples[:, 0], False
    mean, norms = samples.mean(1), np.linalg.norm(samples, axis=0)
    # The mean of unrelated or silent channels keeps 1 / channels of their norm. Only opposed ones leave much less.
    cancels = bool(np.linalg.norm(mean) < np.linalg.norm(norms) / channels / 4)
    return samples[:, norms.argmax()] if cancels else mean, cancels


def _check_size(samples: float) -> None:
    limits.check("The recording", math.ceil(samples), limits.AUDIO_SAMPLES, "samples or more", "Split it.")
