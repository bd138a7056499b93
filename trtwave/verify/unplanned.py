"""Runs models with torch's own convolutions in place of cuDNN's, on one utterance or on several that lie end to end.

cuDNN plans every convolution anew for each length, which takes several times as long as running it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trtwave.models.reference import exact_cudnn
from trtwave.verify import tf32_terms


class Gaps(NamedTuple):
    """The frames that part the utterances of one input."""

    frames: Tensor
    total: int
    """All of the input's frames."""


class Unplanned(TorchFunctionMode):
    """Avoids the slow cases of torch's convolutions. One that pads reads the gaps as zeros, as it does the ends."""

    def __init__(self, gaps: Gaps | None = None, in_terms: tf32_terms.Convolver | None = None) -> None:
        """`in_terms` computes the large fp32 convolutions, if it is given and is quicker."""
        super().__init__()
        self.gaps, self._in_terms = gaps, in_terms

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv1d:
            return self._conv1d(*args, **kwargs)
        if func is torch.conv_transpose1d and kwargs.get("groups", args[6] if len(args) > 6 else 1) > 1:
            with exact_cudnn():  # torch would run each group by itself.
                return func(*args, **kwargs)
        return func(*args, **kwargs)

    def _conv1d(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        stride, padding, dilation = (each if isinstance(each, int) else each[0] for each in (stride, padding, dilation))
        if self.gaps and padding:
            x.unflatten(2, (self.gaps.total, -1)).index_fill_(2, self.gaps.frames, 0)
        if self._in_terms and stride == groups == 1 and tf32_terms.is_quicker(x, weight):
            return self._in_terms(x, weight, bias, padding, dilation)
        if bias is None and (weight.shape[2], stride, padding, groups) == (1, 1, 0, 1):
            return torch.bmm(weight.flatten(1).expand(len(x), -1, -1), x)  # torch would first fill the result with 0.
        if bias is None or dilation == 1 or groups > 1:
            return torch.conv1d(x, weight, bias, stride, padding, dilation, groups)
        # With a dilation, torch would fill in the bias by one launch for each channel.
        windows = functional.pad(x, (padding, padding)).unfold(2, dilation * (weight.shape[2] - 1) + 1, stride)
        taps = windows[..., ::dilation].transpose(2, 3).flatten(1, 2)
        return torch.baddbmm(bias.unsqueeze(1), weight.flatten(1).expand(len(x), -1, -1), taps)
