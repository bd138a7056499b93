"""Keeps engines in step with a module, so that each call gives what the module's own code would."""

import threading
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from trtwave.bundle.bundle import Bundle
from trtwave.compiler.cached import cached_build
from trtwave.compiler.live.calls import Binder, Call
from trtwave.compiler.live.gradients import RandomState, with_gradient
from trtwave.compiler.live.judge import isolated
from trtwave.compiler.live.messages import Reworded, reword, rewording
from trtwave.compiler.live.stand_in import StandIn
from trtwave.compiler.live.targets import Reading, Target
from trtwave.compiler.live.watch import Watch, hooked_layer
from trtwave.compiler.request import Request
from trtwave.core.gpu import Gpu, find_device
from trtwave.core.progress import Progress
from trtwave.errors import EngineError, InputError, TrtwaveError, TrtwaveWarning
from trtwave.models.live import Binding, Run
from trtwave.runtime import verification
from trtwave.runtime.load import load
from trtwave.runtime.vocoder import Vocoder, like_source
from trtwave.verify.verifier import threshold_of

MAX_ATTEMPTS = 8
"""The most engines that a module has at once, and the most refusals in a row before it is no longer tried."""


class _Engine(NamedTuple):
    kind: Hashable
    binding: Binding
    vocoder: Vocoder


@dataclass
class _State:
    """What is known of the module for as long as `watch` sees no change."""

    watch: Watch
    gpu: Gpu | None
    engines: list[_Engine] = field(default_factory=list)
    refused: set[Hashable] = field(default_factory=set)
    """The kinds of call that run the module's own code."""
    vocoders: dict[str, Vocoder] = field(default_factory=dict)
    """By the hash of their weights, since several kinds of call may trace to one model."""

    def engine_for(self, kind: Hashable, call: Call) -> _Engine | None:
        for each in self.engines:
            if each.kind == kind and each.binding.takes(call):
                return each
        return None


