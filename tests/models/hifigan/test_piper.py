"""Released Piper voices, from the model hub, against ONNX Runtime running their own graphs."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from huggingface_hub import hf_hub_download

import trtwave
from tests.support import snr
from trtwave.cli.main import main
from trtwave.core.packages import import_onnxruntime
from trtwave.errors import InputError
from trtwave.models.registry import load_checkpoint

MEDIUM, HIGH = "en_US/ljspeech/medium/en_US-ljspeech-medium", "en_GB/cori/high/en_GB-cori-high"
EXAMPLE = Path(__file__).parents[3] / "examples/piper_stream.py"


def download(name):
    """The voice's path, with its JSON beside it."""
    voice, _ = (hf_hub_download("rhasspy/piper-voices", f"en/{name}.onnx{end}") for end in ("", ".json"))
    return Path(voice)


def without_noise(graph, voice):
    ids = runpy.run_path(EXAMPLE)["phoneme_ids"]("həloʊ.", json.loads(Path(f"{voice}.json").read_bytes()))
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
    return import_onnxruntime().InferenceSession(graph, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return trtwave.build(download(MEDIUM), tmp_path_factory.mktemp("piper"), "cpu", precision="fp32")


@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_the_encoder_and_the_engine_together_are_the_voice(bundle):
    voice = download(MEDIUM)
    with trtwave.load(bundle, device="cpu") as vocoder:
        audio = vocoder(without_noise(bundle / "encoder.onnx", voice))
        assert vocoder.sample_rate == 22050
        with pytest.raises(InputError):
            vocoder.mel(audio)
    assert snr(without_noise(voice, voice).ravel(), audio.ravel()) >= 90
    assert not any(each.name.startswith("dec.") for each in onnx.load(bundle / "encoder.onnx").graph.initializer)


@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_a_voice_of_v1s_sizes_is_read():
    voice = download(HIGH)
    model = load_checkpoint(voice)
    assert (model.spec.channels, model.spec.paired, model.spec.bands) == (512, True, 192)
    latents = without_noise(model.files["encoder.onnx"], voice)
    assert snr(without_noise(voice, voice).ravel(), model.reference().infer(latents).ravel()) >= 90


def test_the_encoder_goes_wherever_the_bundle_goes(bundle, tmp_path):
    assert main(["pack", str(bundle), "-o", str(tmp_path / "packed")]) == 0
    assert load_checkpoint(bundle / "weights.safetensors").files.keys() == {"encoder.onnx", "encoder.json"}
    assert (tmp_path / "packed/encoder.onnx").read_bytes() == (bundle / "encoder.onnx").read_bytes()


def test_nothing_is_said_of_a_filter_bank_that_the_voice_does_not_have(bundle, capsys):
    for path in download(MEDIUM), bundle:
        assert main(["inspect", str(path)]) == 0
        said = capsys.readouterr().out
        assert "--sampling-rate" in said
        assert not any(words in said for words in ("--n-fft", "--mel-fmin", "--mel-fmax", "--style", "8000 Hz"))


@pytest.mark.filterwarnings("ignore::trtwave.TrtwaveWarning")
def test_the_example_streams_a_sentence(bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(bundle), str(tmp_path / "speech.wav")])
    runpy.run_path(EXAMPLE, run_name="__main__")
    audio, rate = soundfile.read(tmp_path / "speech.wav")
    assert 2.5 < len(audio) / rate < 7
    assert 0.01 < audio.std() < 0.3
    assert len(capsys.readouterr().out.splitlines()) > 5


def add_speakers(graph):
    graph.input.append(onnx.helper.make_tensor_value_info("sid", onnx.TensorProto.INT64, ["batch"]))


def change_the_last_slope(graph):
    [node for node in graph.node if node.op_type == "LeakyRelu"][-1].attribute[0].f = 0.1


def remove_the_decoder(graph):
    del graph.node[100:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (add_speakers, "several speakers"),
        (change_the_last_slope, r"computes something other than HiFi-GAN does \(the SNR is"),
        (remove_the_decoder, "not a Piper voice"),
    ],
)
def test_a_voice_that_cannot_be_compiled_is_refused_with_the_reason(tmp_path, change, message):
    voice = onnx.load(download(MEDIUM))
    change(voice.graph)
    onnx.save(voice, tmp_path / "voice.onnx")
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "voice.onnx")


def test_a_cut_download_is_named(tmp_path):
    (tmp_path / "voice.onnx").write_bytes(download(MEDIUM).read_bytes()[:5_000_000])
    with pytest.raises(InputError, match="cut short"):
        load_checkpoint(tmp_path / "voice.onnx")
