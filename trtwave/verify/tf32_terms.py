"""An fp32 convolution on tensor cores, as the sum of three TF32 products.

Each operand is split into a high part, which TF32 holds exactly, and the rest. Only the product of the two rests is
left out. That is the quicker way on a GPU such as the H100, whose TF32 peak is seven times that of its fp32.
Tensor cores truncate their sums, so WaveGlow's audio is 99 dB from that of float64, where plain fp32 gives 115.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.weak import WeakTensorKeyDictionary

from trtwave.models.reference import matmul_in_tf32

_CAPABILITIES = (8, 0), (9, 0), (10, 0), (10, 3)
"""On the others, such as an A10 or an L4, TF32 is at most about twice as fast as fp32."""
_OUTPUTS, _ROWS = 256, 16384
"""These are estimates of where the saving outweighs splitting the operands and launching a product for each tap."""
_HIGH_BITS = -1 << 13


def is_quicker(x: Tensor, weight: Tensor) -> bool:
    large = len(x) == 1 and x.shape[2] >= _ROWS and len(weight) >= _OUTPUTS
    return (
        large and x.is_cuda and x.dtype == torch.float32 and torch.cuda.get_device_capability(x.device) in _CAPABILITIES
    )


class Convolver:
    """Splits each weight only once, so a weight must not change."""

    def __init__(self) -> None:
        self._taps = WeakTensorKeyDictionary()

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None, padding: int, dilation: int) -> Tensor:
        """For a batch of one. Its channels lie last, as do the result's, so each tap reads the same matrix."""
        if (taps := self._taps.get(weight)) is None:
            taps = self._taps[weight] = _split_taps(weight)
        terms = _split_rows(x[0].T.contiguous(), padding)
        count = len(terms) - dilation * (len(taps) - 1)
        with matmul_in_tf32():
            result = functional.linear(terms[:count], taps[0], bias)
            for tap in range(1, len(taps)):
                result.addmm_(terms.narrow(0, tap * dilation, count), taps[tap].T)
        return result.T[None]


def _split_rows(rows: Tensor, padding: int) -> Tensor:
    """Each row as its high part, its rest and its high part again, between rows of zeros."""
    length, channels = rows.shape
    terms = rows.new_empty(length + 2 * padding, 3, channels)
    if padding:
        terms[:padding] = terms[-padding:] = 0
    own = terms[padding : padding + length]
    torch.bitwise_and(rows.view(torch.int32)[:, None].expand(-1, 2, -1), _HIGH_BITS, out=own[:, ::2].view(torch.int32))
    torch.sub(rows, own[:, 0], out=own[:, 1])
    return terms.flatten(1)


def _split_taps(weight: Tensor) -> tuple[Tensor, ...]:
    """For each tap, the matrix that multiplies those rows. The small terms are added first."""
    high = (weight.view(torch.int32) & _HIGH_BITS).view(torch.float32)
    return torch.cat([weight - high, high, high], 1).permute(2, 0, 1).contiguous().unbind()
