"""Binds Kokoro's decoder, whose harmonic source stays in torch, in fp32, ahead of the engine."""

import inspect
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from trtwave.bundle.cases import Case
from trtwave.compiler.live.calls import Call
from trtwave.compiler.live.judge import check_agreement, own_code
from trtwave.compiler.live.traced import TracedBinding, input_names
from trtwave.compiler.live.tracing import trace
from trtwave.errors import InputError
from trtwave.models import live
from trtwave.models.copies import module_copy
from trtwave.models.decoder.model import Decoder
from trtwave.models.decoder.trace import on_cpu
from trtwave.models.kokoro.module import Tail, harmonics

_FRAMES = 8
"""The length on which the module is compared with its two halves."""


class SourcedBinding(live.Binding):
    is_random = True

    def __init__(self, tail: TracedBinding, source: nn.Module) -> None:
        """`source` is a copy of the decoder, with just the layers that `harmonics` runs."""
        self._tail, self._source_on = tail, cache(partial(module_copy, source))
        self.differentiable = tail.differentiable

    def takes(self, call: live.Call) -> bool:
        return self._tail.takes(call)

    def serve(self, run: live.Run, call: live.Call) -> Any:
        f0 = call.tensors[1]
        tensors = [*call.tensors, *harmonics(self._source_on(f0.device), f0)]
        return self._tail.serve(run, SimpleNamespace(arguments=call.arguments, tensors=tensors))


def trace_sourced(owner: nn.Module, call: Call) -> tuple[Decoder, SourcedBinding, Case]:
    """As `trace`, for a call `decoder(asr, F0_curve, N, s)`."""
    title, own, tail = type(owner).__name__, module_copy(owner), Tail(module_copy(owner))
    if input_names(call) != list(call.arguments) or len(call.tensors) != 4:
        raise InputError(f"This {title} was given {', '.join(call.arguments)}, expected Kokoro's four tensors.")
    layers = {name: own.get_submodule(f"generator.{name}") for name in ("f0_upsamp", "m_source", "stft")}
    source = nn.ModuleDict({"generator": nn.ModuleDict(layers)})
    with own_code(title, "forward"), torch.no_grad():
        asr, f0, energy, style = example = [on_cpu(each[:1]) for each in call.tensors]
        rows = _FRAMES * f0.shape[1] // asr.shape[2]
        short = asr[..., :_FRAMES], f0[:, :rows], energy[:, :rows], style
        torch.default_generator.manual_seed(0)
        expected = call.with_tensors(short).made_to(own.forward).reshape(1, -1).numpy()
        torch.default_generator.manual_seed(0)
        halves = tail(*short, *harmonics(source, short[1])).reshape(1, -1).numpy()
        extended = Call.of(inspect.signature(tail.forward), *example, *harmonics(source, f0))
    check_agreement(title, Case("the module's own audio", {"asr": short[0].numpy()}, expected, "asr"), halves)
    model, binding, case = trace(tail, "forward", extended)
    binding.owner = owner
    return model, SourcedBinding(binding, source), case
