"""From a checkpoint to a verified bundle. Nothing is published until every new engine that can run here has passed."""

import shlex
import warnings
from collections.abc import Mapping
from functools import cache, partial
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import msgspec

from trtwave import __version__
from trtwave.backends.interface import Artifacts
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import read_cases, write_cases
from trtwave.bundle.manifest import BIAS, GOLDEN, ONNX, ONNX_BACKEND, WEIGHTS, Engine, Manifest, Traits
from trtwave.bundle.publish import Draft, draft
from trtwave.bundle.scoring import MIN_SNR
from trtwave.bundle.shapes import Profile
from trtwave.bundle.store import MANIFEST
from trtwave.checkpoints import facts
from trtwave.compiler.engines import EngineBuilder, Report, kept_engines, verified
from trtwave.compiler.export import export_onnx, export_with_plugin
from trtwave.compiler.measure import golden_cases, measure_bias, measure_context
from trtwave.compiler.onnx_memory import gpu_bytes
from trtwave.compiler.plan import plan, warn_of_unused
from trtwave.compiler.request import Request
from trtwave.compiler.settings import settled
from trtwave.core.disk import reporting_a_full_disk
from trtwave.core.files import save_array
from trtwave.core.gpu import find_gpu, gpu_with_arch
from trtwave.core.hashes import Files, describe
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.interface import Model, Spec
from trtwave.verify.fp16 import check_fp16
from trtwave.verify.verifier import Verifier


def build_bundle(model: Model[Spec], out: Path, request: Request, progress: Progress = SILENT) -> Report:
    with reporting_a_full_disk(out), draft(out, progress) as pending:
        previous = _previous(model, out, request, progress)
        profile = request.profile(previous.manifest.profile if previous else Profile())
        jobs = plan(model, request, profile, progress)
        unused = warn_of_unused(request.options, jobs)
        manifest = write_base(pending, model, request, profile, previous, progress)
        (onnx,) = manifest.engines
        staged = Bundle(pending.store, manifest)
        verifier_on = cache(partial(Verifier, staged, progress=progress))
        # The ONNX model goes first: if it is wrong, no time is spent on its engines.
        verdicts = [(onnx, verified(onnx, verifier_on(find_gpu()), out))]
        export_plugin = partial(export_with_plugin, model, progress=progress)
        artifacts = Artifacts(pending.store.path(ONNX), staged.golden, export_plugin)
        builder = EngineBuilder(pending, artifacts, onnx.min_snr, out, progress)
        for arch, together in groupby(jobs, lambda job: job.arch):
            verdicts += builder.build_all(list(together), verifier_on(gpu_with_arch(arch) or find_gpu()))
        new = [engine for engine, _ in verdicts]
        done = {(engine.backend, engine.arch) for engine in new}
        heeded = {name: value for name, value in request.options.items() if name not in unused}
        warn_of_unused(heeded, [job for job in jobs if (job.backend, job.arch) in done])
        kept = kept_engines(previous, new, progress)
        if request.precision == "fp32" and any(engine.precision == "fp16" for engine in kept):
            progress.note("The bundle keeps its fp16 engines, for GPUs that have no fp32 one. A new folder would not.")
        manifest = msgspec.structs.replace(manifest, engines=(*kept, *new))
        pending.publish(manifest, manifest.listing())
        return Report(Bundle.open(out), verdicts)


def _previous(model: Model[Spec], out: Path, request: Request, progress: Progress) -> Bundle | None:
    """The bundle at `out`, if the build adds to it."""
    if not (out / MANIFEST).exists():
        return None
    bundle = Bundle.open(out)
    if bundle.manifest.weight_hash != model.weight_hash:
        if request.demo:
            raise InputError(
                f"{out} holds another voice than the demo's, so it was left alone. Name a checkpoint, another "
                f"folder, or the bundle itself to add engines to it: `trtwave build {shlex.quote(str(out))}`."
            )
        progress.note(f"{out} holds other weights, so all of its engines will be replaced.")
        return None
    if (bundle.manifest.precision, request.precision) == ("fp32", "fp16"):
        message = f"{out} was built in fp32, and will now load in fp16. To keep to fp32, build with --precision fp32."
        warnings.warn(message, TrtwaveWarning, stacklevel=1)
    return bundle


