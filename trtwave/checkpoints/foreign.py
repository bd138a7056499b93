"""Says what a file is, when it holds no model that trtwave compiles."""

import re

import numpy as np

from trtwave.checkpoints.containers import Contents

_OTHER_VOCODERS = {
    r"WN\.\d+\.in_layers\.\d+\.0\.running_mean": "SqueezeWave",
    r"activation_post\.|activations\.\d+\.act\.alpha": "BigVGAN",
    r"backbone\.convnext\.|head\.istft\.": "Vocos",
    r"last_conv_layers\.": "Parallel WaveGAN",
    r"diffusion_embedding\.": "DiffWave",
    r"rnn1\.weight_ih_l0": "WaveRNN",
}
_OTHER_MODELS = {
    r"decoder\.attention_rnn\.": "a Tacotron 2 checkpoint, which turns text into mels",
    r"pitch_predictor\.": "a FastPitch checkpoint, which turns text into mels",
    r"dilate_layers\.": "a WaveNet checkpoint, which `trtwave wavenet` runs",
    r"(?i)inv_?conv|conv_?inv|waveglow": "another architecture, which resembles WaveGlow but has other layers",
}


def other_vocoder(contents: Contents) -> str | None:
    """The name of a vocoder that trtwave does not compile. Some share most tensors with one that it does."""
    shapes = _shapes(contents)
    for mark, vocoder in _OTHER_VOCODERS.items():
        if any(re.search(mark, name) for name in shapes):
            return vocoder
    # HiFi-GAN's last convolution gives the audio itself. iSTFTNet's gives the magnitudes and phases of a short FFT.
    last = [shape for name, shape in shapes.items() if re.search(r"(^|\.)conv_post\.bias$", name)]
    spectral = any(len(shape) == 1 and shape[0] > 4 and shape[0] % 2 == 0 for shape in last)
    return "iSTFTNet" if spectral and any("resblocks." in name for name in shapes) else None


def describe(contents: Contents) -> str:
    """A phrase such as "a Tacotron 2 checkpoint"."""
    if vocoder := other_vocoder(contents):
        return f"{vocoder}, a vocoder of another architecture"
    names = list(_shapes(contents))
    for mark, model in _OTHER_MODELS.items():
        if any(re.search(mark, name) for name in names):
            return model
    if names == [""]:
        return "a single tensor, such as a mel"
    return f"a file of {len(names)} other tensors, such as {min(names)!r}" if names else "a file without tensors"


def _shapes(contents: Contents) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in contents.entries.items() if isinstance(value, np.ndarray)}
