"""Replaces a module's inference method, on that one object and not on its class."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


class StandIn:
    """Has the method's name, docstring and signature, and runs an engine."""

    def __init__(self, owner: nn.Module, method: str, serve: Callable[..., Any]) -> None:
        current = getattr(owner, method)
        self.original: Callable[..., Any] = current.original if isinstance(current, StandIn) else current
        functools.update_wrapper(self, self.original, updated=())
        self.serve, self._attributes = serve, vars(owner)
        # DeepLearningExamples' `make_ts_scriptable` stores the same method as `forward` too.
        aliases = [name for name, value in self._attributes.items() if callable(value) and value == current]
        self._names, self._before = {method, *aliases}, {name: self._attributes[name] for name in aliases}

    def install(self) -> None:
        self._attributes.update(dict.fromkeys(self._names, self))

    def uninstall(self) -> None:
        """Leaves the module as it was."""
        for name in self._names:
            if self._attributes.get(name) is self:
                del self._attributes[name]
        self._attributes.update(self._before | self._attributes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_recorded():
            return self.original(*args, **kwargs)
        if torch.compiler.is_compiling():  # `torch.compile` ends its graph here, and the engine runs.
            return torch.compiler.disable(self.serve)(*args, **kwargs)
        return self.serve(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module, or a saved one, runs its own code: it needs no trtwave, and shares no engine."""
        return functools.partial, (self.original,)


def _is_recorded() -> bool:
    """Whether torch needs to see the module's operations: for a trace, an export, a CUDA graph or `torch.func`."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    if torch._C._are_functorch_transforms_active():
        return True
    return torch.jit.is_tracing() or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[attr-defined, no-untyped-call]
