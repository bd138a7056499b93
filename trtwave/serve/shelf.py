"""The shelf: a running server's private copies of its bundles.

A model may open a voice long after the server has started, when the user's bundle has been rebuilt or is half copied.
So the models read copies that never change, through one link for each voice, and a replacement only moves that link.
"""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.bundle.pack import pack
from trtwave.core.files import remove
from trtwave.core.gpu import Gpu, gpus
from trtwave.errors import EngineError
from trtwave.runtime import selection

Engines = Mapping[Gpu | None, Engine]
"""The engine for each GPU, or for the CPU if there is none."""
Trial = Callable[[Path, Engines], None]
"""Raises unless a bundle gives the right audio with these engines."""


class Shelf:
    def __init__(self, root: Path) -> None:
        self._links, self._copies = root / "voices", root / "bundles"
        self._links.mkdir()
        self._copies.mkdir()
        self._held: dict[str, list[Path]] = {}

    def link_of(self, voice: str) -> Path:
        return self._links / voice

    def put(self, voice: str, bundle: Bundle, trial: Trial | None = None) -> Engines:
        """Copies what this machine needs of a bundle, and makes that the voice. Returns the engines to run."""
        engines = {gpu: _engine_for(bundle, gpu) for gpu in gpus() or [None]}
        copy = Path(tempfile.mkdtemp(dir=self._copies))
        usable = [each for each in bundle.manifest.engines if any(_can_run(bundle, each, gpu) for gpu in engines)]
        try:
            pack(bundle, copy, {each.arch for each in usable}, {each.backend for each in usable})
            if trial:
                trial(copy, engines)
        except BaseException:
            remove(copy)
            raise
        (self._copies / "link").symlink_to(copy)
        (self._copies / "link").replace(self.link_of(voice))
        held = self._held.setdefault(voice, [])
        held.append(copy)
        if len(held) > 2:  # A model goes on with the previous copy until it has opened this one.
            remove(held.pop(0))
        return engines


def _engine_for(bundle: Bundle, gpu: Gpu | None) -> Engine:
    """The engine that `load` will try first. If there is none, an error here spares the user Triton's tracebacks."""
    reasons = []
    for engine, place in selection.placements(bundle, gpu):
        if place == gpu:  # A server does not fall back to the CPU.
            if not (reason := selection.unsupported(bundle, engine, gpu) or selection.damage(bundle, engine)):
                return engine
            reasons.append(f"{engine.label}: {reason}.")
    if gpu:
        command = bundle.rebuild_command(gpu.arch, bundle.manifest.precision)
        reasons.append(f"Build one with `{command}`, or hide that GPU with CUDA_VISIBLE_DEVICES.")
    raise EngineError(f"No engine of {bundle.root} can run on {gpu or 'the CPU'}. {' '.join(reasons)}")


def _can_run(bundle: Bundle, engine: Engine, gpu: Gpu | None) -> bool:
    return not selection.unsupported(bundle, engine, gpu)
