"""DAC's decoder in plain PyTorch."""

import torch
from torch import Tensor

from trtwave.models.codec.module import Codec, Sizes


class Dac(Codec):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, exact_length=False)

    def forward(self, codes: Tensor) -> Tensor:
        """Codes [B, codebooks, T] to audio [B, 1, samples]."""
        return self.audio_of([codebook(codes[:, i]) for i, codebook in enumerate(self.codebooks)])

    def random_codes(self, frames: int, batch: int = 1) -> Tensor:
        return torch.stack(self.draw_codes([frames] * len(self.codebooks), batch), 1)
