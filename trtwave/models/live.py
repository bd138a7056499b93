"""What `trtwave.compile` asks of a model, about the torch modules in which its users hold it.

Most modules are traced, and need nothing here. For a model that has an engine of its own, `Loader.live` names a Python
module with two functions. `find(module)` gives the submodule that holds such a model and the name of its inference
method, or None. `bind(owner, method, spec)` gives an `OwnBinding`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from trtwave.bundle.cases import Case

Run = Callable[..., Tensor]
"""A `Vocoder` that takes the module's own layouts, and gives float32 audio [B, samples] of the module's own length."""


class Call(Protocol):
    arguments: Any
    """A mapping by name, the defaults included."""
    tensors: list[Tensor]
    """Those among the arguments, in order."""


class NeedsGpuError(Exception):
    """None of a module's own code can run without a GPU."""


class Binding(ABC):
    """Ties the inference method of a user's module to an engine."""

    differentiable = True
    """False if the method detaches its audio."""
    is_random = False
    """Whether `serve` draws from torch's generator."""

    def takes(self, call: Call) -> bool:
        """Whether this binding is the one for a call. If it is, `serve` may still refuse the call as a wrong one."""
        return True

    @abstractmethod
    def serve(self, run: Run, call: Call) -> Any:
        """Gives the method's result, with `run` for the arithmetic."""


class OwnBinding(Binding):
    owner: nn.Module
    """The module that has the method. It may lie inside the one that the user gave."""
    method: str

    @abstractmethod
    def own_case(self, owner: nn.Module, probe: Case) -> Case:
        """Inputs and audio that belong together according to the user's own code.

        `owner` is a float32 copy of `self.owner` that may be changed. `probe` holds speech and the reference's audio.
        Any exception but `NeedsGpuError` refuses the module.
        """


def result_dtype(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """The type in which a stack of convolutions of this type would return its audio."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else dtype
