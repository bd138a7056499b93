"""Checks a loaded engine against the golden cases, and remembers in the user's cache how it fared."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from trtwave.backends.executor import Executor
from trtwave.backends.interface import Tactical
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case
from trtwave.bundle.manifest import GOLDEN, Engine
from trtwave.bundle.scoring import NOT_FINITE, Score, score
from trtwave.core.files import atomic, cache_folder
from trtwave.core.gpu import Gpu
from trtwave.core.hashes import code_hash, fingerprint
from trtwave.core.packages import import_onnxruntime
from trtwave.models.registry import golden_of
from trtwave.models.workload import segments_of
from trtwave.runtime.checks import NonFiniteAudioError
from trtwave.runtime.inputs import EngineForm
from trtwave.runtime.vocoder import Vocoder

_LONG_LAUNCH = 2048
"""Frames that give every multiprocessor of a large GPU several tiles."""


class Result(msgspec.Struct, frozen=True):
    failure: str | None
    version: int = 1


@dataclass(frozen=True)
class Loaded:
    """An engine that has been opened on a GPU, or on the CPU for None, and that nobody else uses yet."""

    bundle: Bundle
    engine: Engine
    gpu: Gpu | None
    executor: Executor
    vocoder: Vocoder

    def check(self, min_snr: float) -> Iterator[Score]:
        """Runs the golden cases as a caller would, and then on each tactic that a call of any size may get."""
        golden = golden_of(self.bundle)
        for case in golden:
            yield attempt(self.vocoder, case, min_snr)
        if isinstance(self.executor, Tactical):
            gap, room = self.executor.gap or 0, min(self.executor.room, _LONG_LAUNCH)
            cases = [case for case in golden if case.shape.batch * (case.shape.frames + gap) - gap <= room]
            longest = max(cases, key=lambda case: case.shape.frames)
            cases.append(_repeated(longest, (room + gap) // (longest.shape.batch * (longest.shape.frames + gap))))
            for tactic in self.executor.tactics():
                yield _attempt_tactic(self.executor, tactic, cases, min_snr)

    def recall(self) -> Result | None:
        try:
            return msgspec.json.decode(self._path().read_bytes(), type=Result)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def remember(self, failure: str | None) -> None:
        """A cache that cannot be written only costs the next `load` a check."""
        with suppress(OSError), atomic(self._path()) as draft:
            draft.write_bytes(msgspec.json.encode(Result(failure)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.vocoder.close()

    def _path(self) -> Path:
        """Keyed by what runs: the engine, the machine, and the kernels that this memory left it with."""
        manifest, executor = self.bundle.manifest, self.executor
        key: list[object] = [code_hash(), self.engine, manifest.spec, manifest.files.get(GOLDEN)]
        key.append((self.gpu.name, self.gpu.driver) if self.gpu else platform.machine())
        if isinstance(executor, Tactical):
            key += executor.variant, executor.tactics()
        if self.engine.arch is None:
            # Every other engine is tied to the library that built it; the ONNX model runs on whichever is installed.
            key.append(import_onnxruntime().__version__)
        return cache_folder("verified", f"{fingerprint(key)}.json")


def attempt(vocoder: Vocoder, case: Case, min_snr: float) -> Score:
    with suppress(NonFiniteAudioError):
        found = score(case, vocoder(EngineForm(case.inputs)), min_snr)
        if found.failure != NOT_FINITE:
            return found
    cause = ", the sign of an fp16 overflow; build with --precision fp32" if vocoder.precision == "fp16" else ""
    return Score(case.name, *case.shape, failure=NOT_FINITE + cause)


def _attempt_tactic(executor: Tactical, tactic: int, cases: list[Case], min_snr: float) -> Score:
    """The tactic's first failure, or else its score on the last case."""
    for case in cases:
        audio = np.full_like(case.audio, np.nan)  # A sample that the kernels skip must not pass.
        executor.run_tactic(segments_of(case, audio), tactic)
        if (found := score(case, audio, min_snr)).failure:
            break
    return msgspec.structs.replace(found, case=f"tactic {tactic}")


def _repeated(case: Case, times: int) -> Case:
    """A long launch whose right audio is known without PyTorch."""
    inputs = {name: np.concatenate([array] * times) for name, array in case.inputs.items()}
    return replace(case, inputs=inputs, audio=np.concatenate([case.audio] * times))
