"""A decoder's source, which takes the engine form and given noise. It owes nothing to the graph, which it judges."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trtwave.graph.importer.binding import Binding, Draw
from trtwave.graph.importer.source import Session
from trtwave.graph.importer.walk import Imported
from trtwave.models.decoder.onnx_in_torch import TorchSession
from trtwave.models.decoder.trace import Call
from trtwave.models.reference import Reference


class SourceReference(Reference):
    def __init__(self, given: Sequence[Binding], noise: Sequence[Draw], hop: int) -> None:
        super().__init__()
        self.given, self.noise, self.hop = given, noise, hop
        self.like = nn.Parameter(torch.zeros(()), requires_grad=False)

    def forward(self, /, *arrays: Tensor, **named: Tensor) -> Tensor:
        """Each utterance runs alone. Its audio is cut to a whole number of frames, or filled with silence."""
        inputs = dict(zip((each.name for each in (*self.given, *self.noise)), arrays, strict=False)) | named
        batch, _, frames = inputs[next(each.name for each in self.given if each.rate == 1)].shape
        audio = self.batch(inputs, batch)
        return nn.functional.pad(audio, (0, frames * self.hop - audio.shape[1]))

    def batch(self, inputs: Mapping[str, Tensor], size: int) -> Tensor:
        return torch.stack([self.whole({name: x[row : row + 1] for name, x in inputs.items()}) for row in range(size)])

    def whole(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """All the samples that the source gives for a batch of one."""
        given, noise = ({e.name: e.to_source(inputs[e.name]) for e in group} for group in (self.given, self.noise))
        return self.run(given, noise).flatten()

    def run(self, given: Mapping[str, Tensor], noise: Mapping[str, Tensor]) -> Tensor:
        raise NotImplementedError


class OnnxReference(SourceReference):
    """On a GPU torch computes it, if it can. Otherwise ONNX Runtime does, on the CPU."""

    def __init__(self, imported: Imported, session: Callable[[], Session], hop: int) -> None:
        super().__init__(imported.given, imported.noise, hop)
        self.source, self.session = imported.runnable, session
        self.in_torch: TorchSession | None = None

    def placed(self, device: torch.device | str, dtype: torch.dtype | None) -> Self:
        if torch.device(device).type != "cpu":
            self.use_torch(device)
        return super().placed(device, dtype)

    def use_torch(self, device: torch.device | str) -> None:
        with suppress(NotImplementedError):
            self.in_torch = TorchSession(self.source, torch.device(device))

    def run(self, given: Mapping[str, Tensor], noise: Mapping[str, Tensor]) -> Tensor:
        feeds = {**given, **noise}
        if self.in_torch:
            with suppress(NotImplementedError):
                return self.in_torch.run(feeds).to(self.like)
            self.in_torch = None
        (audio,) = self.session().run({name: tensor.cpu().numpy() for name, tensor in feeds.items()})
        return torch.from_numpy(audio).to(self.like)


class ModuleReference(SourceReference):
    def __init__(self, call: Call, given: Sequence[Binding], noise: Sequence[Draw], hop: int) -> None:
        super().__init__(given, noise, hop)
        self.call = call

    def run(self, given: Mapping[str, Tensor], noise: Mapping[str, Tensor]) -> Tensor:
        if not noise:
            return self.call.named(given)
        with _GivenNoise(noise.values()):
            return self.call.named(given)

    def _input_like(self) -> Tensor:
        return self.like


class ModulePeer(ModuleReference):
    """The module as its users call it, for a benchmark: on a whole batch at once, and drawing its own noise."""

    def batch(self, inputs: Mapping[str, Tensor], size: int) -> Tensor:
        if not all(each.batched for each in self.given):
            return super().batch(inputs, size)
        return self.call.named({each.name: each.to_source(inputs[each.name]) for each in self.given}).reshape(size, -1)


class _GivenNoise(TorchFunctionMode):
    """Answers a module's Gaussian draws with the given tensors, in order. A draw that the graph lacks gets zeros."""

    def __init__(self, draws: Iterable[Tensor]) -> None:
        super().__init__()
        self._draws = deque(draws)
        self._device = self._draws[0].device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is Tensor.normal_ and len(args) == 1 and not kwargs:
            return args[0].copy_(self._next(args[0]))
        if func in (torch.randn, torch.randn_like):
            # On the meta device a draw has its shape and type, and uses no generator.
            return self._next(func(*args, **{**(kwargs or {}), "device": "meta"}))
        return func(*args, **kwargs or {})

    def _next(self, like: Tensor) -> Tensor:
        if self._draws and self._draws[0].shape == like.shape:
            return self._draws.popleft().to(like.dtype)
        return torch.zeros_like(like, device=self._device)
