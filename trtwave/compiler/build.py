"""A build, from a model to a verified bundle.

Everything is written into a draft. That replaces the bundle only once every new engine that can run here has passed.
"""

import warnings
from functools import cache, partial
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import msgspec

from trtwave import __version__
from trtwave.backends.interface import Artifacts, Job
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import read_cases, write_cases
from trtwave.bundle.manifest import BIAS, GIVEN, GOLDEN, ONNX, ONNX_BACKEND, WEIGHTS, Engine, Manifest, Traits
from trtwave.bundle.publish import Draft, draft
from trtwave.bundle.scoring import MIN_SNR
from trtwave.bundle.shapes import Context, Profile
from trtwave.checkpoints import facts
from trtwave.checkpoints.weights import digest
from trtwave.compiler.engines import EngineBuilder, Report, kept_engines, verified
from trtwave.compiler.export import export_onnx, export_with_plugin
from trtwave.compiler.measure import golden_cases, measure_bias, stream_context
from trtwave.compiler.onnx_memory import gpu_bytes
from trtwave.compiler.plan import default_profile, plan, rebuilding, warn_of_unused
from trtwave.compiler.previous import previous_build, source_key
from trtwave.compiler.request import Request
from trtwave.compiler.settings import settled
from trtwave.core.disk import reporting_a_full_disk
from trtwave.core.files import remove, save_array
from trtwave.core.gpu import find_gpu, gpu_with_arch
from trtwave.core.hashes import Files, code_hash, describe, fingerprint
from trtwave.core.precision import Precision
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import TrtwaveWarning
from trtwave.models.interface import Model, Spec
from trtwave.verify.fp16 import check_fp16
from trtwave.verify.verifier import Verdict, Verifier


def build_bundle(model: Model[Spec], out: Path, request: Request, progress: Progress = SILENT) -> Report:
    with reporting_a_full_disk(out), draft(out, progress) as pending:
        # 1. Settle what the tensors do not show. An earlier build of the same tensors supplies what is left out.
        previous = previous_build(model, out, request, progress)
        earlier = previous.manifest if previous else None
        model = settled(model, request.mel, earlier, needs_rate=request.needs_rate)
        profile = request.profile(earlier.profile if earlier else default_profile(model.spec))

        # 2. Choose the engines, and refuse what cannot be built before any long work starts.
        jobs = plan(model, request, profile, progress)
        unused = warn_of_unused(request.options, jobs)
        same_model = previous if earlier and earlier.weight_hash == model.weight_hash else None
        if previous and not same_model:
            jobs += rebuilding(previous, model, jobs, request)

        # 3. Write the part that needs no GPU: the weights, what is measured on them, and the ONNX model.
        for line in facts.table(model.facts):
            progress.note(line)
        build = _Build(pending, out, model, request, profile, previous, progress)
        manifest = build.write_base(jobs)

        # 4. Build the GPU engines, and verify each one.
        verdicts = build.write_engines(manifest, jobs)
        new = [engine for engine, _ in verdicts]
        done = {(engine.backend, engine.arch) for engine in new}
        heeded = {name: value for name, value in request.options.items() if name not in unused}
        warn_of_unused(heeded, [job for job in jobs if (job.backend, job.arch) in done])

        # 5. Publish them, beside the earlier engines that still serve.
        kept = kept_engines(same_model, new, progress)
        if request.precision == "fp32" and any(engine.precision == "fp16" for engine in kept):
            progress.note("The bundle keeps its fp16 engines, for GPUs that have no fp32 one. A new folder would not.")
        manifest = msgspec.structs.replace(manifest, engines=(*kept, *new))
        pending.publish(manifest, manifest.listing())
        for name in earlier.files.keys() - manifest.files.keys() if earlier else ():
            remove(out / name)
        return Report(Bundle.open(out), verdicts)


class _Build:
    """The steps that write into a draft."""

    def __init__(
        self,
        pending: Draft,
        out: Path,
        model: Model[Spec],
        request: Request,
        profile: Profile,
        previous: Bundle | None,
        progress: Progress,
    ) -> None:
        self.pending, self.out, self.model, self.request = pending, out, model, request
        self.profile, self.previous, self.progress = profile, previous, progress
        # An utterance that cannot be split must fit every engine of the bundle whole.
        profiles = [profile, *(each.profile for each in previous.manifest.engines)] if previous else [profile]
        self.max_frames = None if model.spec.streamable else min(each.max.frames for each in profiles)
        self.tools = {"trtwave": __version__} | {name: version(name) for name in ("torch", "onnx")}
        voice = model.weight_hash, model.spec, model.mel, model.sample_rate, digest("", model.example())
        self.key = fingerprint([code_hash(), self.tools, self.max_frames, *voice])
        # The previous files are used again only if this build would write the very same ones.
        self.reusable = previous.manifest if previous and previous.manifest.build_key == self.key else None

    def write_base(self, jobs: list[Job]) -> Manifest:
        """A manifest whose one engine is the ONNX model."""
        model, precision = self.model, self._precision()
        context, files = self._write_measurements()
        in_fp16 = self.request.onnx_precision == "fp16" or any(job.precision == "fp16" for job in jobs)
        headroom_db = self._check_fp16() if in_fp16 else self.reusable.headroom_db if self.reusable else None
        return Manifest(
            format=model.spec.FORMAT,
            weight_hash=model.weight_hash,
            spec=msgspec.to_builtins(model.spec),
            mel=model.mel,
            sample_rate=model.sample_rate,
            context=context,
            precision=precision,
            profile=self.profile,
            tools=self.tools,
            files=files | self._write_further_files(),
            engines=(self._write_onnx(),),
            facts=model.facts,
            headroom_db=headroom_db,
            build_key=self.key,
            source_key=source_key(self.request.source, self.out, self.previous),
        )

    def write_engines(self, manifest: Manifest, jobs: list[Job]) -> list[tuple[Engine, Verdict]]:
        (onnx,) = manifest.engines
        staged = Bundle(self.pending.store, manifest)
        verifier_on = cache(partial(Verifier, staged, progress=self.progress))
        # The ONNX model goes first: if it is wrong, no time is spent on its engines.
        verdicts = [(onnx, verified(onnx, verifier_on(find_gpu()), self.out))]
        export_plugin = partial(export_with_plugin, self.model, progress=self.progress)
        for precision, alike in groupby(jobs, lambda job: job.precision):
            source = self.pending.store.path(ONNX)
            if precision != onnx.precision:
                source = self.pending.folder / f"{precision}.onnx"
                export_onnx(self.model, source, precision, self.progress)
            artifacts = Artifacts(source, staged.golden, export_plugin)
            builder = EngineBuilder(self.pending, artifacts, self._threshold(precision), self.out, self.progress)
            for arch, together in groupby(alike, lambda job: job.arch):
                verdicts += builder.build_all(list(together), verifier_on(gpu_with_arch(arch) or find_gpu()))
            remove(self.pending.folder / f"{precision}.onnx")
        return verdicts

    def _write_measurements(self) -> tuple[Context, Files]:
        model, folder, reusable = self.model, self.pending.folder, self.reusable
        names = [WEIGHTS, BIAS, GOLDEN] if model.mel else [WEIGHTS, GOLDEN]
        if reusable and not reusable.packed:
            files = {name: reusable.files[name] for name in names}
            if not self.pending.store.damage(files):
                return reusable.context, files
        with self.progress.step("Running the PyTorch reference", 3) as advance:
            write_cases(folder / GOLDEN, golden_cases(model, self.max_frames))
            advance(1)
            context = stream_context(model)
            advance(1)
            if model.mel:
                save_array(folder / BIAS, measure_bias(model, model.mel, context))
            model.save(folder / WEIGHTS)
            advance(1)
        return context, {name: describe(folder / name) for name in names}

    def _write_further_files(self) -> Files:
        """Writes the model's further files, such as an encoder, and keeps the earlier build's that are intact."""
        files = {}
        if previous := self.previous:
            further = previous.manifest.further_files()
            files = {name: file for name, file in further.items() if not previous.store.damage({name: file})}
        if any(name.startswith(f"{GIVEN}config") for name in self.model.files):  # The old one may have another suffix.
            files = {name: file for name, file in files.items() if not name.startswith(f"{GIVEN}config")}
        for name, content in self.model.files.items():
            (self.pending.folder / name).write_bytes(content)
            files[name] = describe(self.pending.folder / name)
        return files

    def _check_fp16(self) -> float:
        """ONNX Runtime's CPU provider widens fp16, so verifying the exported model there cannot show an overflow."""
        if self.reusable and self.reusable.headroom_db is not None and self.request.min_snr is None:
            return self.reusable.headroom_db
        golden = read_cases(self.pending.store.path(GOLDEN))
        headroom = check_fp16(self.model, golden, self._threshold("fp16"), self.progress)
        self.progress.note(str(headroom))
        return headroom.db

    def _write_onnx(self) -> Engine:
        precision, profile, store = self.request.onnx_precision, self.profile, self.pending.store
        earlier = self.reusable.engines if self.reusable else ()
        files = next((each.files for each in earlier if (each.arch, each.precision) == (None, precision)), None)
        if files is None or store.damage(files):
            export_onnx(self.model, self.pending.folder / ONNX, precision, self.progress)
            files = {ONNX: describe(self.pending.folder / ONNX)}
        memory = gpu_bytes(store.path(ONNX), self.model.spec, profile.max)
        return Engine(
            backend=ONNX_BACKEND,
            arch=None,
            precision=precision,
            profile=profile,
            traits=Traits(library=self.tools["onnx"], gpu_bytes=memory),
            min_snr=self._threshold(precision),
            folder=".",
            files=files,
        )

    def _precision(self) -> Precision:
        """The precision that `load` prefers on a GPU. A build for the CPU alone changes it only with --precision."""
        earlier = self.previous.manifest.precision if self.previous else None
        if self.request.precision is None and not self.request.targets():
            return earlier or "fp16"
        if (earlier, self.request.gpu_precision) == ("fp32", "fp16"):
            message = f"{self.out} was built in fp32, and will now load in fp16."
            warnings.warn(f"{message} To keep to fp32, build with --precision fp32.", TrtwaveWarning, stacklevel=1)
        return self.request.gpu_precision

    def _threshold(self, precision: Precision) -> float:
        """The minimum SNR that was asked for, else that of the bundle's newest engine of this precision."""
        if self.request.min_snr is not None:
            return self.request.min_snr
        earlier = reversed(self.previous.manifest.engines if self.previous else ())
        return next((each.min_snr for each in earlier if each.precision == precision), MIN_SNR[precision])
