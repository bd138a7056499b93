"""Runs a bundle's engines against the golden cases, and at their profiles' shapes."""

import math
import warnings
from functools import cached_property, partial
from typing import Literal

import msgspec

from trtwave.bundle import scoring
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case
from trtwave.bundle.manifest import Engine
from trtwave.bundle.shapes import Shape
from trtwave.core.gpu import Gpu
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import BuildError, EngineError, InputError, TrtwaveWarning
from trtwave.models.registry import model_of
from trtwave.runtime import selection, verification
from trtwave.runtime.inputs import EngineForm
from trtwave.runtime.load import load_engine
from trtwave.runtime.vocoder import Vocoder, unsliced
from trtwave.verify.shapes import Vocode, pytorch_reference, shape_case


class Verdict(msgspec.Struct, frozen=True):
    status: Literal["passed", "failed", "not run"]
    reason: str | None = None
    """Why it failed, or was not run."""
    device: str | None = None
    min_snr: float | None = None
    scores: list[scoring.Score] = []

    def worst(self, figure: str) -> float:
        """The minimum `snr_db`, or the maximum of another figure, over the cases. NaN if a case has none."""
        values: list[float] = [getattr(score, figure) for score in self.scores]
        if not values or any(map(math.isnan, values)):
            return math.nan
        return min(values) if figure == "snr_db" else max(values)


def check_min_snr(min_snr: float | None) -> None:
    if min_snr is not None and not math.isfinite(min_snr):
        raise InputError(f"The minimum SNR is {min_snr}, expected a number of dB such as 35.")


def threshold_of(bundle: Bundle, vocoder: Vocoder) -> float:
    """The minimum SNR of the newest engine of the kind that a vocoder runs."""
    kind = vocoder.backend, vocoder.precision
    return next(each.min_snr for each in reversed(bundle.manifest.engines) if (each.backend, each.precision) == kind)


class Verifier:
    """Verifies engines of one bundle, which share the reference's work.

    The profile's shapes are covered for every engine that runs on a GPU, and on the CPU too if `full`. Without
    `min_snr` each engine is held to its own threshold, and `load` goes by the result from then on.
    """

    def __init__(
        self,
        bundle: Bundle,
        gpu: Gpu | None,
        *,
        full: bool = False,
        min_snr: float | None = None,
        progress: Progress = SILENT,
    ) -> None:
        check_min_snr(min_snr)
        self._bundle, self._gpu, self._progress = bundle, gpu, progress
        self._full, self._min_snr = full, min_snr
        self._shape_cases: dict[tuple[str, Shape], Case] = {}

    def verify(self, engine: Engine) -> Verdict:
        if fault := selection.damage(self._bundle, engine):
            return Verdict("failed", fault)
        gpu = selection.place(self._bundle, engine, self._gpu)
        if reason := selection.unsupported(self._bundle, engine, gpu):
            return Verdict("not run", reason)
        verdict = self._run(engine, gpu)
        if engine.arch is None and gpu and verdict.status == "failed" and not scoring.first_failure(verdict.scores):
            # ONNX Runtime's CUDA provider may fail to start, or run out of memory, which is no fault of the model.
            message = f"The ONNX model is verified on the CPU instead of {gpu}. {verdict.reason}."
            warnings.warn(message, TrtwaveWarning, stacklevel=2)
            return self._run(engine, None)
        return verdict

    def with_fp16(self, verdicts: list[tuple[Engine, Verdict]]) -> tuple[list[tuple[Engine, Verdict]], float | None]:
        """The verdicts once real fp16 arithmetic is taken into account, and the headroom in dB.

        A build makes this check and records the headroom. For a bundle without that record it is made here, and an
        fp16 engine that passed only because the CPU widened it to fp32 then fails.
        """
        bundle = self._bundle
        widened = [e for e, v in verdicts if (e.precision, v.status, v.device) == ("fp16", "passed", "CPU")]
        if bundle.manifest.headroom_db is not None or not widened:
            return verdicts, bundle.manifest.headroom_db
        if self._reference is None:
            message = "The CPU ran the fp16 model in fp32, so an overflow would not show. Verify it on a GPU too."
            warnings.warn(message, TrtwaveWarning, stacklevel=2)
            return verdicts, None
        from trtwave.verify.fp16 import check_fp16  # It imports torch.

        threshold = widened[0].min_snr if self._min_snr is None else self._min_snr
        try:
            return verdicts, check_fp16(model_of(bundle), bundle.golden, threshold, self._progress).db
        except BuildError as error:
            failed = partial(msgspec.structs.replace, status="failed", reason=str(error).rstrip("."))
            return [(engine, failed(verdict) if engine in widened else verdict) for engine, verdict in verdicts], None

    def _run(self, engine: Engine, gpu: Gpu | None) -> Verdict:
        device, threshold = str(gpu or "CPU"), engine.min_snr if self._min_snr is None else self._min_snr
        shapes = engine.profile.shapes() if gpu or self._full else {}
        scores: list[scoring.Score] = []
        try:
            with (
                self._progress.step(f"Verifying {engine.label}", 1 + len(shapes)) as advance,
                load_engine(self._bundle, engine, gpu) as loaded,
            ):
                vocoder = unsliced(loaded.vocoder)
                scores += loaded.check(threshold)
                advance(1)
                for name, shape in shapes.items():
                    if not scoring.first_failure(scores):
                        scores.append(verification.attempt(vocoder, self._shape_case(name, shape, vocoder), threshold))
                    advance(1)
        except EngineError as error:
            return Verdict("failed", scoring.first_failure(scores) or str(error).rstrip("."), device, threshold, scores)
        failure = scoring.first_failure(scores)
        if threshold == engine.min_snr:
            loaded.remember(failure)
        return Verdict("failed" if failure else "passed", failure, device, threshold, scores)

    @cached_property
    def _reference(self) -> Vocode | None:
        return pytorch_reference(self._bundle, self._gpu)

    def _shape_case(self, name: str, shape: Shape, vocoder: Vocoder) -> Case:
        if self._reference is None:
            name = f"{name}, against itself"
            return shape_case(self._bundle, name, shape, lambda **inputs: vocoder(EngineForm(inputs)))
        if (name, shape) not in self._shape_cases:
            self._shape_cases[name, shape] = shape_case(self._bundle, name, shape, self._reference)
        return self._shape_cases[name, shape]
