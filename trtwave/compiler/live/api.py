"""`trtwave.compile`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import nn

from trtwave.bundle.shapes import Profile
from trtwave.compiler.live.judge import isolated
from trtwave.compiler.live.session import Session
from trtwave.compiler.live.targets import target_of
from trtwave.compiler.request import check_type, hints_of, request_of
from trtwave.core.gpu import find_device
from trtwave.core.precision import Precision
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import InputError

M = TypeVar("M", bound=nn.Module)


def compile(
    module: M,
    example: Any = None,
    *,
    precision: Precision | None = None,
    backend: str | None = None,
    device: int | str | torch.device | None = None,
    profile: Profile | Sequence[Sequence[int]] | None = None,
    glow_old: bool = False,
    config: str | os.PathLike[str] | None = None,
    min_snr: float | None = None,
    options: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
) -> M:
    """Returns the same module, whose own inference call now runs on an engine.

    `example` is the arguments of a call: a tensor, a tuple, or a dict of keywords. WaveGlow and generators that take
    only a mel need none. Any other module without one is compiled at its first call.

    The engine is built once for each set of weights, and kept in the cache folder. A module whose code computes
    something other than the engine does is refused, and is left as it was. If the module changes afterwards, the next
    call compiles it again, or else runs its own code. A backward pass runs its own code too.

    `device` is where the engine runs: by default the module's GPU, else the first GPU, else the CPU. Audio is returned
    on the input's device in any case. `backend` is that of `trtwave.load`, and the rest are those of `trtwave.build`.
    """
    check_type("module", module, nn.Module, "a torch.nn.Module; `trtwave.build` takes a checkpoint or a state dict")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("module is a TorchScript module, whose methods cannot be replaced. Give the unscripted one.")
    check_type("backend", backend, str | None, "a back end's name")
    place = str(device) if isinstance(device, torch.device) else device
    find_device(place)
    request = request_of(None, backend, precision, profile, None, min_snr, options, progress)
    target = target_of(module, example, hints_of(glow_old=glow_old, config=config))
    with isolated():
        first = target.first_call(example)
    Session(target, request, place, progress).install(first)
    return module
