"""Notices any change to a module's layers, settings, hooks and tensors, at a cost that every call can pay."""

import re
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.nn.utils.parametrizations import _WeightNorm
from torch.nn.utils.parametrize import type_before_parametrizations
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from trtwave.checkpoints.weights import fused, is_bookkeeping
from trtwave.compiler.live.checksums import Checksums, GpuChecksums
from trtwave.errors import InputError
from trtwave.runtime.scheduler import BEFORE_RUN
from trtwave.runtime.threads import Helper

T = TypeVar("T")

_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_REPARAMETRIZATIONS = WeightNorm, SpectralNorm, BasePruningMethod
"""The hooks by which torch computes a weight from other tensors before each call."""
_ADDED_BY_NORM = re.compile(r"(?:(.*parametrizations\.\w+\.0\.)|.*parametrizations\.(?:\w+\.)?)\w*")
_MAX_DEPTH = 4
"""How far into a module's attributes, such as its config, the settings are followed."""
_FUSION_ERROR = 1e-6
"""The relative difference that two float32 computations of one weight norm may leave."""


def hooked_layer(module: nn.Module) -> str | None:
    """The name of a layer with a hook that an engine would pass by. The module's own hooks still run."""
    if torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks:
        return "every layer"
    for name, layer in module.named_modules():
        hooks = *layer._forward_hooks.values(), *layer._forward_pre_hooks.values()
        if name and not all(isinstance(hook, _REPARAMETRIZATIONS) for hook in hooks):
            return str(name)
    return None


class Watch:
    """A module as it is now.

    Every dict and list that describes it is kept beside a shallow copy. Python compares their entries by identity
    first, and in C, so finding that none has changed takes about 10 ns an entry.
    """

    def __init__(self, module: nn.Module) -> None:
        self._tables: list[Any] = [torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks]
        self._settings: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}
        self._derived: list[tuple[int, str]] = []
        """The table and the name of each weight that a hook replaces whenever the module's own code runs."""
        self._seen: set[int] = set()
        self._add_module("", module, hooks_matter=False)
        self._copies = [table.copy() for table in self._tables]
        self._views = self._current_views()
        self.parameters = list(module.parameters())
        # These aliases keep the old values alive, whatever the module does with its own tensors.
        self._aliases = {name: tensor.detach() for name, tensor in self._tensors.items()}
        by_device: dict[torch.device, list[Tensor]] = {}
        for name, alias in self._aliases.items():
            if alias.is_meta:
                raise InputError(f"The module's {name} is on the meta device, and has no values. Load the weights.")
            if alias.numel():
                by_device.setdefault(alias.device, []).append(alias)
        self._checksums = [(GpuChecksums if each[0].is_cuda else Checksums)(each) for each in by_device.values()]
        self._thread = Helper("trtwave watch") if any(device.type == "cuda" for device in by_device) else None
        if self._thread:
            weakref.finalize(self, self._thread.stop).atexit = False

    def changed(self) -> bool:
        return self._rearranged() or self._overwritten()

    def around(self, run: Callable[..., T]) -> tuple[Callable[..., T], Callable[[], bool]]:
        """Overlaps `changed` with one call of an engine. Returns a wrapper of `run`, and a `changed` to call after it.

        The checksums start now. Comparing HiFi-GAN V1's attributes takes the host 0.1 ms, a third of a short call, so
        for a module on a GPU a second thread does that while the caller waits for the engine.
        """
        for each in self._checksums:
            each.start()
        rearranged: Callable[[], bool] = self._rearranged
        waited: torch.device | None = None

        def hand_over() -> None:
            """Wakes the thread just before the launch. Any earlier, it would take the GIL and delay the launch."""
            nonlocal rearranged
            BEFORE_RUN.set(None)
            if self._thread:
                answer: SimpleQueue[bool] = SimpleQueue()
                self._thread.start()
                self._thread.submit(partial(self._tell_if_rearranged, answer))
                rearranged = answer.get

        def watched(*args: Any, **kwargs: Any) -> T:
            nonlocal waited
            token = BEFORE_RUN.set(hand_over)
            try:
                audio = run(*args, **kwargs)
            finally:
                BEFORE_RUN.reset(token)
            # The audio is complete, and so is all that came before it on the current stream of its device.
            waited = getattr(audio, "device", None)
            return audio

        return watched, lambda: rearranged() or self._differ(waited)

    def is_cast_of(self, earlier: "Watch", narrowest: torch.dtype) -> bool:
        """Whether the module was only moved, rid of its weight norm, or cast to a type as exact as `narrowest`."""
        if _differ(_without_norms(self._settings), _without_norms(earlier._settings)) or earlier._overwritten():
            return False
        new, old = self._aliases, earlier._aliases
        if new.keys() == old.keys():
            return all(_is_rounding(new[name], old[name], narrowest) for name in new)
        weights, old = _fused(new), _fused(old)
        return weights.keys() == old.keys() and all(
            _is_rounding(new.get(name, weights[name]), old[name], narrowest, _FUSION_ERROR) for name in old
        )

    def _overwritten(self) -> bool:
        for each in self._checksums:
            each.start()
        return self._differ(None)

    def _differ(self, waited: torch.device | None) -> bool:
        return True in [each.differ(waited) for each in self._checksums]

    def _tell_if_rearranged(self, answer: SimpleQueue[bool]) -> None:
        try:
            answer.put(self._rearranged())
        except Exception:  # Reporting a change makes the caller compare again, and so see the error.
            answer.put(True)

    def _rearranged(self) -> bool:
        for index, name in self._derived:
            self._copies[index][name] = self._tables[index].get(name)
        return _differ(self._tables, self._copies) or self._current_views() != self._views

    def _current_views(self) -> tuple[list[int], list[object]]:
        tensors = self._tensors.values()
        return list(map(Tensor.data_ptr, tensors)), list(map(Tensor.stride, tensors))

    def _add_module(self, prefix: str, module: nn.Module, hooks_matter: bool = True) -> None:
        self._seen.add(id(module))
        hooks = [each for each in module._forward_pre_hooks.values() if isinstance(each, _REPARAMETRIZATIONS)]
        derived = {getattr(hook, "name", None) or hook._tensor_name for hook in hooks}  # type: ignore[union-attr]
        self._derived += [(len(self._tables), name) for name in derived]
        self._tables += vars(module), module._modules, module._parameters, module._buffers
        if hooks_matter:
            self._tables += module._forward_hooks, module._forward_pre_hooks
        self._settings[prefix] = type_before_parametrizations(module)
        members = {**vars(module), **module._parameters, **module._buffers, **module._modules}
        for name in members.keys() - _BOOKKEEPING - derived:
            self._add(prefix + name, members[name], 0)

    def _add(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, np.ndarray) and value.flags.writeable:
            with suppress(TypeError, ValueError):  # torch has no view of strings, or of negative strides.
                value = torch.from_numpy(value)
        if isinstance(value, Tensor):
            self._tensors[path] = value
        elif isinstance(value, nn.Module) and id(value) not in self._seen:
            self._add_module(f"{path}.", value)
        elif (table := _table_of(value)) is None or depth == _MAX_DEPTH:
            self._settings[path] = value
        else:
            if not isinstance(table, tuple):
                self._tables.append(table)
            self._settings[path] = type(value)
            for key, each in table.items() if isinstance(table, dict) else enumerate(table):
                self._add(f"{path}.{key}", each, depth + 1)


