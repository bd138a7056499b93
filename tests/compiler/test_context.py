"""The measured context, and the denoiser's bias, which is measured with it."""

import numpy as np
import pytest

from tests.runtime.support import cut
from tests.support import random_inputs, random_model, snr
from trtwave.audio.denoiser import Denoiser
from trtwave.audio.settings import MelSettings
from trtwave.backends.onnxruntime.run import OnnxRuntimeExecutor
from trtwave.bundle.shapes import Context
from trtwave.compiler import measure
from trtwave.compiler.export import export_onnx
from trtwave.compiler.measure import measure_bias, measure_context
from trtwave.models.registry import load_checkpoint
from trtwave.models.waveglow.voice import DEMO_VOICE
from trtwave.models.workload import DEMO_MEL
from trtwave.runtime.vocoder import Vocoder


@pytest.fixture(scope="module")
def voice():
    return load_checkpoint(DEMO_VOICE)


@pytest.fixture(scope="module")
def context(voice):
    return measure_context(voice, np.load(DEMO_MEL))


@pytest.fixture(scope="module")
def bias(voice, context):
    return measure_bias(voice, MelSettings(), context)


def test_the_demo_voice_starts_a_denoised_stream_within_32_frames(context):
    assert 12 <= context.right <= 32 - 3 - 1
    assert 12 <= context.left <= 32


@pytest.mark.parametrize("denoise", [0, 0.1])
def test_the_demo_voice_streams_other_speech_to_70_db(voice, context, bias, tmp_path, denoise):
    export_onnx(voice, tmp_path / "model.onnx", "fp32")
    executor = OnnxRuntimeExecutor(tmp_path / "model.onnx", voice.spec, Denoiser(bias, MelSettings()), None)
    facts = {"backend": "onnxruntime", "spec": voice.spec, "precision": "fp32", "mel_settings": MelSettings()}
    with Vocoder(executor, **facts, context=context, max_batch=1, max_frames=80) as vocoder:
        mel = np.load(DEMO_MEL)[:, 110:180]
        streamed = np.concatenate(list(vocoder.stream(cut(mel, [16]), seed=1, denoise=denoise)))
        assert snr(vocoder(mel, seed=1, denoise=denoise), streamed) >= 70


def test_the_bias_matches_nvidias(shared, bias):
    golden = np.load(shared / "voice/golden.npz")
    assert snr(golden["bias"].ravel(), bias) > 70
    assert snr(golden["denoised"], Denoiser(bias, MelSettings())(golden["audio"], 0.1)) >= 90


def test_a_model_that_reaches_past_the_first_span_is_measured_further():
    model = random_model(hop=8, upsample_kernel=32, layers=5, widths=(8, 8, 6))  # one column a frame
    mel, z = random_inputs(model.spec, 300)
    context, bound = measure_context(model, mel[:, :7]), model.spec.receptive_field
    assert 24 < context.right <= bound.right
    assert 24 < context.left <= bound.left
    reference, window = model.reference(), slice(150 - context.left, 151 + context.right)
    part = reference.infer(mel[:, window], z[:, window]).reshape(-1, 8)[context.left]
    assert snr(reference.infer(mel, z).reshape(-1, 8)[150], part) > 80


def test_measuring_ends_when_the_right_field_is_the_wider(monkeypatch):
    model, runs = random_model(hop=8, upsample_kernel=32, layers=5, widths=(8, 8, 6)), iter(range(5))
    monkeypatch.setattr(type(model.spec), "receptive_field", Context(2, 80))
    monkeypatch.setattr(measure, "_disturbed", lambda *_: (next(runs), 40))
    assert measure_context(model, random_inputs(model.spec, 7)[0]) == Context(2, 50)


def test_the_theoretical_context_is_exactly_the_receptive_field():
    model = random_model(hop=8, upsample_kernel=32, layers=2, widths=(8, 8))
    (mel, z), bound = random_inputs(model.spec, 40), model.spec.receptive_field
    mel[:, 20] = np.nan
    reached = np.flatnonzero(np.isnan(model.reference().infer(mel, z).reshape(40, 8)).any(1))
    assert 20 - bound.right <= reached.min() <= 20 - bound.right + 1
    assert 20 + bound.left - 1 <= reached.max() <= 20 + bound.left
