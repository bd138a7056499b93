"""Chooses tactics for a `cuda` engine that is already built. It needs the GPU, and neither nvcc nor torch."""

import shutil
import warnings
from pathlib import Path

import msgspec
import safetensors.numpy

from trtwave.backends.cuda import tactics
from trtwave.backends.cuda.run import LIBRARY, WEIGHTS, open_library
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.bundle.publish import draft
from trtwave.compiler.engines import Report, kept_engines, new_folder, seal, verified
from trtwave.core.disk import reporting_a_full_disk
from trtwave.core.gpu import Gpu
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import EngineError, InputError, TrtwaveWarning
from trtwave.runtime import selection
from trtwave.verify.verifier import Verifier


def tune(
    root: Path, gpu: Gpu, *, replay: Path | None = None, fresh: bool = False, progress: Progress = SILENT
) -> Report:
    """Adds an engine with tactics for this GPU model, searched for or taken from the record `replay`."""
    Bundle.open(root)  # A path that is no bundle must not become a draft.
    if replay and fresh:
        warnings.warn("--retime has no effect, since --tactics times nothing.", TrtwaveWarning, stacklevel=2)
    with reporting_a_full_disk(root), draft(root, progress) as pending:
        bundle = Bundle.open(root)
        source = _engine_for(bundle, gpu)
        library, profile = open_library(bundle, source), source.profile
        if replay:
            record = tactics.replayed(replay, gpu.arch, library.VARIANTS)
        else:
            weights = safetensors.numpy.load_file(bundle.path(source, WEIGHTS))
            key = str(source.traits.details[tactics.SOURCE_KEY])
            record = tactics.tuned(library, key, weights, bundle.golden[0], profile, gpu, fresh, progress)

        folder = new_folder(pending, source.backend, gpu.arch)
        for name in (LIBRARY, WEIGHTS, "build.log"):
            if bundle.path(source, name).is_file():
                shutil.copyfile(bundle.path(source, name), folder / name)
        traits = tactics.install(record, library, folder, profile, source.traits)
        engine = seal(folder, source.backend, gpu.arch, source.precision, profile, traits, source.min_snr)
        manifest = msgspec.structs.replace(bundle.manifest, engines=(*kept_engines(bundle, [engine], progress), engine))
        verdict = verified(engine, Verifier(Bundle(pending.store, manifest), gpu, progress=progress), root)
        pending.publish(manifest, manifest.listing())
        return Report(Bundle.open(root), [(engine, verdict)])


def _engine_for(bundle: Bundle, gpu: Gpu) -> Engine:
    engines = [engine for engine in bundle.manifest.engines if (engine.backend, engine.arch) == ("cuda", gpu.arch)]
    if not engines:
        command = bundle.rebuild_command(gpu.arch, "fp16", "cuda")
        raise InputError(f"{bundle.root} has no cuda engine for {gpu}. `{command}` builds one, and tunes it.")
    if reason := selection.unsupported(bundle, engines[-1], gpu) or selection.damage(bundle, engines[-1]):
        raise EngineError(f"{engines[-1].label} cannot be tuned: {reason}.")
    return engines[-1]
