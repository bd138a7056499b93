"""Turns a recording into what the mel front end takes: mono float32 at the voice's rate."""

import math
import warnings
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trtwave.core import limits
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import InputError, TrtwaveWarning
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
    pieces, traits, size, energy, mono_energy = [], [], 0.0, 0.0, 0.0
    for source, blocks in groupby(decode(data), key=lambda block: block.source):
        mono = []
        for _, samples in blocks:
            size += len(samples) * max(source.channels, sample_rate / source.rate)
            _check_size(size)
            mono.append(samples[:, 0] if source.channels == 1 else samples.mean(1))
            if source.channels > 1:
                energy += float(np.linalg.norm(samples) / source.channels) ** 2
                mono_energy += float(np.linalg.norm(mono[-1])) ** 2
        audio = np.concatenate(mono)
        pieces.append(audio if source.rate == sample_rate else soxr.resample(audio, source.rate, sample_rate))
        differences = {
            f"{source.rate:,} Hz": source.rate != sample_rate,
            "stereo" if source.channels == 2 else f"{source.channels} channels": source.channels > 1,
            str(source.codec): source.codec is not None,
        }
        traits += [name for name, differs in differences.items() if differs]
    if not any(piece.size for piece in pieces):
        raise InputError(f"The recording holds no samples at {sample_rate:,} Hz. Give one that is not empty.")
    # The mean of unrelated or silent channels keeps `energy`. Only opposed ones leave much less.
    if mono_energy < energy / 16:
        message = "The recording's channels are in opposite phase, and cancel in mono. Give one of them alone."
        warnings.warn(message, TrtwaveWarning, stacklevel=2)
    traits += [f"{len(pieces)} joined streams"] * (len(pieces) > 1)
    if traits:
        progress.note(f"{path}: converted from {', '.join(dict.fromkeys(traits))} to mono at {sample_rate:,} Hz.")
    return np.concatenate(pieces)


def _check_size(samples: float) -> None:
    limits.check("The recording", math.ceil(samples), limits.AUDIO_SAMPLES, "samples or more", "Split it.")
