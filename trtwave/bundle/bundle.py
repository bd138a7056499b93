"""An opened bundle. Opening reads the manifest alone; each file is hashed when it is first needed."""

import os
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.denoiser import Denoiser
from trtwave.bundle import store
from trtwave.bundle.cases import Case, Inputs, read_cases
from trtwave.bundle.cross_check import contradiction
from trtwave.bundle.manifest import BIAS, GOLDEN, PACKED_VERSION, WEIGHTS, Engine, Manifest
from trtwave.core.arch import arch_name
from trtwave.core.collector import COLLECTOR_PAUSED
from trtwave.core.precision import Precision
from trtwave.errors import EngineError, InputError


@dataclass(frozen=True)
class Bundle:
    store: store.Store
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        bundle = cls(*store.read(Path(path), Manifest, PACKED_VERSION))
        if not bundle.store.has_checksums and (fault := contradiction(bundle.store, bundle.manifest)):
            raise store.damaged_manifest(Path(path), fault)
        return bundle

    @property
    def root(self) -> Path:
        return self.store.root

    def path(self, engine: Engine, name: str) -> Path:
        """One of an engine's files. `load` has checked those in `engine.files` before it opens an executor."""
        return self.store.path(f"{engine.folder}/{name}")

    @cached_property
    def weights(self) -> Path:
        """The fused weights, which `load_checkpoint` reads."""
        self.require_weights()
        return self._checked(WEIGHTS)

    def require_weights(self) -> None:
        if self.manifest.packed:
            raise InputError(
                f"{self.root} is a packed bundle, and this needs the full weights, which packing leaves out. "
                "Use the bundle that it was packed from, or the checkpoint."
            )

    @cached_property
    def bias(self) -> NDArray[np.float32] | None:
        """The denoiser's bias: one magnitude for each STFT bin. None for a model that takes no mel."""
        if self.manifest.mel is None:
            return None
        with COLLECTOR_PAUSED:
            bias: NDArray[np.float32] = np.load(self._checked(BIAS))
        if bias.shape != (self.manifest.mel.bins,):
            raise self.damaged(f"{BIAS} does not fit the manifest's mel settings")
        return bias

    @property
    def denoiser(self) -> Denoiser | None:
        bias, settings = self.bias, self.manifest.mel
        return None if bias is None or settings is None else Denoiser(bias, settings)

    @property
    def sample_rate(self) -> int:
        """For what cannot work without one, such as writing a WAV file."""
        if self.manifest.sample_rate is None:
            command = shlex.join(["trtwave", "build", str(self.root), "--sampling-rate", "HZ"])
            raise InputError(f"{self.root} records no sample rate, and this needs one. Give it with `{command}`.")
        return self.manifest.sample_rate

    @property
    def speech(self) -> Inputs:
        """One utterance of typical inputs, in the engine form and without the batch axis."""
        return self.golden[0].utterances()[0]

    @cached_property
    def golden(self) -> list[Case]:
        return read_cases(self._checked(GOLDEN))

    def check(self) -> None:
        """Hashes the files that belong to no engine."""
        required = [] if self.manifest.packed else [WEIGHTS]
        required += [BIAS, GOLDEN] if self.manifest.mel else [GOLDEN]
        for name in dict.fromkeys([*required, *self.manifest.files]):
            self._checked(name)

    def rebuild_command(self, arch: int | None, precision: Precision, backend: str | None = None) -> str:
        """The command that builds engines from the bundle's own weights, or from the checkpoint if it is packed."""
        source = ["CHECKPOINT", "-o", str(self.root)] if self.manifest.packed else [str(self.root)]
        words = ["trtwave", "build", *source, "--arch", "cpu" if arch is None else arch_name(arch)]
        if backend:
            words += ["--backend", backend]
        if precision != "fp16":
            words += ["--precision", precision]
        return shlex.join(words)

    def _checked(self, name: str) -> Path:
        listed = self.manifest.files.get(name)
        fault = self.store.damage({name: listed}) if listed else f"{name} is not in the manifest"
        if fault:
            raise self.damaged(fault)
        return self.store.path(name)

    def damaged(self, fault: str) -> EngineError:
        command = f"trtwave build CHECKPOINT -o {shlex.quote(str(self.root))}"
        return EngineError(f"In {self.root}, {fault}. Copy the bundle again, or rebuild it with `{command}`.")


def weights_of(source: Path) -> Path:
    """A checkpoint itself, which may be a folder, or the one inside a bundle."""
    return Bundle.open(source).weights if (source / store.MANIFEST).is_file() else source
