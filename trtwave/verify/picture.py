"""Draws where an engine's audio differs from the reference's."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from trtwave.bundle.scoring import MAX_FRAME_ERROR
from trtwave.core.files import atomic
from trtwave.runtime.vocoder import Vocoder
from trtwave.verify.expected import Audio
from trtwave.verify.utterances import mel_of

_MAX_COLUMNS = 2000


def draw(path: Path, title: str, vocoder: Vocoder, reference: Audio, engine: Audio) -> None:
    """Writes a PNG of both mels, their difference, and each frame's error against its threshold."""
    assert vocoder.sample_rate, "the audio beside the picture needs one too"
    seconds, expected, actual = (
        len(reference) / vocoder.sample_rate,
        mel_of(vocoder, reference),
        mel_of(vocoder, engine),
    )
    figure = Figure(figsize=(11, 8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    *panels, errors = figure.subplots(4, sharex=True)
    levels = {"vmin": expected.min(), "vmax": expected.max(), "cmap": "magma"}
    images = (
        ("Reference", expected, levels),
        ("Engine", actual, levels),
        ("Absolute difference", np.abs(actual - expected), {"vmin": 0, "cmap": "Reds"}),
    )
    for panel, (name, mel, colours) in zip(panels, images, strict=True):
        image = panel.imshow(_narrowed(mel), origin="lower", aspect="auto", extent=(0, seconds, 0, len(mel)), **colours)
        panel.set(title=name, ylabel="Mel band")
        figure.colorbar(image, label="ln(magnitude)", pad=0.01)

    power = np.square(engine - reference, dtype=np.float64).reshape(-1, vocoder.spec.hop).mean(1)
    decibels = _narrowed(10 * np.log10(np.maximum(power / max(np.square(reference).mean(), 1e-30), 1e-15)))
    errors.stairs(decibels, np.linspace(0, seconds, len(decibels) + 1), baseline=None)
    errors.axhline(MAX_FRAME_ERROR, color="tab:red", linestyle="--", label="Threshold")
    errors.set(title="Error in each frame", ylabel="dB of the clip's level", xlabel="Seconds")
    errors.legend(loc="best")
    with atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=110)


def _narrowed(frames: Audio) -> Audio:
    """Keeps the maximum of each run of frames in a long clip, so that a fault of one frame still shows."""
    step = -(-frames.shape[-1] // _MAX_COLUMNS)
    narrowed: Audio = np.maximum.reduceat(frames, np.arange(0, frames.shape[-1], step), axis=-1)
    return narrowed
