"""Lets a module that ends in `torch.istft` be traced, by computing it as a transposed convolution of real tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

Part = Tensor | float | None
"""A real or an imaginary part. None is zero."""
Parts = tuple[Part, Part]


class RealSpectra(TorchFunctionMode):
    """Follows each complex tensor with its two parts. The complex steps are then dead code, which a trace drops."""

    def __init__(self) -> None:
        super().__init__()
        self._parts = WeakIdKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is torch.istft and args and args[0] in self._parts:
            return inverse_stft(*self._parts[args[0]], *args[1:], **kwargs or {})
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.is_complex() and not kwargs:
            operands = [self._parts_of(each) for each in args]
            if all(operands) and (parts := _step(func.__name__.strip("_"), operands)):
                self._parts[result] = parts
        return result

    def _parts_of(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._parts.get(value) if value.is_complex() else (value, None)
        return (value.real or None, value.imag or None) if isinstance(value, int | float | complex) else None


def _step(name: str, operands: Sequence[Parts]) -> Parts | None:
    match name, operands:
        case "complex", [(real, None), (imaginary, None)]:
            return real, imaginary
        case "polar", [(size, None), (Tensor() as angle, None)]:
            return _product(size, angle.cos()), _product(size, angle.sin())
        case "exp", [(real, Tensor() as angle)]:
            size = real.exp() if isinstance(real, Tensor) else math.exp(real or 0)
            return size * angle.cos(), size * angle.sin()
        case "add" | "radd", [(a, b), (c, d)]:
            return _sum(a, c), _sum(b, d)
        case "mul" | "rmul" | "multiply", [(a, b), (c, d)]:
            return _sum(_product(a, c), _product(-1.0, _product(b, d))), _sum(_product(a, d), _product(b, c))
    return None


def _sum(first: Part, second: Part) -> Part:
    return second if first is None else first if second is None else first + second


def _product(first: Part, second: Part) -> Part:
    return None if first is None or second is None else first * second


def inverse_stft(
    real: Tensor,
    imaginary: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """`torch.istft` of a one-sided spectrum [batch, bins, frames]."""
    hop, width, bins = hop_length or n_fft // 4, win_length or n_fft, np.eye(n_fft // 2 + 1)
    margin = (n_fft - width) // 2
    window = functional.pad(torch.ones(width) if window is None else window, (margin, n_fft - width - margin))
    waves = np.fft.irfft(np.concatenate([bins, 1j * bins]), n_fft, norm="ortho" if normalized else "backward")
    basis = torch.tensor(waves[:, None], dtype=torch.float32) * window
    audio = functional.conv_transpose1d(torch.cat([real, imaginary], 1), basis, stride=hop)
    envelope = functional.conv_transpose1d(torch.ones_like(real[:, :1]), (window**2).view(1, 1, -1), stride=hop)
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    return (audio[..., kept] / envelope[..., kept])[:, 0]
