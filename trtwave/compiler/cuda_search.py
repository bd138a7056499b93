"""Chooses the `cuda` engine's tactic for each size of input, on the GPU that will run it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.cases import Case
from trtwave.bundle.manifest import Profile, Shape
from trtwave.compiler.search import Entrant, contest
from trtwave.evaluate.workload import segments_of, speech_case
from trtwave.gpu import Gpu
from trtwave.progress import Progress
from trtwave.runtime import proof
from trtwave.runtime.kernels import Kernels, Library, Tactic
from trtwave.runtime.launcher import FALLBACK_TACTIC, OutOfMemoryError
from trtwave.tactics.record import NO_WORKSPACE, Candidate, Operation

RUNNER = "trtwave"
OPERATIONS = {True: "folded", False: "low-memory"}
"""The operation's name in a record, by whether the upsampler is folded into the weights."""

_BUCKETS = (*(Shape(1, frames) for frames in (64, 128, 256, 384, 512, 862)), Shape(8, 862))
_GOOD_DB, _SLACK_DB = 52.0, 3.0
"""A tactic must reach the first, or come within the second of the fallback on a model where that cannot."""


def buckets(profile: Profile) -> list[Shape]:
    clipped = {Shape(*map(min, shape, profile.max)) for shape in _BUCKETS}
    return sorted(clipped | {profile.opt}, key=lambda shape: (math.prod(shape), shape.batch))


def search(
    library: Library,
    weights: Mapping[str, NDArray[Any]],
    golden: Case,
    shapes: Sequence[Shape],
    gpu: Gpu,
    earlier: Sequence[Operation],
    progress: Progress,
) -> list[Operation]:
    """A contest for each shape, folded and not. Timings in `earlier` are reused, but every output is checked anew."""
    known = {(each.name, each.batch, each.frames): each.candidates for each in earlier}
    operations, signature = [], f"{library.spec.channels} channels, {len(library.spec.flows)} flows"
    with progress.step(f"Timing tactics on {gpu.name}", len(OPERATIONS) * len(shapes)) as advance:
        for folded, name in OPERATIONS.items():
            found: dict[Shape, list[Candidate]] = {}
            try:
                with closing(Kernels(library, weights, gpu.index, folded=folded, rows=1)) as kernels:
                    judge = _Judge(kernels, golden)
                    for shape in shapes:
                        found[shape] = contest(judge.entrants(shape), known.get((name, *shape), ()))
                        advance(1)
            except OutOfMemoryError:
                progress.note(f"{gpu.name} ran out of memory, so some {name} tactics were not timed.")
            _keep_to_one_family(list(found.values()), library.tactics())
            for shape in shapes:
                candidates = found.get(shape) or _candidates(library, folded, shape, NO_WORKSPACE)
                operations.append(Operation(name, candidates, signature, shape.batch, shape.frames))
    return operations


def _keep_to_one_family(contests: Sequence[Sequence[Candidate]], tactics: Sequence[Tactic]) -> None:
    """Chooses again, from the family that loses least over all the shapes.

    Two families differ by as much as fp16's own error, and an utterance must sound the same alone and in any batch.
    """
    families = {str(tactic.id): tactic.family for tactic in tactics}
    line_ups = []
    for family in dict.fromkeys(families.values()):
        able = [[each for each in field if families[each.tactic] == family and not each.skipped] for field in contests]
        if all(able):
            line_ups.append([min(field, key=lambda each: each.time_ms or 0) for field in able])
    if line_ups:
        best = min(line_ups, key=lambda line_up: math.prod(each.time_ms or 0 for each in line_up))
        for field, winner in zip(contests, best, strict=True):
            for candidate in field:
                candidate.chosen = candidate is winner


class _Judge:
    """Holds each tactic to PyTorch on the golden case, and to the fallback at the shapes that are too long for that."""

    def __init__(self, kernels: Kernels, golden: Case) -> None:
        self._kernels, self._golden = kernels, golden
        self._bar = min(_GOOD_DB, self._score(golden, FALLBACK_TACTIC, -math.inf).snr_db - _SLACK_DB)

    def entrants(self, shape: Shape) -> list[Entrant]:
        kernels, case = self._kernels, speech_case(self._kernels.library.spec, self._golden.mel[0], shape)
        kernels.run(segments_of(case, case.audio), FALLBACK_TACTIC)
        timed = segments_of(case, np.empty_like(case.audio))
        entrants = []
        for candidate in _candidates(kernels.library, kernels.folded, shape):
            tactic = int(candidate.tactic)
            candidate.skipped = kernels.refusal(tactic)
            if not candidate.skipped:
                scores = [self._score(each, tactic, self._bar) for each in (self._golden, case)]
                candidate.snr_db = min(score.snr_db for score in scores)
                if failure := proof.first_failure(scores):
                    candidate.skipped = f"gave a wrong result: {failure}"
            entrants.append(Entrant(candidate, partial(kernels.time, timed, tactic)))
        return entrants

    def _score(self, case: Case, tactic: int, bar: float) -> proof.Score:
        audio = np.full_like(case.audio, np.nan)
        self._kernels.run(segments_of(case, audio), tactic)
        return proof.score(case, audio, bar)


def _candidates(library: Library, folded: bool, shape: Shape, skipped: str | None = None) -> list[Candidate]:
    memory = library.bytes_needed(folded, library.rows([shape.frames] * shape.batch))
    return [
        Candidate(str(tactic.id), RUNNER, tactic.name, workspace_bytes=memory, skipped=skipped)
        for tactic in library.tactics()
    ]
