"""Keeps an engine in step with a module's weights."""

import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case
from trtwave.compiler.cached import cached_build
from trtwave.compiler.live.judge import isolated, judge
from trtwave.compiler.live.stand_in import bind
from trtwave.compiler.live.watch import Watch
from trtwave.compiler.request import Request
from trtwave.core.gpu import Gpu, find_device
from trtwave.core.progress import Progress
from trtwave.errors import EngineError, TrtwaveError, TrtwaveWarning
from trtwave.models.interface import Model, Spec
from trtwave.models.live import Binding, Run
from trtwave.models.registry import load_checkpoint
from trtwave.runtime import verification
from trtwave.runtime.load import load
from trtwave.runtime.vocoder import Vocoder
from trtwave.verify.verifier import threshold_of

_FUSION_ERROR = 1e-6
"""The relative difference that two float32 computations of one weight norm may leave."""


@dataclass(frozen=True)
class _Loaded:
    vocoder: Vocoder
    bundle: Path
    gpu: Gpu | None
    watch: Watch
    weight_hash: str
    """That of the module when `watch` was taken. After a cast it is not the bundle's."""


class Session:
    """The engine of one module, which gives the audio of the weights that the module has at each call."""

    def __init__(
        self,
        module: nn.Module,
        request: Request,
        hints: Mapping[str, Any],
        device: int | str | None,
        progress: Progress,
    ) -> None:
        self._module, self._request, self._hints = module, request, hints
        self._device, self._progress, self._lock = device, progress, threading.Lock()
        with isolated():
            model = load_checkpoint(module, **hints)
            self.binding: Binding = bind(module, model.spec)
            self._loaded = self._open(model, Watch(self.binding.owner), judge(self.binding, model))

    @property
    def vocoder(self) -> Vocoder:
        return self._loaded.vocoder

    def begin(self) -> Run:
        """The engine for one call. The weights' checksums start now, and run while the caller draws its noise."""
        loaded = self._loaded
        return partial(self._run, loaded, loaded.watch.overwritten())

    def _run(self, loaded: _Loaded, overwritten: Tensor, mel: Tensor, **noise: Any) -> Tensor:
        rearranged = loaded.watch.rearranged()
        try:
            audio: Tensor = loaded.vocoder(mel, **noise)
        except EngineError:  # The old weights may overflow where the new ones do not.
            if not (rearranged() or overwritten):
                raise
        else:
            if not (rearranged() or overwritten):
                return audio
        return cast(Tensor, self._refresh(loaded).vocoder(mel, **noise))

    def _refresh(self, stale: _Loaded) -> _Loaded:
        """If this raises, the stale watch stays, so that the next call tries again and never runs the old engine."""
        with self._lock, isolated():
            if self._loaded is stale:
                watch = Watch(self.binding.owner)
                model = load_checkpoint(self._module, **self._hints)
                case, same = judge(self.binding, model), _same_voice(stale, model, watch)
                if same and stale.gpu == self._gpu():
                    self._loaded = replace(stale, watch=watch, weight_hash=model.weight_hash)
                else:
                    if not same:
                        message = (
                            "The module's weights have changed since `trtwave.compile`, so it is compiled again. "
                            "Each set of weights takes a build and room in the cache: compile after training."
                        )
                        warnings.warn(message, TrtwaveWarning, stacklevel=5)
                    self._loaded = self._open(model, watch, case)
            return self._loaded

    def _gpu(self) -> Gpu | None:
        """The device that was named, else the module's GPU, else the first."""
        home = next(self.binding.owner.parameters()).device
        return find_device(home.index if self._device is None and home.type == "cuda" else self._device)

    def _open(self, model: Model[Spec], watch: Watch, case: Case | None) -> _Loaded:
        gpu = self._gpu()
        bundle = cached_build(model, self._request, gpu, self._progress)
        # Naming the first GPU would forbid the fall back to the CPU, and its warning.
        device = self._device if self._device is not None or gpu is None or gpu.index == 0 else gpu.index
        vocoder = load(bundle, next(iter(self._request.backends), None), device)
        threshold = threshold_of(Bundle.open(bundle), vocoder)
        if case and (failure := verification.attempt(vocoder, case, threshold).failure):
            vocoder.close()
            remedy = ' Compile with precision="fp32".' if vocoder.precision == "fp16" else ""
            raise EngineError(f"The {vocoder.backend} engine does not give the module's own audio: {failure}.{remedy}")
        return _Loaded(vocoder, bundle, gpu, watch, model.weight_hash)


def _same_voice(loaded: _Loaded, model: Model[Spec], watch: Watch) -> bool:
    """Whether the module was only moved, cast or rid of its weight norm, none of which needs another engine."""
    if model.weight_hash == loaded.weight_hash:
        return True
    if watch.dtypes == loaded.watch.dtypes:
        return False
    try:
        built = load_checkpoint(Bundle.open(loaded.bundle).weights)
    except TrtwaveError:  # The cache has been cleared.
        return False
    types = [torch.finfo(dtype) for dtype in {*watch.dtypes, *loaded.watch.dtypes} if dtype.is_floating_point]
    relative = max(_FUSION_ERROR, *(2 * each.eps for each in types))
    subnormal = max(each.tiny * each.eps for each in types)
    return built.spec == model.spec and all(
        np.linalg.norm(model.weights[name] - weight) <= relative * np.linalg.norm(weight) + subnormal * weight.size**0.5
        for name, weight in built.weights.items()
    )
