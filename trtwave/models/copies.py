"""Copies a user's module, so that nothing that trtwave does to run it can change the original."""

import functools
from collections import OrderedDict
from copy import deepcopy
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn


def module_copy(module: nn.Module, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> nn.Module:
    """A module with tensors and containers of its own, which runs its own code even if the original is compiled.

    `deepcopy` refuses a module that has weight norm, or that holds a lock or a file.
    """
    copies: dict[int, Any] = {}

    def convert(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if hasattr(type(value), "uninstall"):  # The stand-in of a compiled method.
            return convert(value.original)
        if isinstance(value, functools.partial) and not value.args and not value.keywords:
            return convert(value.func)  # What a stand-in becomes in a copy of its module.
        if isinstance(value, MethodType) and id(value.__self__) in copies:
            return MethodType(value.__func__, copies[id(value.__self__)])
        if isinstance(value, Tensor):
            moved = value.detach().to(device, dtype if value.is_floating_point() else None, copy=True)
            copies[id(value)] = nn.Parameter(moved, requires_grad=False) if isinstance(value, nn.Parameter) else moved
            return copies[id(value)]
        if type(value) in (list, tuple):
            return type(value)(map(convert, value))
        if type(value) in (dict, OrderedDict):
            return type(value)((key, convert(each)) for key, each in value.items())
        if not isinstance(value, nn.Module):
            return value
        if isinstance(value, torch.jit.ScriptModule):
            return deepcopy(value).to(device, dtype)
        if "_orig_mod" in value._modules:  # The wrapper of `torch.compile` would run the original.
            return convert(value._orig_mod)
        copy = copies[id(value)] = object.__new__(type(value))
        vars(copy).update((name, convert(each)) for name, each in vars(value).items() if name != "_compiled_call_impl")
        return copy

    with torch.inference_mode(False):
        copied: nn.Module = convert(module)
    return copied
