"""A pretend GPU, and a back end for it, to test building, choosing and verifying engines where there is no GPU.

The back end stands in for all three GPU back ends. Its engine is a copy of the ONNX model, which runs on the CPU, and
in whose audio a fault can be planted.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import trtwave.core.gpu
from trtwave.audio.denoiser import Denoiser
from trtwave.backends.onnxruntime.run import OnnxRuntimeExecutor
from trtwave.backends.registry import BACKENDS, building
from trtwave.bundle.manifest import Traits
from trtwave.bundle.shapes import Shape
from trtwave.compiler.build import build_bundle
from trtwave.compiler.request import Request
from trtwave.core.gpu import Gpu
from trtwave.models.registry import spec_of

A10 = Gpu(0, "NVIDIA A10", 86, 24 << 30, 12080)
RTX_3090 = replace(A10, name="NVIDIA GeForce RTX 3090")
L4 = replace(A10, name="NVIDIA L4", arch=89)
SMALL_PROFILE = {"opt_shape": Shape(1, 40), "max_shape": Shape(4, 200)}


@dataclass
class Machine:
    """Both the builder and the loader. Its fields say how it behaves, and record what it was asked."""

    gpu: Gpu | None = None
    traits: Traits = field(default_factory=lambda: Traits(library="1.0"))
    reasons: dict = field(default_factory=dict)
    """By back end, for building and for loading."""
    build_error: BaseException | None = None
    fault: object = None
    """Called with the executor and the segments, after they have run."""
    open_errors: dict = field(default_factory=dict)
    """By back end."""
    tactics: dict = field(default_factory=dict)
    """The fault of each tactic that its executors may choose, or None for a sound one."""
    variant: str = "fastest"
    jobs: list = field(default_factory=list)
    opened: list = field(default_factory=list)
    runs: int = 0

    def install(self, monkeypatch):
        for name in building():
            pretend = SimpleNamespace(builds=True, builder=self, runner=self, options=BACKENDS[name].options)
            monkeypatch.setitem(BACKENDS, name, pretend)
        monkeypatch.setattr(
            trtwave.core.gpu, "_survey", lambda: ((self.gpu,), None) if self.gpu else ((), "it is absent")
        )
        return self

    def unavailable(self, backend, gpu):
        return None

    def unsupported(self, job_or_engine, gpu=None):
        return self.reasons.get(job_or_engine.backend)

    def build(self, job, artifacts, folder, progress):
        self.jobs.append(job)
        (folder / "build.log").write_text(f"building for {job.arch}\n")
        shutil.copyfile(artifacts.onnx, folder / "model.plan")
        if self.build_error:
            raise self.build_error
        return self.traits

    def open_executor(self, bundle, engine, gpu, memory_limit):
        self.opened.append((engine, memory_limit))
        if error := self.open_errors.get(engine.backend):
            raise error
        return (_TacticalExecutor if self.tactics else _Executor)(self, bundle, engine)


class _Executor(OnnxRuntimeExecutor):
    def __init__(self, machine, bundle, engine):
        denoiser = Denoiser(bundle.bias, bundle.manifest.mel)
        super().__init__(bundle.path(engine, "model.plan"), spec_of(bundle), denoiser, None)
        self.machine = machine

    def run(self, segments, stream=None):
        self.machine.runs += 1
        outcomes = super().run(segments, stream)
        if self.machine.fault:
            self.machine.fault(self, segments)
        return outcomes

    def run_again(self, segments):
        super().run(segments)


class _TacticalExecutor(_Executor):
    room = 800

    def __init__(self, machine, bundle, engine):
        super().__init__(machine, bundle, engine)
        self.variant = machine.variant

    def tactics(self):
        return list(self.machine.tactics)

    def run_tactic(self, segments, tactic):
        outcomes = self.run(segments)
        if fault := self.machine.tactics[tactic]:
            fault(self, segments)
        return outcomes


def silent_last_frame(executor, segments):
    for segment in segments:
        segment.out[-executor.spec.hop :] = 0


def leak_between_utterances(executor, segments):
    """Lays the utterances end to end with no gap, so that each one's edges hear its neighbours."""
    inputs = {name: np.concatenate([segment.inputs[name] for segment in segments], axis=1) for name in ("mel", "z")}
    audio = np.empty(inputs["mel"].shape[1] * executor.spec.hop, np.float32)
    executor.run_again([replace(segments[0], inputs=inputs, out=audio, frames=inputs["mel"].shape[1])])
    for segment, part in zip(segments, np.split(audio, len(segments)), strict=True):
        segment.out[...] = part


def build_small(model, out, arch=(), backends=("cuda",), **more):
    """Builds with a profile whose shapes are quick to verify. Without `arch` it builds only the ONNX model."""
    request = Request(
        arch=arch or ["cpu"], backends=backends if arch else (), **SMALL_PROFILE | {"precision": "fp16"} | more
    )
    return build_bundle(model, out, request)


def start_python(*arguments, **more):
    """A fresh interpreter that imports this checkout and sees no GPU."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": path}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **streams | more)


def snapshot(folder):
    """Everything under a folder, to show that nothing has changed."""
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