def _table_of(value: object) -> Any:
    """What may hold further settings: a container, or the attributes of an object such as a config."""
    if isinstance(value, dict | list | tuple | set):
        return value
    return None if callable(value) or isinstance(value, ModuleType) else getattr(value, "__dict__", None)


def _differ(new: object, old: object) -> bool:
    try:
        return new != old
    except (RuntimeError, ValueError, TypeError):  # A tensor or an array was replaced, and those do not compare.
        return True


def _without_norms(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings without the modules that a parametrized weight norm adds. Other parametrizations stay."""
    return {
        path: value
        for path, value in settings.items()
        if not (added := _ADDED_BY_NORM.fullmatch(path)) or (added[1] and settings.get(added[1]) is not _WeightNorm)
    }


def _fused(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    floats = {name: each.cpu().float().numpy() for name, each in tensors.items() if each.is_floating_point()}
    weights = fused(floats)[0]
    others = {name: each for name, each in tensors.items() if name not in floats or is_bookkeeping(name, floats[name])}
    return others | {name: torch.from_numpy(each) for name, each in weights.items()}


def _is_rounding(new: Tensor, old: Tensor, narrowest: torch.dtype, error: float = 0) -> bool:
    """Whether each value is what a cast gives of the old one, or of a value within a relative error of it."""
    old = old.to(new.device)
    if new.shape != old.shape or not (new.is_floating_point() and old.is_floating_point()):
        return new.dtype == old.dtype and torch.equal(new, old)
    if torch.finfo(new.dtype).eps > max(torch.finfo(narrowest).eps, torch.finfo(old.dtype).eps):
        return False
    low, high = ((old + sign * error * old.abs()).to(new.dtype) for sign in (-1, 1))
    return bool(((low <= new) & (new <= high)).all())
