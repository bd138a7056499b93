"""Binds any method to the decoder that tracing it gives, with the method's own arguments and result."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from numbers import Number
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from trtwave.compiler.live.calls import Call, leaves_of, map_leaves, tensors_of, with_tensors
from trtwave.errors import InputError
from trtwave.graph.importer.binding import Binding as Port
from trtwave.graph.importer.binding import Draw
from trtwave.models import live
from trtwave.models.live import Binding, Run, result_dtype
from trtwave.runtime.inputs import EngineForm

_CONSTANT = Number, str, bytes, type(None), Enum, torch.dtype, torch.device


def kind_of(call: Call) -> Hashable:
    """What tracing fixes of a call: its containers, its constants, and each tensor's axes and kind of number."""
    values = call.arguments.values()
    return (*[_kind_of_leaf(x) if isinstance(x, Tensor) else repr(map_leaves(_kind_of_leaf, x)) for x in values],)


def _kind_of_leaf(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.ndim, leaf.is_floating_point()
    return leaf if isinstance(leaf, _CONSTANT) else type(leaf)


def input_names(call: Call) -> list[str]:
    """A name for each tensor of a call: its argument's, with a number if it lies in a container."""
    names = []
    for name, value in call.arguments.items():
        for leaf in leaves_of(value):
            if not isinstance(leaf, (Tensor, *_CONSTANT)):
                raise InputError(f"`{name}` holds a {type(leaf).__name__}, expected a torch tensor or a constant.")
        names += [name] if isinstance(value, Tensor) else [f"{name}{i}" for i in range(len(tensors_of(value)))]
    if not names:
        raise InputError("The call has no tensor among its arguments, expected a decoder's inputs.")
    return names


def source_shape(each: Port, batch: int, frames: int) -> tuple[int, ...]:
    """Of an input as the module takes it, or of noise as the module draws it."""
    shape = [batch, *each.shape[1:]] if each.batched else list(each.shape)
    if each.time is not None:
        shape[each.time] = each.rate * frames - (each.short if isinstance(each, Draw) else 0)
    return tuple(shape)


def draw(each: Draw, batch: int, frames: int, device: torch.device) -> Tensor:
    """Noise in the engine form, drawn as the module draws it, so that a seed gives the module's own audio."""
    noise = torch.randn(source_shape(each, batch, frames), dtype=torch.float32, device=device)
    noise = _in_engine_form(each, noise, batch)
    return functional.pad(noise, (0, each.short)) if each.short else noise


def audio_in(result: Any, method: str) -> Tensor:
    tensors = tensors_of(result)
    if len(tensors) != 1 or not tensors[0].is_floating_point():
        found = " and ".join(f"{each.dtype} {list(each.shape)}" for each in tensors) or f"a {type(result).__name__}"
        raise InputError(f"The module's `{method}` returns {found}, expected one tensor of float audio.")
    return tensors[0]


class Method(nn.Module):
    """One kind of call of a module's method, as a `forward` from named tensors to the audio."""

    def __init__(self, module: nn.Module, method: str, call: Call) -> None:
        super().__init__()
        self.module, self.method, self.names = module, method, input_names(call)
        self.call = call.with_tensors(torch.empty(0) for _ in self.names)

    def result(self, tensors: Sequence[Tensor]) -> Any:
        return self.call.with_tensors(tensors).made_to(getattr(self.module, self.method))

    def forward(self, **inputs: Tensor) -> Tensor:
        return audio_in(self.result([inputs[name] for name in self.names]), self.method)


class Form(NamedTuple):
    """How a method returns its audio."""

    container: Any
    """A result, in which an empty tensor stands for the audio."""
    shape: tuple[int, ...]
    """Its audio's, with -1 for the samples."""

    @classmethod
    def of(cls, result: Any) -> "Form":
        shape = list(tensors_of(result)[0].shape)
        shape[shape.index(max(shape))] = -1
        return cls(with_tensors(result, [torch.empty(0)]), tuple(shape))


@dataclass(eq=False)
class TracedBinding(Binding):
    owner: nn.Module
    ports: Mapping[int, Port]
    """By its place among a call's tensors, each input that the audio depends on."""
    draws: Sequence[Draw]
    min_frames: int
    forms: Sequence[Form]
    """The result for one utterance, and then that for two if the method takes a batch."""
    dtype: torch.dtype | None
    """The audio's, if it does not follow that of the module's weights."""
    differentiable: bool

    def __post_init__(self) -> None:
        self._size = lru_cache(1024)(self._size_of)
        self.is_random = bool(self.draws)

    def takes(self, call: live.Call) -> bool:
        return self._size(*[each.shape for each in call.tensors]) is not None

    def serve(self, run: Run, call: live.Call) -> Any:
        batch, frames = self._size(*[each.shape for each in call.tensors]) or (0, 0)
        inputs = EngineForm()
        for place, port in self.ports.items():
            inputs[port.name] = _in_engine_form(port, call.tensors[place], batch)
        for each in self.draws:
            inputs[each.name] = draw(each, batch, frames, call.tensors[0].device)
        container, shape = self.forms[batch > 1]
        audio = run(inputs).reshape(*(shape if batch == 1 else (batch, *shape[1:])))
        dtype = self.dtype or result_dtype(audio.device, _first_dtype(self.owner) or audio.dtype)
        audio = audio if audio.dtype == dtype else audio.to(dtype)
        return audio if isinstance(container, Tensor) else with_tensors(container, [audio])

    def _size_of(self, *shapes: torch.Size) -> tuple[int, int] | None:
        """The batch and the frames, if the shapes are those of this decoder's inputs, or of the first of them."""
        given = [(port, shapes[place]) for place, port in self.ports.items() if place < len(shapes)]
        batch = max((shape[0] for port, shape in given if port.batched and port.rate), default=1)
        frames = next(shape[port.time] for port, shape in given if port.rate == 1 and port.time is not None)
        fit = all(shape in (source_shape(port, n, frames) for n in (batch, 1)) for port, shape in given)
        return (batch, frames) if fit and frames >= self.min_frames and 0 < min(batch, 2) <= len(self.forms) else None


def _first_dtype(module: nn.Module) -> torch.dtype | None:
    """That of `next(module.parameters())`, which takes ten times as long."""
    for parameter in module._parameters.values():
        if parameter is not None:
            return parameter.dtype
    for layer in module._modules.values():
        if layer is not None and (dtype := _first_dtype(layer)):
            return dtype
    return None


def _in_engine_form(port: Port, tensor: Tensor, batch: int) -> Tensor:
    """[batch, channels, length]. It takes no step that it need not, since each costs the host some microseconds."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if port.time is not None and port.time != tensor.ndim - 1:
        tensor = tensor.movedim(port.time, -1)
    if tuple(tensor.shape)[:-1] != (batch, port.channels):
        rows = len(tensor) if port.batched else 1
        tensor = tensor.reshape(rows, port.channels, -1).expand(batch, -1, -1)
    return tensor.float() if tensor.dtype is torch.bool else tensor
