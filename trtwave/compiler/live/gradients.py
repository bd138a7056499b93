"""Gives an engine's audio the module's own gradients. The backward pass runs the module's own code to get them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from trtwave.compiler.live.calls import Call, tensors_of, with_tensors
from trtwave.errors import InputError


class RandomState:
    """Where torch's generator for one device stands."""

    def __init__(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        self._generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        self._state = self._generator.get_state()

    def restore(self) -> None:
        self._generator.set_state(self._state)


def with_gradient(
    result: Any, method: Callable[..., Any], call: Call, parameters: Sequence[Tensor], noise: RandomState | None
) -> Any:
    """The engine's `result`, as if `method` had made it. `noise` is the generator's state before the call."""
    sources = [*call.tensors, *parameters]
    if not any(each.requires_grad for each in sources):
        return result
    (audio,) = tensors_of(result)
    device, count = audio.device, len(call.tensors)
    autocast = torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)

    def recompute(inputs: Sequence[Tensor]) -> Tensor:
        present = RandomState(device)
        (noise or present).restore()
        try:
            with torch.enable_grad(), torch.autocast(device.type, *autocast):
                return tensors_of(call.with_tensors(inputs).made_to(method))[0]
        finally:
            present.restore()

    return with_tensors(result, [_Recomputed.apply(audio.detach, recompute, count, *sources)])  # type: ignore[no-untyped-call]


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        audio: Callable[[], Tensor],
        recompute: Callable[[Sequence[Tensor]], Tensor],
        count: int,
        *sources: Tensor,
    ) -> Tensor:
        """The first `count` sources are the call's inputs, and the rest are parameters."""
        ctx.recompute, ctx.count = recompute, count
        # Autograd then refuses a backward pass after one of them has changed in place, as it does for any layer.
        ctx.save_for_backward(*(each.clone() if each.is_inference() else each for each in sources))
        return audio()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients would be taken as constants, and a penalty on them would do nothing.
        if torch.is_grad_enabled():
            raise InputError(
                "A compiled module has no second derivatives. For create_graph, use a `copy.deepcopy` of it."
            )
        sources, needed = list(ctx.saved_tensors), ctx.needs_input_grad[3:]
        sources[: ctx.count] = (each.detach().requires_grad_(each.requires_grad) for each in sources[: ctx.count])
        audio = ctx.recompute(sources[: ctx.count])
        if not audio.requires_grad:  # The module reads none of the sources that want a gradient.
            return (None,) * len(ctx.needs_input_grad)
        wanted = [each for each, need in zip(sources, needed, strict=True) if need]
        found = iter(torch.autograd.grad(audio, wanted, gradient, allow_unused=True))
        return None, None, None, *(next(found) if need else None for need in needed)
