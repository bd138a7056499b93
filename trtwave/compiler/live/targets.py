"""Finds the method of a user's module that an engine can stand in for, and reads the model that it computes."""

import importlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn

from trtwave.bundle.cases import Case
from trtwave.compiler.live.calls import Call
from trtwave.compiler.live.judge import judge
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.interface import Model, Spec
from trtwave.models.live import Binding
from trtwave.models.registry import LOADERS, load_checkpoint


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

    needs_call = False
    """Whether `read` needs a call's arguments."""

    def kind(self, call: Call | None) -> Hashable:
        """Calls of different kinds need different engines."""
        return None

    @abstractmethod
    def read(self, call: Call | None) -> Reading:
        """The module as it is now. It raises an `InputError` if no engine would give the module's own audio."""


@dataclass
class Known(Target):
    """A model with an engine of its own, whose weights are read as a checkpoint's are."""

    module: nn.Module
    hints: Mapping[str, Any]
    bind: Callable[[nn.Module, str, Spec], Binding]

    def read(self, call: Call | None) -> Reading:
        # Its doubts are of the sample rate and the mel, which do not matter here, or of what `judge` settles.
        with warnings.catch_warnings(action="ignore", category=TrtwaveWarning):
            model = load_checkpoint(self.module, **self.hints)
        return self.judged(model)

    def judged(self, model: Model[Spec]) -> Reading:
        binding = self.bind(self.owner, self.method, model.spec)
        return Reading(model, binding, judge(binding, model))


def target_of(module: nn.Module, hints: Mapping[str, Any]) -> Known:
    for loader in LOADERS:
        if loader.live and (found := (live := importlib.import_module(loader.live)).find(module)):
            return Known(*found, module, hints, live.bind)
    load_checkpoint(module, **hints)
    raise InputError(f"A {type(module).__name__} cannot be run. Give its `state_dict()` to `trtwave.build`.")


def model_of(module: nn.Module, example: Any, hints: Mapping[str, Any]) -> Model[Spec]:
    """The model for `trtwave.build`, once the module's own code has been found to compute it."""
    return target_of(module, hints).judged(load_checkpoint(module, **hints)).model
