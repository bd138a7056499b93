"""Compares a module's own code with the reference, since a fork can compute something else from the same tensors."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from trtwave.bundle.cases import Case
from trtwave.bundle.scoring import MIN_SNR, Score, score
from trtwave.bundle.shapes import Shape
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.copies import module_copy
from trtwave.models.interface import Model, Spec
from trtwave.models.live import NeedsGpuError, OwnBinding
from trtwave.models.reference import exact_cudnn
from trtwave.models.workload import speech_case
from trtwave.verify.shapes import torch_has_cuda

MIN_AGREEMENT = MIN_SNR["fp32"]
"""The threshold in dB. Both sides compute in fp32, and a stock module agrees with the reference to about 120 dB."""

_SHAPE = Shape(1, 24)
_SILENT_START = 40
"""Frames to skip at the start of the demo sentence, so that the probe is loud."""


@contextmanager
def isolated() -> Iterator[None]:
    """Keeps the caller's autocast, inference mode and default device out of a build, and the build out of its seed."""
    with (
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch_has_cuda() else nullcontext(),
        nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"),
        torch.random.fork_rng([]),
    ):
        yield


def judge(binding: OwnBinding, model: Model[Spec]) -> Case | None:
    """Refuses a module that differs from the reference. Returns a case from its own code, for the engine to meet.

    It warns, and returns None, only if all of that code needs a GPU and there is none.
    """
    name = type(binding.owner).__name__
    try:
        with own_code(name, binding.method):
            case, audio = _compare(binding, model, _device(binding.owner))
    except NeedsGpuError as error:
        message = f"The code of this {name} cannot run here ({error}), so it was assumed to be the stock model's."
        warnings.warn(message, TrtwaveWarning, stacklevel=2)
        return None
    check_agreement(name, case, audio)
    return case


@contextmanager
def own_code(name: str, method: str) -> Iterator[None]:
    """Refuses a module whose code fails."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The module's deprecated calls are not this comparison's news.
            yield
    except (InputError, NeedsGpuError):
        raise
    except Exception as error:  # The code is the user's, and may raise anything.
        raise InputError(
            f"This {name}'s `{method}` fails on the input that its tensors describe "
            f"({type(error).__name__}: {error}), so no engine could be checked against it, and none was built."
        ) from error


def check_agreement(name: str, case: Case, audio: NDArray[np.float32]) -> None:
    """Refuses a module whose own audio, in `case`, is not the reference's."""
    if (result := score(case, audio, MIN_AGREEMENT)).failure:
        raise InputError(
            f"This {name} computes something other than the model that was read from it: {_figure(result)}. "
            "An engine would give other audio, so none was built. Look for a changed layer, a hook, or dropout "
            "that `eval()` has not turned off."
        )


def _device(module: nn.Module) -> torch.device:
    """A GPU if there is one, since some modules infer on nothing else."""
    home = next(module.parameters()).device
    if not torch_has_cuda():
        return torch.device("cpu")
    return home if home.type == "cuda" else torch.device("cuda", torch.cuda.current_device())


def _compare(binding: OwnBinding, model: Model[Spec], device: torch.device) -> tuple[Case, NDArray[np.float32]]:
    spec, reference, on_gpu = model.spec, model.reference(device), device.type == "cuda"
    inputs = speech_case(spec, model.speech()[:, _SILENT_START:], _SHAPE).inputs
    probe = Case("the module's own audio", inputs, reference.infer(**inputs))
    with (
        torch.no_grad(),
        torch.cuda.device(device) if on_gpu else nullcontext(),
        torch.random.fork_rng([device] if on_gpu else []),
        exact_cudnn(),
    ):
        case = binding.own_case(module_copy(binding.owner, device), probe)
    return case, probe.audio if case.inputs is inputs else reference.infer(**case.inputs)


def _figure(result: Score) -> str:
    if math.isnan(result.snr_db):
        return "for the same inputs, one of the two gives NaN or infinity"
    return f"against its own audio, {result.failure}"
