"""Steers torch's own convolutions, which stand in for cuDNN's, around their two slow cases.

cuDNN plans every convolution anew for each length, which takes several times as long as running it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from trtwave.models.reference import exact_cudnn


class Unplanned(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return unplanned(func, args, kwargs or {})


def unplanned(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls any function of torch as `Unplanned` would. Other modes call this, which is quicker than nesting them."""
    if func is torch.conv1d and len(args) > 2 and args[2] is not None:
        # With a dilation, torch would fill in the bias by one launch for each channel.
        signal, weight, bias, *settings = args
        return func(signal, weight, None, *settings, **kwargs).add_(bias.unsqueeze(1))
    if func is torch.conv_transpose1d and kwargs.get("groups", args[6] if len(args) > 6 else 1) > 1:
        with exact_cudnn():  # torch would run each group by itself.
            return func(*args, **kwargs)
    return func(*args, **kwargs)
