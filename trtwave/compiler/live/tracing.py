"""Traces a module's method into a decoder, and holds that to the module's own code."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trtwave.bundle.cases import Case
from trtwave.bundle.shapes import Shape
from trtwave.compiler.live.branches import check_one_path
from trtwave.compiler.live.calls import Call, tensors_of
from trtwave.compiler.live.judge import check_agreement, own_code
from trtwave.compiler.live.traced import Form, Method, TracedBinding, audio_in, draw
from trtwave.errors import InputError
from trtwave.graph.importer.binding import Draw
from trtwave.models.copies import module_copy
from trtwave.models.decoder.model import Decoder
from trtwave.models.decoder.trace import on_cpu
from trtwave.models.workload import speech_case

OwnCode = Callable[[Mapping[str, Tensor]], Any]
"""A module's result for a decoder's inputs, by name, in the layouts that were traced."""

_FRAMES = 11
"""The length on which a module is compared. The importer has compared its trace on several others."""


def trace(owner: nn.Module, method: str, call: Call) -> tuple[Decoder, TracedBinding, Case]:
    """The decoder, its binding, and audio from the module's own code. Only copies of the module are run."""
    own, title = Method(module_copy(owner), method, call), type(owner).__name__
    example = {name: on_cpu(each) for name, each in zip(own.names, call.tensors, strict=True)}
    model = _imported(own, example, title)
    check_one_path(model)
    ports = {own.names.index(each.name): each for each in model.imported.given}

    def result(inputs: Mapping[str, Tensor]) -> Any:
        return own.result([inputs.get(name, example[name]) for name in own.names])  # The graph may not read them all.

    with own_code(title, method), torch.enable_grad():
        own.requires_grad_()
        single, case = own_case(result, model, 1, method)
    check_agreement(title, case, model.reference().infer(**case.inputs))
    forms, differentiable = [Form.of(single)], audio_in(single, method).requires_grad
    if all(each.batched for each in ports.values() if each.rate):
        with suppress(InputError), own_code(title, method), torch.no_grad():  # It may take only one utterance.
            pair, both = own_case(result, model, 2, method)
            check_agreement(title, both, model.reference().infer(**both.inputs))
            forms.append(Form.of(pair))
    own.double()
    dtype = _fixed_dtype(result, model)
    binding = TracedBinding(owner, ports, _draws(model), model.spec.min_frames, forms, dtype, differentiable)
    if not binding.takes(call):
        shapes = ", ".join(f"{name} {list(each.shape)}" for name, each in example.items())
        raise InputError(f"The shapes {shapes} are too short for this {title}, or do not go together.")
    return model, binding, case


def own_case(own: OwnCode, model: Decoder, batch: int, method: str) -> tuple[Any, Case]:
    """What a module's code returns for a stretch of the model's example, and that as a case, with the noise it drew."""
    spec = model.spec
    probe = speech_case(spec, model.example(), Shape(batch, _FRAMES))
    frames, samples = probe.shape.frames, probe.audio.shape[1] + spec.overhang
    inputs = dict(probe.inputs)
    for each in model.imported.given:
        if not each.batched:
            inputs[each.name] = inputs[each.name][[0] * batch]
    torch.default_generator.manual_seed(0)
    result = own(_in_source_form(model, inputs, torch.float32))
    torch.default_generator.manual_seed(0)
    inputs |= {each.name: draw(each, batch, frames, torch.device("cpu")).numpy() for each in _draws(model)}
    audio = audio_in(result, method).detach().float()
    if audio.numel() != batch * samples:
        raise InputError(
            f"The module's `{method}` returns audio {list(audio.shape)} for {batch} x {frames} frames, expected "
            f"{samples} samples for each utterance."
        )
    audio = functional.pad(audio.reshape(batch, samples), (0, -spec.overhang))
    return result, replace(probe, name="the module's own audio", inputs=inputs, audio=audio.numpy())


def _draws(model: Decoder) -> list[Draw]:
    """The graph holds the noise of one utterance. A module draws a whole batch's at once."""
    return [replace(each, batched=each.shape[0] == 1) for each in model.imported.noise]


def _imported(own: Method, example: Mapping[str, Tensor], title: str) -> Decoder:
    try:
        return Decoder.from_module(own, example, title=title)
    except InputError:
        if any(each.shape[-1:] == (1,) for each in example.values()):
            with suppress(InputError):  # One frame does not show that its axis is time.
                return Decoder.from_module(own, {name: each.tile(4) for name, each in example.items()}, title=title)
        raise


def _fixed_dtype(in_float64: OwnCode, model: Decoder) -> torch.dtype | None:
    """The type that a method casts its audio to, if it does."""
    inputs = speech_case(model.spec, model.example(), Shape(1, 1)).inputs
    with suppress(RuntimeError), torch.no_grad():
        if (dtype := tensors_of(in_float64(_in_source_form(model, inputs, torch.float64)))[0].dtype) != torch.float64:
            return dtype
    return None


def _in_source_form(model: Decoder, inputs: Mapping[str, Any], dtype: torch.dtype) -> dict[str, Tensor]:
    tensors = {}
    for each in model.imported.given:
        array = inputs[each.name] if each.batched else inputs[each.name][:1]
        tensors[each.name] = each.to_source(torch.tensor(array, dtype=torch.int64 if each.integer else dtype))
    return tensors