def write_base(
    draft: Draft, model: Model[Spec], request: Request, profile: Profile, previous: Bundle | None, progress: Progress
) -> Manifest:
    """A manifest whose one engine is the ONNX model. What `previous` holds of the same weights is used again."""
    model = settled(model, request.mel, previous.manifest if previous else None)
    mel = model.mel
    assert mel is not None, "settled() leaves none open"
    for line in facts.table(model.facts):
        progress.note(line)
    tools = {"trtwave": __version__} | {name: version(name) for name in ("torch", "onnx")}
    reusable = previous.manifest if previous and previous.manifest.tools == tools else None

    if reusable and WEIGHTS in reusable.files and reusable.mel == mel and not draft.store.damage(reusable.files):
        context, files = reusable.context, reusable.files
    else:
        with progress.step("Running the PyTorch reference", 3) as advance:
            write_cases(draft.folder / GOLDEN, golden_cases(model))
            advance(1)
            context = measure_context(model, model.speech())
            advance(1)
            save_array(draft.folder / BIAS, measure_bias(model, mel, context))
            model.save(draft.folder / WEIGHTS)
            advance(1)
        files = {name: describe(draft.folder / name) for name in (WEIGHTS, BIAS, GOLDEN)}
    files = _whole_files(previous) | files | _write_files(draft, model.files)

    threshold, headroom_db = _threshold(request, previous), None
    if request.precision == "fp16":
        if reusable and reusable.headroom_db is not None and request.min_snr is None:
            headroom_db = reusable.headroom_db
        else:
            # ONNX Runtime's CPU provider widens fp16, so verifying the exported model there cannot show an overflow.
            headroom = check_fp16(model, read_cases(draft.store.path(GOLDEN)), threshold, progress)
            progress.note(str(headroom))
            headroom_db = headroom.db

    exported = [e for e in (reusable.engines if reusable else ()) if (e.arch, e.precision) == (None, request.precision)]
    if exported and not draft.store.damage(exported[0].files):
        onnx_files = exported[0].files
    else:
        export_onnx(model, draft.folder / ONNX, request.precision, progress)
        onnx_files = {ONNX: describe(draft.folder / ONNX)}
    memory = gpu_bytes(draft.store.path(ONNX), model.spec, profile.max)
    onnx = Engine(
        backend=ONNX_BACKEND,
        arch=None,
        precision=request.precision,
        profile=profile,
        traits=Traits(library=tools["onnx"], gpu_bytes=memory),
        min_snr=threshold,
        folder=".",
        files=onnx_files,
    )
    return Manifest(
        format=model.spec.FORMAT,
        weight_hash=model.weight_hash,
        spec=msgspec.to_builtins(model.spec),
        mel=mel,
        sample_rate=mel.sample_rate if mel else model.sample_rate,
        context=context,
        precision=request.precision,
        profile=profile,
        tools=tools,
        files=files,
        engines=(onnx,),
        facts=model.facts,
        headroom_db=headroom_db,
    )


def _whole_files(previous: Bundle | None) -> Files:
    """A bundle's own weights do not hold the further files that came with its checkpoint, so those are kept."""
    if previous is None:
        return {}
    further = previous.manifest.further_files()
    return {name: file for name, file in further.items() if not previous.store.damage({name: file})}


def _write_files(draft: Draft, contents: Mapping[str, bytes]) -> Files:
    for name, content in contents.items():
        (draft.folder / name).write_bytes(content)
    return {name: describe(draft.folder / name) for name in contents}


def _threshold(request: Request, previous: Bundle | None) -> float:
    """The minimum SNR that was asked for, else that of the bundle's newest engine of this precision."""
    if request.min_snr is not None:
        return request.min_snr
    earlier = reversed(previous.manifest.engines if previous else ())
    return next((e.min_snr for e in earlier if e.precision == request.precision), MIN_SNR[request.precision])
