"""A small decoder in NumPy that takes every kind of input, and a vocoder on it."""

import ctypes
from dataclasses import replace

import numpy as np

from trtwave.backends.dense import DenseExecutor
from trtwave.bundle.shapes import Context
from trtwave.models.decoder.spec import DecoderSpec, Port
from trtwave.runtime.vocoder import Vocoder

HOP, LIMIT = 4, 50
SPEC = DecoderSpec(
    title="Toy",
    ports=(
        Port("f0", 1, 2, layout="t"),
        Port("codes", 2, dtype="int64", limit=LIMIT),
        Port("features", 3, layout="tc"),
        Port("style", 5, 0, layout="c"),
        Port("speaker", 1, 0, dtype="int64", layout="", limit=7),
    ),
    noise_ports=(Port("slow", 1, 1), Port("fast", 2, 4)),
    hop=HOP,
    channels=1,
    convolutions=1,
    frame_flops=1,
    structure="toy",
    receptive_field=Context(3, 1),
    min_frames=4,
)
VECTORS = "style", "speaker"


def compute(spec, f0, codes, features, style, speaker, slow, fast):
    """The audio of one utterance in the engine form. It reflects three frames on the left, and one on the right."""
    book = np.sin(np.arange(2 * LIMIT)).reshape(2, LIMIT)
    frame = book[0, codes[0].astype(int)] + book[1, codes[1].astype(int)] + [1, 2, 3] @ features + slow[0]
    assert len(frame) >= spec.min_frames
    frame = np.convolve(np.pad(frame, (3, 1), "reflect"), [5, 4, 3, 2, 1], "valid")
    audio = np.repeat(frame, HOP) * (1 + speaker[0, 0]) + np.repeat(f0[0], 2) + np.arange(5) @ style + [1, -2] @ fast
    audio = audio if spec.streamable else audio - audio.mean()
    return np.append(audio, np.full(max(spec.overhang, 0), 9.0))


def utterance(frames, seed=0):
    """Its inputs as a caller gives them."""
    rng = np.random.default_rng(seed)
    return {
        "f0": rng.normal(size=2 * frames).astype(np.float32),
        "codes": rng.integers(LIMIT, size=(2, frames)),
        "features": rng.normal(size=(frames, 3)).astype(np.float32),
        "style": rng.normal(size=5).astype(np.float32),
        "speaker": np.array(seed % 7),
    }


def expected(inputs, seed=0, sigma=1.0, spec=SPEC, **noise):
    given = {
        "f0": inputs["f0"][None],
        "codes": inputs["codes"],
        "features": inputs["features"].T,
        "style": inputs["style"][:, None],
        "speaker": np.reshape(inputs["speaker"], (1, 1)),
    }
    return compute(spec, **given, **spec.draw(seed, sigma, inputs["codes"].shape[1]) | noise)


def piece(inputs, start, stop, vectors=None):
    """Some frames of an utterance or a batch. Unless told otherwise, only the first piece has the vectors."""
    signals = {
        "f0": inputs["f0"][..., 2 * start : 2 * stop],
        "codes": inputs["codes"][..., start:stop],
        "features": inputs["features"][..., start:stop, :],
    }
    return signals | {name: inputs[name] for name in VECTORS if (start == 0 if vectors is None else vectors)}


def stacked(utterances):
    return {name: np.stack([each[name] for each in utterances]) for name in utterances[0]}


class ToyEngine(DenseExecutor):
    def __init__(self, spec, model=compute):
        super().__init__(spec, None, None)
        self.model, self.batches = model, []

    def forward(self, inputs, audio, batch, frames, stream):
        def view(pointer, *shape):
            return np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_float)), (batch, *shape))

        self.batches.append((batch, frames))
        arrays = {each.name: view(inputs[each.name], *each.shape(frames)) for each in self.spec.inputs}
        for row, out in enumerate(view(audio, self.samples(frames))):
            out[:] = self.model(self.spec, **{name: array[row] for name, array in arrays.items()})


def toy_vocoder(max_frames=64, device=None, sample_rate=None, **changes):
    engine = ToyEngine(spec := replace(SPEC, **changes))
    engine.device = device
    facts = {"backend": "toy", "spec": spec, "precision": "fp32", "mel_settings": None, "sample_rate": sample_rate}
    return Vocoder(engine, **facts, context=spec.receptive_field, max_batch=64, max_frames=max_frames)


def assert_close(wanted, audio):
    assert np.shape(audio) == np.shape(wanted)
    np.testing.assert_allclose(audio, wanted, atol=2e-4)
