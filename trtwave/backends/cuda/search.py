"""Chooses the `cuda` engine's tactic for each size of input, on the GPU that will run it."""

import math
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import numpy as np

from trtwave.bundle import scoring
from trtwave.bundle.cases import Case
from trtwave.bundle.shapes import Profile, Shape
from trtwave.core.gpu import Gpu
from trtwave.core.progress import Progress
from trtwave.models.interface import Spec
from trtwave.models.native.kernels import Kernels, Library, Packed
from trtwave.models.native.launcher import FALLBACK_TACTIC, OutOfMemoryError
from trtwave.models.workload import segments_of, speech_case
from trtwave.tuning.record import NO_WORKSPACE, Candidate, Layer, Operation
from trtwave.tuning.search import Trial, autotune
from trtwave.tuning.tactic import Tactic

RUNNER = "trtwave"

_BUCKETS = (*(Shape(1, frames) for frames in (64, 128, 160, 256, 384, 432, 512, 528, 862)), Shape(8, 862))
"""A kernel's time rises in steps, one for each tile. Every length after which the fastest can change ends a bucket."""
_LAYER_RUNS = 5
_GOOD_DB, _SLACK_DB = 52.0, 3.0
"""A tactic must reach the first, or come within the second of the fallback on a model where that cannot."""


def buckets(profile: Profile) -> list[Shape]:
    clipped = {Shape(*map(min, shape, profile.max)) for shape in _BUCKETS}
    return sorted(clipped | {profile.opt}, key=lambda shape: (math.prod(shape), shape.batch))


def search(
    library: Library[Spec],
    weights: Packed,
    golden: Case,
    shapes: Sequence[Shape],
    gpu: Gpu,
    earlier: Sequence[Operation],
    progress: Progress,
) -> list[Operation]:
    """Autotunes each variant at each shape. Timings in `earlier` are reused, but every output is checked anew."""
    known = {(each.name, each.batch, each.frames): each.candidates for each in earlier}
    operations = []
    with progress.step(f"Timing tactics on {gpu.name}", len(library.VARIANTS) * len(shapes)) as advance:
        for variant in library.VARIANTS:
            found: dict[Shape, list[Candidate]] = {}
            try:
                with closing(Kernels(library, weights, gpu.index, variant=variant, rows=1)) as kernels:
                    checker = _Checker(kernels, golden)
                    for shape in shapes:
                        found[shape] = autotune(checker.trials(shape), known.get((variant, *shape), ()))
                        advance(1)
            except OutOfMemoryError:
                progress.note(f"{gpu.name} ran out of memory, so some {variant} tactics were not timed.")
            _keep_to_one_family(list(found.values()), library.tactics())
            for shape in shapes:
                candidates = found.get(shape) or _candidates(library, variant, shape, NO_WORKSPACE)
                operations.append(Operation(variant, candidates, library.signature, shape.batch, shape.frames))
    return operations


def time_layers(
    library: Library[Spec], weights: Packed, golden: Case, shape: Shape, variant: str, choice: Candidate, gpu: Gpu
) -> list[Layer]:
    """Each layer's time with a chosen tactic. It is empty if the GPU has no room."""
    case = speech_case(library.spec, golden.utterances()[0], shape)
    try:
        with closing(Kernels(library, weights, gpu.index, variant=variant, rows=1)) as kernels:
            runs = [kernels.time_layers(segments_of(case, case.audio), int(choice.tactic)) for _ in range(_LAYER_RUNS)]
    except OutOfMemoryError:
        return []
    metrics = {"Shape": f"{shape.batch} x {shape.frames}"}
    return [
        Layer(library.layer_name(*cell), float(time_ms), kernel=choice.kernel, metrics=metrics)
        for cell, time_ms in np.ndenumerate(np.median(runs, axis=0))
    ]


def _keep_to_one_family(by_shape: Sequence[Sequence[Candidate]], tactics: Sequence[Tactic]) -> None:
    """Chooses again, from the family that loses least over all the shapes.

    Two families differ by as much as fp16's own error, and an utterance must sound the same alone and in any batch.
    """
    families = {str(tactic.id): tactic.family for tactic in tactics}
    selections = []
    for family in dict.fromkeys(families.values()):
        able = [
            [each for each in candidates if families[each.tactic] == family and not each.skipped]
            for candidates in by_shape
        ]
        if all(able):
            selections.append([min(candidates, key=lambda each: each.time_ms or 0) for candidates in able])
    if selections:
        best = min(selections, key=lambda selection: math.prod(each.time_ms or 0 for each in selection))
        for candidates, winner in zip(by_shape, best, strict=True):
            for candidate in candidates:
                candidate.chosen = candidate is winner


class _Checker:
    """Holds each tactic to PyTorch on the golden case, and to the fallback at the shapes that are too long for that."""

    def __init__(self, kernels: Kernels, golden: Case) -> None:
        self._kernels, self._golden = kernels, golden
        self._threshold = min(_GOOD_DB, self._score(golden, FALLBACK_TACTIC, -math.inf).snr_db - _SLACK_DB)

    def trials(self, shape: Shape) -> list[Trial]:
        kernels, case = self._kernels, speech_case(self._kernels.library.spec, self._golden.utterances()[0], shape)
        kernels.run(segments_of(case, case.audio), FALLBACK_TACTIC)
        timed = segments_of(case, np.empty_like(case.audio))
        trials = []
        for candidate in _candidates(kernels.library, kernels.variant, shape):
            tactic = int(candidate.tactic)
            candidate.skipped = kernels.unsupported(tactic) or candidate.skipped
            if not candidate.skipped:
                scores = [self._score(each, tactic, self._threshold) for each in (self._golden, case)]
                candidate.snr_db = min(score.snr_db for score in scores)
                if failure := scoring.first_failure(scores):
                    candidate.skipped = f"gave a wrong result: {failure}"
            trials.append(Trial(candidate, partial(kernels.time, timed, tactic)))
        return trials

    def _score(self, case: Case, tactic: int, threshold: float) -> scoring.Score:
        audio = np.full_like(case.audio, np.nan)
        self._kernels.run(segments_of(case, audio), tactic)
        return scoring.score(case, audio, threshold)


def _candidates(library: Library[Spec], variant: str, shape: Shape, skipped: str | None = None) -> list[Candidate]:
    rows = library.rows([shape.frames] * shape.batch)
    memory = library.bytes_needed(variant, rows)
    return [
        Candidate(str(each.id), RUNNER, each.name, workspace_bytes=memory, skipped=skipped or each.too_long(rows))
        for each in library.tactics()
    ]
