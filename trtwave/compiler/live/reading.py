"""Reads the model of a module for `trtwave.build`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, cast

import torch
from torch import Tensor, nn

from trtwave.compiler.live.branches import check_one_path
from trtwave.compiler.live.calls import Call
from trtwave.compiler.live.judge import check_agreement
from trtwave.compiler.live.targets import Loaded, Target, target_of
from trtwave.compiler.live.tracing import OwnCode, own_case
from trtwave.errors import InputError
from trtwave.models.copies import module_copy
from trtwave.models.decoder.model import Decoder
from trtwave.models.interface import Model, Spec
from trtwave.models.registry import load_checkpoint, loader_of

_EXAMPLE = "Give the arguments of a call as `example`, and its own code is compiled."


def model_of(module: nn.Module, example: Any, hints: Mapping[str, Any]) -> Model[Spec]:
    """With an example the module is traced. Without one a loader reads its tensors, and its code must agree."""
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("The module is a TorchScript module. Give the unscripted one, or its ONNX export.")
    target = target_of(module, example, hints)
    if isinstance(target, Loaded):
        return target.judged(load_checkpoint(module, **hints)).model
    if example is not None and (call := target.first_call(example)):
        return _traced(target, call, hints)
    if loader_of(module) is None:
        raise InputError(f"No loader knows the tensors of this {type(module).__name__}. {_EXAMPLE}")
    try:
        model = load_checkpoint(module, **hints)
        _check(target, cast(Decoder, model))
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. {_EXAMPLE}") from error
    return model


def _traced(target: Target, call: Call, hints: Mapping[str, Any]) -> Decoder:
    rate = _sample_rate(target.owner)
    model = Decoder.from_module(
        target.owner, call.bound.args, call.bound.kwargs, method=target.method, sample_rate=rate
    )
    check_one_path(model)
    for name, value in hints.items():
        if value not in (None, False) and (name, value) != ("hop", model.spec.hop):
            raise InputError(
                f"{name}={value!r} describes a checkpoint, and this module's own code says what it is, with a hop of "
                f"{model.spec.hop}. Leave out `{name}`, or `example`."
            )
    return model


def _sample_rate(module: nn.Module) -> int | None:
    """The rate that a module, or its config, says it has."""
    holders = module, getattr(module, "config", None)
    rates = (getattr(holder, name, None) for holder in holders for name in ("sampling_rate", "sample_rate"))
    return next((rate for rate in rates if isinstance(rate, int)), None)


def _check(target: Target, model: Decoder) -> None:
    title = type(target.owner).__name__
    for way in _ways_to_call(target):
        case = None
        with suppress(Exception), torch.no_grad():  # The code is the user's, and may raise anything.
            case = own_case(way, model, 1, target.method)[1]
        if case:
            return check_agreement(title, case, model.reference().infer(**case.inputs))
    raise InputError(f"This {title}'s `{target.method}` does not run on the inputs that its tensors describe.")


def _ways_to_call(target: Target) -> Iterator[OwnCode]:
    """Toolkits differ in which parameter takes the model's inputs, and in whether that is a list or has time first."""
    own = getattr(module_copy(target.owner), target.method)
    forms: list[Callable[[list[Tensor]], Any]] = [lambda given: given[0], lambda given: given[0].mT, list]
    for name in target.signature.parameters:
        for form in forms:
            yield lambda inputs, name=name, form=form: own(**{name: form(list(inputs.values()))})  # type: ignore[misc]
