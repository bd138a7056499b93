"""Finds and replaces a module's inference method, on that one object and not on its class."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from torch import nn

from trtwave.errors import InputError
from trtwave.models.interface import Spec
from trtwave.models.live import Binding, Run
from trtwave.models.registry import loader_of


def bind(module: nn.Module, spec: Spec) -> Binding:
    """Raises an `InputError` if the module has no inference method that trtwave knows."""
    loader = loader_of(module)
    if loader is None or loader.live is None:
        raise InputError(f"A {type(module).__name__} cannot be run. Give its `state_dict()` to `trtwave.build`.")
    binding: Binding = importlib.import_module(loader.live).bind(module, spec)
    return binding


class StandIn:
    """Has the method's name, docstring and signature, and runs an engine."""

    def __init__(self, original: Callable[..., Any], binding: Binding, begin: Callable[[], Run]) -> None:
        functools.update_wrapper(self, original, updated=())
        self.original, self.binding, self.begin = original, binding, begin

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.binding.serve(self.begin(), *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module, or a saved one, runs its own code: it needs no trtwave, and shares no engine."""
        return functools.partial, (self.original,)


def install(binding: Binding, begin: Callable[[], Run]) -> None:
    current = getattr(binding.owner, binding.method)
    stand_in = StandIn(current.original if isinstance(current, StandIn) else current, binding, begin)
    # DeepLearningExamples' `make_ts_scriptable` stores the same method as `forward` too.
    aliases = [name for name, value in vars(binding.owner).items() if callable(value) and value == current]
    for name in {binding.method, *aliases}:
        setattr(binding.owner, name, stand_in)
