"""Finds the method of a user's module that an engine can stand in for, and reads the model that it computes."""

import importlib
import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from trtwave.bundle.cases import Case
from trtwave.compiler.live.calls import Call, map_leaves
from trtwave.compiler.live.judge import judge
from trtwave.compiler.live.sourced import trace_sourced
from trtwave.compiler.live.traced import kind_of
from trtwave.compiler.live.tracing import trace
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.copies import module_copy
from trtwave.models.interface import Model, Spec
from trtwave.models.kokoro import module as kokoro
from trtwave.models.live import Binding, OwnBinding
from trtwave.models.registry import LOADERS, load_checkpoint
from trtwave.models.workload import speech

_MOST_BANDS = 128
"""A generator with a wider input takes latents, and no mel."""


class Reading(NamedTuple):
    model: Model[Spec]
    binding: Binding
    case: Case | None
    """Audio from the module's own code, which the engine must give too."""


@dataclass
class Target(ABC):
    owner: nn.Module
    """The module that has the method. It may lie inside the one that the user gave."""
    method: str

    @property
    def signature(self) -> inspect.Signature:
        return inspect.signature(getattr(self.owner, self.method))

    @abstractmethod
    def first_call(self, example: Any) -> Call | None:
        """The call to compile for at once, or None to wait for the user's first."""

    @abstractmethod
    def kind(self, call: Call) -> Hashable:
        """Calls of different kinds need different engines."""

    @abstractmethod
    def read(self, call: Call) -> Reading:
        """The module as it is now. It raises an `InputError` if no engine would give the module's own audio."""


@dataclass
class Loaded(Target):
    """A model with a binding of its own, whose weights are read as a checkpoint's are. One engine serves every call."""

    module: nn.Module
    hints: Mapping[str, Any]
    bind: Callable[[nn.Module, str, Spec], OwnBinding]

    def first_call(self, example: Any) -> Call:
        return Call(self.signature, {})

    def kind(self, call: Call) -> Hashable:
        return None

    def read(self, call: Call) -> Reading:
        # The loader warns of the sample rate and the mel, which do not matter here, or of what `judge` checks.
        with warnings.catch_warnings(action="ignore", category=TrtwaveWarning):
            model = load_checkpoint(self.module, **self.hints)
        return self.judged(model)

    def judged(self, model: Model[Spec]) -> Reading:
        binding = self.bind(self.owner, self.method, model.spec)
        return Reading(model, binding, judge(binding, model))


class Traced(Target):
    """Any other module. Its own code says what it computes."""

    def first_call(self, example: Any) -> Call | None:
        if example is None:
            return self._speech()
        example = map_leaves(lambda leaf: torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, example)
        with suppress(TypeError):
            if isinstance(example, Mapping):
                return Call.of(self.signature, **example)
            if isinstance(example, tuple | list):
                return Call.of(self.signature, *example)
        try:
            return Call.of(self.signature, example)
        except TypeError as error:
            raise InputError(f"The example does not fit `{self.method}{self.signature}`: {error}.") from None

    def kind(self, call: Call) -> Hashable:
        return kind_of(call)

    def read(self, call: Call) -> Reading:
        return Reading(*trace(self.owner, self.method, call))

    def _speech(self) -> Call | None:
        """A generator that takes a mel and nothing else needs no example, since we have one."""
        names = [name for name, each in self.signature.parameters.items() if each.kind != each.VAR_KEYWORD]
        if not _is_generator(self.owner) or len(names) != 1:
            return None
        layers = self.owner.get_submodule("conv_pre").modules()
        bands = next((each.in_channels for each in layers if isinstance(each, nn.Conv1d)), math.inf)
        if bands > _MOST_BANDS:
            return None
        (name,), mel = names, torch.from_numpy(speech(int(bands)))[None]
        own, frames = getattr(module_copy(self.owner), self.method), 8 + (bands == 8)
        # The generators that take [batch, frames, bands] are those of transformers, whose mels are in log10.
        for whole, start in (mel, mel[..., :frames]), (mel.mT / math.log(10), mel.mT[:, :frames]):
            with suppress(Exception), torch.no_grad():  # The code is the user's, and may raise anything.
                own(**{name: start})
                return Call.of(self.signature, **{name: whole})
        return None


class Sourced(Traced):
    """Kokoro's decoder."""

    def read(self, call: Call) -> Reading:
        return Reading(*trace_sourced(self.owner, call))


def target_of(module: nn.Module, example: Any, hints: Mapping[str, Any]) -> Target:
    for loader in LOADERS:
        if loader.live and (found := (live := importlib.import_module(loader.live)).find(module)):
            owner, method = found
            return Loaded(owner, method, module, hints, live.bind)
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or "_orig_mod" in module._modules:
        module = next(module.children())
    if example is None:
        # The rest of a whole text-to-speech model stays in torch.
        module = next((each for each in module.modules() if kokoro.is_decoder(each) or _is_generator(each)), module)
        if all(each.ndim < 3 for each in module.state_dict().values() if isinstance(each, torch.Tensor)):
            raise InputError(f"This {type(module).__name__} has no convolution, expected a WaveGlow or a decoder.")
    if kokoro.is_decoder(module):
        return Sourced(module, "forward")
    has_forward = type(module).forward is not nn.Module.forward
    is_codec = hasattr(type(module), "decode") and (hasattr(type(module), "encode") or not has_forward)
    if not (is_codec or has_forward or "forward" in vars(module)):
        raise InputError(f"This {type(module).__name__} has no `forward` or `decode`. Give the decoder inside it.")
    return Traced(module, "decode" if is_codec else "forward")


def _is_generator(module: nn.Module) -> bool:
    """Whether it has the layers of HiFi-GAN, as most decoders of text-to-speech models do."""
    return {"conv_pre", "resblocks"} <= module._modules.keys()
