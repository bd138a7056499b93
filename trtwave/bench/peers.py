"""What engines are timed beside: the reference in PyTorch, eager and compiled, and a plain matrix product."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from trtwave.bundle.cases import Case
from trtwave.core.gpu import Gpu
from trtwave.models.decoder.model import Decoder
from trtwave.models.interface import Model, Spec
from trtwave.models.reference import Reference, setting
from trtwave.tuning.timer import Timer, medians, wall_clock

MATMUL_SIZE = 8192


class Peer(NamedTuple):
    timer: Timer
    audio: NDArray[np.float32]
    gpu_bytes: int | None


class Peers:
    """PyTorch on a GPU in fp16, or else on the CPU in fp32."""

    def __init__(self, model: Model[Spec], gpu: Gpu | None) -> None:
        self.on_gpu = gpu is not None and torch.cuda.is_available()
        self.device = torch.device("cuda", gpu.index) if gpu and self.on_gpu else torch.device("cpu")
        self._model, self._dtype = model, torch.half if self.on_gpu else torch.float

    @property
    def draws_own_noise(self) -> bool:
        """Its audio then cannot be compared with the reference's."""
        return isinstance(self._model, Decoder) and self._model.call is not None and bool(self._model.spec.noise)

    def tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def exact(self, case: Case) -> NDArray[np.float32]:
        """The audio in fp32, an utterance at a time to spare memory."""
        reference = self._model.reference(self.device)
        return np.stack([reference.infer(**inputs) for inputs in case.utterances()])

    @contextmanager
    def running(self, case: Case, *, compiled: bool) -> Iterator[Peer]:
        """The model on inputs that are already in place. Compiled, it is the baseline."""
        if not self.on_gpu:
            reference = self._reference()
            yield Peer(wall_clock(lambda: reference.infer(**case.inputs)), reference.infer(**case.inputs), None)
            return
        # At some lengths, the algorithms that cuDNN picks without timing them make WaveGlow up to three times as slow.
        with self.selected(), setting(torch.backends.cudnn, "benchmark", True):
            before = torch.cuda.memory_allocated()
            reference = self._reference()
            # fp16 holds whole numbers only up to 2,048, which a codebook may exceed.
            types = {each.name: torch.float if each.limit else self._dtype for each in self._model.spec.inputs}
            inputs = {name: self.tensor(array).to(types[name]) for name, array in case.inputs.items()}
            if compiled:
                torch.compiler.reset()  # Each shape compiles anew, and would count towards the limit on recompiling.
                for block in reference.blocks():
                    block.compile(dynamic=False)
            reference(**inputs)
            torch.cuda.reset_peak_memory_stats()  # The compiler's scratch memory is no part of running.
            run = in_graph(lambda: reference(**inputs)) if compiled else lambda: reference(**inputs)
            audio = run().float().cpu().numpy()
            yield Peer(synchronised(run), audio, torch.cuda.max_memory_allocated() - before)

    def _reference(self) -> Reference:
        make = self._model.peer if isinstance(self._model, Decoder) else self._model.reference
        return make(self.device, self._dtype)

    def matmul_tflops(self) -> float:
        """The rate of a large fp16 product of random matrices: what this GPU can do."""
        with self.selected():
            left, right = torch.randn(2, MATMUL_SIZE, MATMUL_SIZE, device=self.device, dtype=torch.half)
            (ms,) = medians(synchronised(lambda: left @ right))
        return 2 * MATMUL_SIZE**3 / ms / 1e9

    @contextmanager
    def selected(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.no_grad():
            yield


def synchronised(work: Callable[[], object]) -> Timer:
    def whole() -> None:
        work()
        torch.cuda.synchronize()

    return wall_clock(whole)


def in_graph(work: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """Captures work that has already run once."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay
