"""The part of a bundle that needs no GPU: the weights, what is measured on them, and the ONNX model."""

from collections.abc import Mapping
from importlib.metadata import version

import msgspec

from trtwave import __version__
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import read_cases, write_cases
from trtwave.bundle.manifest import BIAS, GOLDEN, ONNX, ONNX_BACKEND, WEIGHTS, Engine, Manifest, Traits
from trtwave.bundle.publish import Draft
from trtwave.bundle.scoring import MIN_SNR
from trtwave.bundle.shapes import Profile
from trtwave.checkpoints import facts
from trtwave.compiler.bias import measure_bias
from trtwave.compiler.build_plan import Request
from trtwave.compiler.context import measure_context
from trtwave.compiler.export import export_onnx
from trtwave.compiler.golden import golden_cases
from trtwave.compiler.onnx_memory import gpu_bytes
from trtwave.compiler.settings import settled
from trtwave.core.files import save_array
from trtwave.core.hashes import Files, describe
from trtwave.core.progress import Progress
from trtwave.models.interface import Model, Spec
from trtwave.verify.fp16 import check_fp16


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
