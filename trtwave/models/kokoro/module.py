"""Takes the harmonic source out of Kokoro's decoder, or StyleTTS 2's, and leaves the user's own code for the rest.

The source is a running sum of phase over the whole utterance, which fp16 would ruin. It stays in torch, in fp32.
"""

from typing import Any

import torch
from torch import Tensor, nn


def is_decoder(module: nn.Module) -> bool:
    """Whether it is a `Decoder` of `istftnet.py`, which is called as `decoder(asr, F0_curve, N, s)`."""
    generator = getattr(module, "generator", None)
    return hasattr(module, "F0_conv") and all(hasattr(generator, name) for name in ("f0_upsamp", "m_source", "stft"))


def harmonics(decoder: Any, f0: Tensor) -> tuple[Tensor, Tensor]:
    """The spectrum of the source [batch, bins, rows], less its last row, and that row. It draws as the decoder does."""
    generator = decoder.generator
    with torch.no_grad(), torch.autocast(f0.device.type, enabled=False):
        weights = {name: each.float() for name, each in generator.m_source.named_parameters()}
        pitch = generator.f0_upsamp(f0[:, None].float()).transpose(1, 2)
        source = torch.func.functional_call(generator.m_source, weights, (pitch,))[0]
        spectrum = torch.cat(generator.stft.transform(source[..., 0]), 1)
    return spectrum[..., :-1], spectrum[..., -1:]


class Tail(nn.Module):
    """A decoder that is given what `harmonics` returns. It takes the decoder over, so give it a copy."""

    def __init__(self, decoder: Any) -> None:
        super().__init__()
        self.decoder = decoder
        decoder.generator.m_source, decoder.generator.stft = _NoSource(), _GivenSpectrum(decoder.generator.stft)

    def forward(self, asr: Tensor, f0: Tensor, energy: Tensor, style: Tensor, source: Tensor, last_row: Tensor) -> Any:
        stft = self.decoder.generator.stft
        stft.spectrum = torch.cat([source, last_row], 2)
        try:
            return self.decoder(asr, f0, energy, style)
        finally:
            stft.spectrum = None


class _NoSource(nn.Module):
    def forward(self, pitch: Tensor) -> tuple[Tensor, None, None]:
        return pitch, None, None


class _GivenSpectrum(nn.Module):
    def __init__(self, own: Any) -> None:
        super().__init__()
        self.own = own
        self.spectrum: Tensor | None = None

    def transform(self, source: Tensor) -> tuple[Tensor, ...]:
        assert self.spectrum is not None, "`Tail.forward` has set it"
        return self.spectrum.chunk(2, 1)

    def inverse(self, magnitude: Tensor, phase: Tensor) -> Any:
        return self.own.inverse(magnitude, phase)
