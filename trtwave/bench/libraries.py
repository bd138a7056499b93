"""Times one layer through cuDNN and cuBLAS, beside each of our tactics, as a tactic record."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trtwave.backends.cuda.search import RUNNER
from trtwave.bench.peers import Peers, in_graph
from trtwave.bundle.cases import Case
from trtwave.errors import InputError
from trtwave.models.native.kernels import Kernels
from trtwave.models.workload import segments_of
from trtwave.tuning.record import Candidate, Operation
from trtwave.tuning.search import Trial, autotune
from trtwave.tuning.timer import Timer, gpu_clock

NOTE = (
    "The libraries' times are of a layer's products alone, on random data, after cuDNN's own search for an "
    "algorithm. Those of trtwave include the gate and the additions, and are of a layer launched by itself."
)


def time_layer(kernels: Kernels, peers: Peers, case: Case) -> Operation:
    """A typical layer, by each of our tactics and in each of the libraries' ways."""
    layer, segments = kernels.library.layer_peers(case.shape), segments_of(case, np.empty_like(case.audio))
    if layer is None:
        raise InputError("--libraries has no layer of this model to compare. Leave it out.")

    def ours(tactic: int) -> float:
        return float(kernels.time_layers(segments, tactic)[:, layer.layer].mean())

    rows, trials = kernels.library.rows([each.frames for each in segments]), []
    for tactic in kernels.library.tactics():
        skipped = kernels.unsupported(tactic.id) or tactic.too_long(rows)
        trials.append(Trial(Candidate(str(tactic.id), RUNNER, tactic.name, skipped=skipped), partial(ours, tactic.id)))
    with peers.selected(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        candidates = list(layer.candidates)  # A graph does not keep its operands alive, so this list does.
        trials += [Trial(candidate, _timer(work)) for candidate, work in candidates]
        return Operation(layer.name, autotune(trials), batch=case.shape.batch, frames=case.shape.frames)


def _timer(work: Callable[[], Tensor]) -> Timer:
    work()
    stream = torch.cuda.current_stream()
    return gpu_clock(in_graph(work), lambda: stream.record_event(torch.cuda.Event(enable_timing=True)))
