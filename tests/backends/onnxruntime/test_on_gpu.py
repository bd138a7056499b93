"""ONNX Runtime's CUDA provider, on a GPU."""

import json
import warnings

import pytest
import torch

import trtwave
from tests.graph.decoders import made
from tests.models.hifigan.support import V1, random_generator, sensitive_case
from tests.support import STOCK_WIDTHS, random_model, snr
from trtwave.backends.onnxruntime.library import why_no_provider
from trtwave.cli.main import main
from trtwave.core.gpu import find_gpu
from trtwave.models.decoder.model import Decoder
from trtwave.models.workload import repeated, speech

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::trtwave.errors.TrtwaveWarning")]

MODELS = {
    "waveglow": lambda: random_model(channels=64, bands=80, layers=8, widths=STOCK_WIDTHS),
    "hifigan-v1": lambda: random_generator(V1),
}


@pytest.fixture(autouse=True)
def provider():
    if reason := why_no_provider(find_gpu()):
        pytest.skip(reason)


def built(model, folder):
    model.save(folder / "model.safetensors")
    options = ["--backend", "onnxruntime", "--precision", "fp16", "--sampling-rate", "22050"]
    assert main(["build", str(folder / "model.safetensors"), "-o", str(folder / "bundle"), *options]) == 0
    return folder / "bundle"


@pytest.mark.parametrize("name", MODELS)
def test_a_vocoder_verifies_and_runs_at_any_length(name, tmp_path, capsys):
    bundle = built(MODELS[name](), tmp_path)
    capsys.readouterr()
    assert main(["verify", str(bundle), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["passed"]
    with trtwave.load(bundle, "onnxruntime", 0) as gpu, trtwave.load(bundle, device="cpu") as cpu:
        for frames in 1, 2, 31, 87, 300:
            mel = repeated(speech(80), frames)
            expected = cpu(mel, seed=1)
            assert snr(expected, gpu(mel, seed=1)) > 35
            assert snr(expected, gpu(torch.tensor(mel, device="cuda"), seed=1).cpu()) > 35


def test_a_sensitive_first_layer_is_rounded_neither_to_fp16_nor_to_tf32(tmp_path):
    model, mel = sensitive_case()
    with trtwave.load(built(model, tmp_path), "onnxruntime", 0) as vocoder, warnings.catch_warnings(action="ignore"):
        audio = vocoder(mel)
    assert snr(model.reference().infer(mel=mel), audio) > 50


@pytest.mark.parametrize("name", ["Reflecting", "PitchAndSpeaker", "Codec", "Shuffling", "Styled"])
def test_any_decoder_verifies_on_the_gpu(name, tmp_path):
    module = made(name)
    bundle = built(Decoder.from_module(module, module.example(20)), tmp_path)
    with trtwave.load(bundle, "onnxruntime", 0) as vocoder:
        assert vocoder.device == 0