class Session:
    """Serves one method of one module.

    Until an engine has been built, a refusal is an error and leaves the module as it was. After that, a call that no
    engine can serve runs the module's own code, with a warning.
    """

    def __init__(self, target: Target, request: Request, device: int | str | None, progress: Progress) -> None:
        self._target, self._request = target, replace(request, needs_rate=False)
        self._device, self._progress, self._lock = device, Reworded(progress), threading.RLock()
        self._state: _State | None = None
        self._earlier: dict[tuple[str, Gpu | None], Vocoder] = {}
        """The engines from before the last change, which may have been a harmless one."""
        self._built, self._refusals, self._hooked = False, 0, False
        self._stand_in = StandIn(target.owner, target.method, self)
        self._bind = Binder(target.signature)

    def install(self, example: Call | None) -> None:
        """Takes the method's place, and builds the engine now if there is an example."""
        self._stand_in.install()
        if example is not None:
            try:
                self._prepare(example)
            except BaseException:
                self._stand_in.uninstall()
                raise

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call, state = self._bind(args, kwargs), self._state
        if state and not self._hooked and (engine := state.engine_for(self._target.kind(call), call)):
            (run, changed), noise = state.watch.around(engine.vocoder), _random_state(engine.binding, call)
            try:
                result = self._serve(state, engine.binding, run, call, noise)
            except TrtwaveError:  # The old weights may overflow where the new ones do not.
                if not changed():
                    raise
            else:
                if not changed():
                    return result
            if noise:
                noise.restore()
        if prepared := self._prepare(call):
            state, (_, binding, vocoder) = prepared
            return self._serve(state, binding, vocoder, call, _random_state(binding, call))
        return self._stand_in.original(*args, **kwargs)

    def _serve(self, state: _State, binding: Binding, run: Run, call: Call, noise: RandomState | None) -> Any:
        try:
            result = binding.serve(run, call)
        except TrtwaveError as error:
            reword(error)
            raise
        if torch.is_grad_enabled() and binding.differentiable:
            return with_gradient(result, self._stand_in.original, call, state.watch.parameters, noise)
        return result

    def _prepare(self, call: Call) -> tuple[_State, _Engine] | None:
        """The engine for this call of the module as it is now, or None if the module's own code is to run."""
        with self._lock:
            if self._refusals >= MAX_ATTEMPTS or self._has_hook():
                return None
            with isolated():
                state, kind = self._current_state(), self._target.kind(call)
                engine = state.engine_for(kind, call)
                if engine is None and kind not in state.refused:
                    engine = self._attempt(state, kind, call)
            return (state, engine) if engine else None

    def _has_hook(self) -> bool:
        layer, known = hooked_layer(self._target.owner), self._hooked
        self._hooked = layer is not None
        if layer and not known:
            _warn(f"There is a forward hook on {layer}, so the module runs its own code until the hook is removed.")
        return self._hooked

    def _current_state(self) -> _State:
        old = self._state
        if old and not old.watch.changed():
            return old
        new = _State(Watch(self._target.owner), self._gpu())
        narrowest = torch.float32 if self._request.precision == "fp32" else torch.float16
        if old and old.gpu == new.gpu and new.watch.is_cast_of(old.watch, narrowest):
            new = replace(old, watch=new.watch)
        elif old and old.vocoders:
            self._earlier = {(weights, old.gpu): vocoder for weights, vocoder in old.vocoders.items()}
        self._state = new
        return new

    def _gpu(self) -> Gpu | None:
        """The device that was named, else the module's GPU, else the first."""
        home = next((each.device for each in self._target.owner.parameters() if each.is_cuda), None)
        return find_device(home.index if self._device is None and home else self._device)

    def _attempt(self, state: _State, kind: Hashable, call: Call) -> _Engine | None:
        try:
            with rewording():
                if len(state.engines) == MAX_ATTEMPTS:
                    raise InputError(f"The module has {MAX_ATTEMPTS} engines, and each new constant takes another.")
                reading = self._target.read(call)
                engine = _Engine(kind, reading.binding, self._vocoder(state, reading))
        except TrtwaveError as error:
            if not self._built:
                self._stand_in.uninstall()
                self._refusals = MAX_ATTEMPTS
                raise
            if not all(each.isfinite().all() for each in state.watch.parameters):
                raise  # The module's own audio would be NaN.
            state.refused.add(kind)
            self._refusals += 1
            _warn(f"The module runs its own code for this call, since it cannot be compiled as it is now. {error}")
            return None
        state.engines.append(engine)
        self._built, self._refusals = True, 0
        return engine

    def _vocoder(self, state: _State, reading: Reading) -> Vocoder:
        weights = reading.model.weight_hash
        vocoder = state.vocoders.get(weights) or self._earlier.get((weights, state.gpu))
        if vocoder is None:
            if self._earlier and not state.vocoders and all(weights != known for known, _ in self._earlier):
                _warn(
                    "The module's weights have changed since `trtwave.compile`, or its settings have, so it is "
                    "compiled again. Each change takes a build and room in the cache: compile after training."
                )
            vocoder, self._earlier = self._open(reading, state.gpu), {}
        state.vocoders[weights] = vocoder
        return vocoder

    def _open(self, reading: Reading, gpu: Gpu | None) -> Vocoder:
        model = replace(reading.model, mel=None, facts=(), doubts={})
        bundle = cached_build(model, self._request, gpu, self._progress)
        # Naming the first GPU would forbid the fall back to the CPU, and its warning.
        device = self._device if self._device is not None or gpu is None or gpu.index == 0 else gpu.index
        vocoder = load(bundle, next(iter(self._request.backends), None), device)
        threshold = threshold_of(Bundle.open(bundle), vocoder)
        if reading.case and (failure := verification.attempt(vocoder, reading.case, threshold).failure):
            vocoder.close()
            remedy = ' Compile with precision="fp32".' if vocoder.precision == "fp16" else ""
            raise EngineError(f"The {vocoder.backend} engine does not give the module's own audio: {failure}.{remedy}")
        return like_source(vocoder)


def _random_state(binding: Binding, call: Call) -> RandomState | None:
    return RandomState(call.tensors[0].device) if binding.is_random and call.tensors else None


def _warn(message: str) -> None:
    warnings.warn(message, TrtwaveWarning, stacklevel=2)
