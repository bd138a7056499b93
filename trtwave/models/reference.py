"""The base of every model's plain PyTorch reference."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from trtwave.core.arrays import Array

_HAS_FP32_PRECISION = torch.__version__ >= "2.9"


class Vocoding(nn.Module):
    """`forward` takes an engine's inputs by name, each with a batch axis, and gives the audio [B, hop * T]."""

    def infer(self, /, *arrays: Array, **named: Array) -> NDArray[np.float32]:
        """`forward` for NumPy arrays, with or without the batch axis. A GPU does not round to TF32."""
        batched = (*arrays, *named.values())[0].ndim == 3

        def tensor(array: Array) -> torch.Tensor:
            return torch.from_numpy(np.array(array if batched else array[None])).to(self._input_like())

        with torch.inference_mode(), exact_cudnn(torch.backends.cudnn.enabled), without_onednn():
            audio = self.forward(*map(tensor, arrays), **{name: tensor(each) for name, each in named.items()})
        return np.asarray((audio if batched else audio[0]).float().cpu())

    def _input_like(self) -> torch.Tensor:
        """A tensor with the device and type of the inputs."""
        return torch.empty(0, dtype=torch.float32, device=next(self.buffers()).device)


class Reference(Vocoding):
    """A model as its authors define it."""

    gap: int | None = None
    """The frames of zeros that keep apart utterances laid end to end, if every convolution that pads reads zeros there.

    None if that would not give each one's own audio.
    """

    def placed(self, device: torch.device | str, dtype: torch.dtype | None) -> Self:
        """Ready for inference. On the CPU in float32 it shares the model's memory."""
        return self.requires_grad_(False).to(device, dtype or torch.float32)

    def blocks(self) -> list[nn.Module]:
        """The parts that a benchmark gives to `torch.compile` one at a time. Parts of one shape compile only once."""
        return [self]

    def _input_like(self) -> torch.Tensor:
        return next(self.parameters())


def conv1d(weight: NDArray[np.float32], bias: NDArray[np.float32], dilation: int = 1) -> nn.Conv1d:
    """A convolution that keeps the length."""
    outputs, inputs, kernel = weight.shape
    conv = nn.Conv1d(inputs, outputs, kernel, dilation=dilation, padding=dilation * (kernel // 2), device="meta")
    assign(conv, weight, bias)
    return conv


def assign(module: nn.Module, weight: NDArray[np.float32], bias: NDArray[np.float32]) -> None:
    """Makes the arrays a module's parameters, without copying them."""
    module.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)}, assign=True)


def without_onednn() -> AbstractContextManager[None]:
    """oneDNN spends seconds preparing a transposed convolution for each new shape, and then saves little."""
    return setting(torch.backends.mkldnn, "enabled", False)


@contextmanager
def exact_cudnn(enabled: bool = True) -> Iterator[None]:
    """Convolutions without TF32. With cuDNN off they are matrix products, which NVIDIA's containers set to TF32 too.

    `cudnn.flags` would raise once a program has set `fp32_precision`, as torch 2.9 advises.
    """
    cudnn: Any = torch.backends.cudnn
    conv = cudnn.conv if _HAS_FP32_PRECISION else cudnn
    with (
        setting(cudnn, "enabled", enabled),
        setting(cudnn, "benchmark", False),
        _tf32(conv if enabled else torch.backends.cuda.matmul, allowed=False),
    ):
        yield


def matmul_in_tf32() -> AbstractContextManager[None]:
    return _tf32(torch.backends.cuda.matmul, allowed=True)


def _tf32(owner: object, *, allowed: bool) -> AbstractContextManager[None]:
    if _HAS_FP32_PRECISION:
        return setting(owner, "fp32_precision", "tf32" if allowed else "ieee")
    return setting(owner, "allow_tf32", allowed)


@contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
