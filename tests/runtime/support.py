"""Vocoders for tests of the runtime: real ones with a small profile, and one on an engine that only echoes."""

import threading
import time

import msgspec
import numpy as np

import trtwave
from trtwave.audio.settings import MelSettings
from trtwave.backends.executor import Executor
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.shapes import Context, Profile
from trtwave.core.gpu import find_gpu
from trtwave.models.segment import Outcome
from trtwave.models.waveglow.spec import Flow, WaveGlowSpec
from trtwave.runtime.load import open_engine
from trtwave.runtime.vocoder import Vocoder

PATIENCE = 60
STOCK = WaveGlowSpec(80, 256, 1024, 8, 256, 8, 3, tuple(Flow(width) for width in (8,) * 4 + (6,) * 4 + (4,) * 4))


def build_on_cpu(model, folder, precision="fp32", frames=512):
    model.save(folder / "model.safetensors")
    profile = (1, 1), (1, 8), (4, frames)
    return trtwave.build(
        folder / "model.safetensors", folder / "bundle", arch="cpu", precision=precision, profile=profile
    )


def open_narrowed(path, backend, batch, frames):
    """A bundle's engine as if it had been built for this maximum shape."""
    bundle = Bundle.open(path)
    (engine,) = (engine for engine in bundle.manifest.engines if engine.backend == backend)
    engine = msgspec.structs.replace(engine, profile=Profile(opt=(1, 1), max=(batch, frames)))
    return open_engine(bundle, engine, find_gpu() if backend == "cuda" else None)


def cut(mel, sizes):
    """The mel in pieces of these sizes, over and over."""
    start = 0
    while True:
        for size in sizes:
            if start >= mel.shape[-1]:
                return
            yield mel[..., start : start + size]
            start += size


class Echo(Executor):
    """Fills each frame's audio with the first band of its mel, and records the lengths in each group."""

    device = None

    def __init__(self, gap=None):
        self.gap, self.groups, self.closes = gap, [], 0

    def run(self, segments, stream=None):
        self.groups.append([segment.frames for segment in segments])
        for segment in segments:
            out = segment.out.reshape(-1, STOCK.hop)
            out[:] = segment.inputs["mel"][0, segment.skip : segment.skip + len(out), None]
        return [
            Outcome(float(np.min(segment.inputs["mel"])), float(np.max(segment.inputs["mel"])), True)
            for segment in segments
        ]

    def close(self):
        self.closes += 1


def echoed(mel):
    return np.repeat(mel[..., 0, :], 256, -1)


class Gated(Echo):
    """An echo that ends a batch only when the test lets it, so that the test decides who waits together."""

    def __init__(self, gap=4):
        super().__init__(gap)
        self.started, self.permits = 0, threading.Semaphore(0)

    def run(self, segments, stream=None):
        self.started += 1
        assert self.permits.acquire(timeout=PATIENCE)
        return super().run(segments, stream)

    def open(self):
        self.permits.release(100_000)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def waiting(vocoder):
    return vocoder.stats().waiting


def vocoder_on(executor, max_batch=8, max_frames=1024, spec=STOCK):
    return Vocoder(
        executor,
        backend="echo",
        spec=spec,
        precision="fp16",
        mel_settings=MelSettings(),
        context=Context(19, 17),
        max_batch=max_batch,
        max_frames=max_frames,
    )
