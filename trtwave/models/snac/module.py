"""SNAC's decoder in plain PyTorch."""

from collections.abc import Sequence

from torch import Tensor

from trtwave.models.codec.module import Codec, Sizes


class Snac(Codec):
    def __init__(self, sizes: Sizes, spans: Sequence[int]) -> None:
        """`spans` are the rows of the latents for which one code of each codebook holds."""
        super().__init__(sizes, exact_length=True)
        self.spans = tuple(spans)

    def forward(self, codes: Sequence[Tensor]) -> Tensor:
        """Each codebook's codes [B, rows / span] to audio [B, 1, samples]."""
        parts = (codebook(each) for codebook, each in zip(self.codebooks, codes, strict=True))
        return self.audio_of(
            [x.repeat_interleave(n, 2) if n > 1 else x for x, n in zip(parts, self.spans, strict=True)]
        )

    def random_codes(self, frames: int, batch: int = 1) -> list[Tensor]:
        return self.draw_codes([frames * max(self.spans) // span for span in self.spans], batch)
