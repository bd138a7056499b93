"""What `trtwave.compile` asks of a model, about the torch modules in which its users hold it.

`Loader.live` names a Python module with two functions. `find(module)` gives the submodule that holds such a
model and the name of its inference method, or None. `bind(owner, method, spec)` gives a `Binding`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trtwave.bundle.cases import Case
from trtwave.errors import InputError
from trtwave.models.interface import Spec

Run = Callable[..., Any]
"""A `Vocoder`."""

Arguments = Mapping[str, Any]
"""Those of one call by name, the defaults included."""


class NeedsGpuError(Exception):
    """None of a module's own code can run without a GPU."""


class Binding(ABC):
    """Ties the inference method of a user's module to an engine."""

    owner: nn.Module
    """The module that has the method. It may lie inside the one that the user gave."""
    method: str
    """The method's name."""
    differentiable = True
    """False if the method detaches its audio."""

    def takes(self, arguments: Arguments) -> bool:
        """Whether this binding is the one for a call. If it is, `serve` may still refuse the call as a wrong one."""
        return True

    @abstractmethod
    def serve(self, run: Run, arguments: Arguments) -> Any:
        """Gives the method's result, with `run` for the arithmetic."""

    @abstractmethod
    def own_case(self, owner: nn.Module, probe: Case) -> Case:
        """Inputs and audio that belong together according to the user's own code.

        `owner` is a float32 copy of `self.owner` that may be changed. `probe` holds speech and the reference's audio.
        Any exception but `NeedsGpuError` refuses the module.
        """


def checked_mel(mel: object, spec: Spec) -> Tensor:
    """A caller's mel, which must be a tensor [B, bands, T] as it must for the module's own code."""
    if not isinstance(mel, Tensor):
        raise InputError(f"The mel is a {type(mel).__name__}, expected a torch tensor.")
    if mel.ndim != 3 or mel.shape[1] != spec.bands:
        raise InputError(f"The mel has shape {list(mel.shape)}, expected [batch, {spec.bands}, frames].")
    return mel.detach() if mel.requires_grad else mel


def result_dtype(mel: Tensor) -> torch.dtype:
    """The type in which a stack of convolutions would return its audio."""
    device = mel.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else mel.dtype


def audio_of(result: object, shape: tuple[int, ...], method: str) -> Tensor:
    """What a module's own method returned, which must be audio of this shape."""
    if not isinstance(result, Tensor) or result.shape != shape or not result.is_floating_point():
        found = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(f"The module's `{method}` returns {found}, expected float audio {list(shape)}.")
    return result
