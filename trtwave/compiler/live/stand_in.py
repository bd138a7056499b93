"""Replaces a module's inference method, on that one object and not on its class, and copies the module without it."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn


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
        return self.serve(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module, or a saved one, runs its own code: it needs no trtwave, and shares no engine."""
        return functools.partial, (self.original,)


def float_copy(module: nn.Module, device: torch.device) -> nn.Module:
    """The module in float32 on a device, with its own code in place. `deepcopy` refuses a module with weight norm."""
    copies: dict[int, Any] = {}

    def convert(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, StandIn):
            return convert(value.original)
        if isinstance(value, functools.partial) and not value.args and not value.keywords:
            return convert(value.func)  # What a stand-in becomes in a copy of its module.
        if isinstance(value, MethodType) and id(value.__self__) in copies:
            return MethodType(value.__func__, copies[id(value.__self__)])
        if isinstance(value, Tensor):
            moved = value.detach().to(device, torch.float32 if value.is_floating_point() else None, copy=True)
            copies[id(value)] = nn.Parameter(moved, requires_grad=False) if isinstance(value, nn.Parameter) else moved
            return copies[id(value)]
        if type(value) in (list, tuple):
            return type(value)(map(convert, value))
        if type(value) is dict:
            return {key: convert(each) for key, each in value.items()}
        if not isinstance(value, nn.Module) or isinstance(value, torch.jit.ScriptModule):
            return value
        if "_orig_mod" in value._modules:  # The wrapper of `torch.compile` would run the original.
            return convert(value._orig_mod)
        copy = copies[id(value)] = object.__new__(type(value))
        for name, each in vars(value).items():
            if name in ("_parameters", "_buffers", "_modules"):
                vars(copy)[name] = convert(dict(each))
            elif name != "_compiled_call_impl":
                vars(copy)[name] = convert(each)
        return copy

    copied: nn.Module = convert(module)
    return copied


def bind(module: nn.Module, spec: Any) -> Any:
    from trtwave.compiler.live.targets import target_of

    target = target_of(module, {})
    return target.bind(target.owner, target.method, spec)
