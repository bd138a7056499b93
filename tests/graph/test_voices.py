"""Whole voices, split by rule, against ONNX Runtime on the original file. The released ones come from the model hub."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import trtwave
from tests.graph.decoders import codes, quiet, randn, well_scaled
from tests.graph.support import exported
from tests.graph.voices import exported_voice, feeds
from tests.support import snr
from trtwave.cli.main import main
from trtwave.core.packages import import_onnxruntime
from trtwave.errors import InputError
from trtwave.graph import ops
from trtwave.graph.names import kind_of
from trtwave.models.registry import load_checkpoint
from trtwave.verify.fp16 import HalfModel

MEDIUM, HIGH = "en_US/ljspeech/medium/en_US-ljspeech-medium", "en_GB/cori/high/en_GB-cori-high"
EXAMPLE = Path(__file__).parents[2] / "examples/piper_stream.py"


def download(name):
    """The voice's path, with its JSON beside it."""
    voice, _ = (hf_hub_download("rhasspy/piper-voices", f"en/{name}.onnx{end}") for end in ("", ".json"))
    return Path(voice)


def run(model, inputs):
    session = import_onnxruntime().InferenceSession(model, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {name: np.asarray(array) for name, array in inputs.items()})
    return {each.name: output for each, output in zip(session.get_outputs(), outputs, strict=True)}


def own_audio(path, inputs):
    return next(iter(run(path, inputs).values())).ravel()


def audio_of(decoder, inputs):
    """From the encoder, and then from the graph."""
    given = run(decoder.files["encoder.onnx"], inputs)
    signals = {each.name: each.to_engine(torch.from_numpy(given[each.name]))[None] for each in decoder.imported.given}
    return decoder.graph.compute(**signals).numpy().ravel()


def hello(voice):
    """With no noise."""
    ids = runpy.run_path(EXAMPLE)["phoneme_ids"]("həloʊ.", json.loads(Path(f"{voice}.json").read_bytes()))
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}


@pytest.fixture(scope="module")
def piper(tmp_path_factory):
    return trtwave.build(download(MEDIUM), tmp_path_factory.mktemp("piper"), arch="cpu")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return exported_voice(tmp_path_factory.mktemp("small") / "voice.onnx")


@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_pipers_encoder_and_engine_together_are_the_voice(piper):
    voice = download(MEDIUM)
    with trtwave.load(piper, device="cpu") as vocoder:
        assert snr(own_audio(voice, hello(voice)), vocoder(vocoder.encode(hello(voice)))) >= 90
        assert vocoder.sample_rate == 22050
    assert list(run(piper / "encoder.onnx", hello(voice))) == ["latents"]
    assert not any(
        each.name.startswith(("dec.", "flow.")) for each in onnx.load(piper / "encoder.onnx").graph.initializer
    )


@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_a_piper_voice_of_v1s_sizes_is_read():
    voice = download(HIGH)
    assert snr(own_audio(voice, hello(voice)), audio_of(load_checkpoint(voice), hello(voice))) >= 90


def test_pipers_flow_is_not_rounded_in_fp16(piper):
    voice = download(MEDIUM)
    audio, _ = HalfModel(load_checkpoint(piper / "weights.safetensors"))(run(piper / "encoder.onnx", hello(voice)))
    assert snr(own_audio(voice, hello(voice)), audio[0]) >= 52  # With the flow in fp16, it is about 45.


def test_kokoro_is_split_after_its_harmonic_source(shared):
    voice = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    decoder, inputs = load_checkpoint(voice), dict(np.load(shared / "decoders/kokoro/inputs.npz"))
    inputs["input_ids"] = inputs["input_ids"][:, [*range(8), -1]]
    assert (decoder.spec.hop, decoder.spec.streamable) == (600, False)
    assert snr(own_audio(voice, inputs), audio_of(decoder, inputs)) >= 90


def test_the_encoder_goes_wherever_the_bundle_goes(piper, tmp_path):
    assert main(["pack", str(piper), "-o", str(tmp_path / "packed")]) == 0
    assert load_checkpoint(piper / "weights.safetensors").files.keys() == {"encoder.onnx", "encoder.json"}
    assert (tmp_path / "packed/encoder.onnx").read_bytes() == (piper / "encoder.onnx").read_bytes()


@pytest.mark.filterwarnings("ignore::trtwave.TrtwaveWarning")
def test_the_example_streams_a_sentence(piper, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(piper), str(tmp_path / "speech.wav")])
    runpy.run_path(EXAMPLE, run_name="__main__")
    audio, rate = soundfile.read(tmp_path / "speech.wav")
    assert 2.5 < len(audio) / rate < 7
    assert 0.01 < audio.std() < 0.3
    assert len(capsys.readouterr().out.splitlines()) > 5


def test_speakers_of_one_voice_share_a_batch(small, tmp_path):
    with trtwave.load(trtwave.build(small, tmp_path, sample_rate=16000, arch="cpu"), device="cpu") as vocoder:
        assert [each.name for each in vocoder.inputs] == ["latents", "sid_vector"]
        requests = [feeds(9, speaker=0), feeds(14, speaker=3)]
        for inputs, audio in zip(requests, vocoder([vocoder.encode(each) for each in requests]), strict=True):
            assert snr(own_audio(small, inputs), audio) >= 90


def test_a_mask_of_one_utterance_leaves_no_operation(small):
    products = [op for op in load_checkpoint(small).graph.ops if isinstance(op, ops.Multiply)]
    assert len(products) == 2  # The gates.


def test_an_example_gives_the_golden_inputs(small):
    example = {name: tensor.numpy() for name, tensor in feeds(13).items()}
    decoder = load_checkpoint(small, example=example)
    assert np.array_equal(decoder.example()["latents"], run(decoder.files["encoder.onnx"], example)["latents"][0])


def test_the_rate_in_sherpas_metadata_is_read(small, tmp_path):
    voice = onnx.load(small)
    onnx.helper.set_model_props(voice, {"sample_rate": "16000", "n_speakers": "4", "comment": "piper"})
    onnx.save(voice, tmp_path / "voice.onnx")
    with trtwave.load(trtwave.build(tmp_path / "voice.onnx", tmp_path / "bundle", arch="cpu"), device="cpu") as vocoder:
        assert vocoder.sample_rate == 16000


def test_a_voice_with_no_rate_is_refused(small, tmp_path):
    with pytest.raises(InputError, match=r"neither the file nor a config.*--sampling-rate"):
        trtwave.build(small, tmp_path / "bundle", arch="cpu")


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_a_voice_in_fp16_is_read(keep_io_types, small, tmp_path):
    onnx.save(convert_float_to_float16(onnx.load(small), keep_io_types=keep_io_types), tmp_path / "voice.onnx")
    decoder = load_checkpoint(tmp_path / "voice.onnx")
    assert sorted(map(kind_of, decoder.graph.ops)) == sorted(map(kind_of, load_checkpoint(small).graph.ops))
    assert snr(own_audio(small, feeds()), audio_of(decoder, feeds())) >= 50  # Its weights are rounded.


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_a_voice_that_onnx_runtime_has_optimised_is_read(level, small, tmp_path):
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "voice.onnx")
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    onnxruntime.InferenceSession(small, options, providers=["CPUExecutionProvider"])
    assert any(node.op_type == "FusedConv" for node in onnx.load(tmp_path / "voice.onnx").graph.node)
    assert snr(own_audio(small, feeds()), audio_of(load_checkpoint(tmp_path / "voice.onnx"), feeds())) >= 90


def test_a_quantised_voice_is_named(small, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(small, tmp_path / "voice.onnx")
    with pytest.raises(InputError, match=r"is quantised.*give the original"):
        load_checkpoint(tmp_path / "voice.onnx")


def test_a_streaming_exports_decoder_loads_and_its_encoder_is_named(tmp_path):
    decoder = load_checkpoint(exported_voice(tmp_path / "decoder.onnx", "decoder"))
    assert [(each.name, each.rate) for each in decoder.spec.given] == [("z", 1), ("y_mask", 1), ("g", 0)]
    assert not decoder.files
    with pytest.raises(InputError, match=r"this is a text encoder.*give the decoder"):
        load_checkpoint(exported_voice(tmp_path / "encoder.onnx", "encoder"))


class Remembering(nn.Module):
    """A codec like EnCodec, with an LSTM before or after its upsampler."""

    def __init__(self, late):
        super().__init__()
        self.late, self.table, self.lstm = late, nn.Embedding(9, 6), nn.LSTM(6, 6)
        self.up, self.post = nn.ConvTranspose1d(6, 6, 4, 2, 1), quiet(nn.Conv1d(6, 1, 3, padding=1))

    def forward(self, codes):
        frames = codes.shape[1]
        x = self.table(codes).view(-1, frames, 6).transpose(1, 2)
        x = self.lstm((self.up(x) if self.late else x).permute(2, 0, 1))[0].permute(1, 2, 0)
        return self.post(x if self.late else self.up(x).tanh()).view(-1, 2 * frames)

    def example(self, frames, batch=1):
        return (codes(9, batch, frames),)


def test_a_codec_is_split_only_ahead_of_its_upsampling(tmp_path):
    early, late = (exported(well_scaled(Remembering(each)), tmp_path / f"{each}.onnx") for each in (False, True))
    decoder, inputs = load_checkpoint(early), {"codes": codes(9, 1, 15)}
    assert snr(own_audio(early, inputs), audio_of(decoder, inputs)) >= 90
    assert [each.name for each in decoder.spec.given] == ["latents"]
    assert "LSTM" in next(fact.origin for fact in decoder.facts if fact.name == "encoder")
    with pytest.raises(InputError, match=r"\(LSTM, in lstm\) cannot be compiled: it carries a state"):
        load_checkpoint(late)


def test_a_node_may_give_one_result_to_each_half(tmp_path):
    class Styled(Remembering):
        def forward(self, codes, style):
            pace, timbre = style[:, None].split(6, 2)
            x = self.lstm((self.table(codes) + pace).transpose(0, 1))[0].permute(1, 2, 0)
            return self.post(self.up(x) * (pace * timbre).transpose(1, 2) + timbre.transpose(1, 2))

        def example(self, frames, batch=1):
            return codes(9, batch, frames), randn(batch, 12)

    path, inputs = (
        exported(well_scaled(Styled(False)), tmp_path / "model.onnx"),
        {"codes": codes(9, 1, 15), "style": randn(1, 12)},
    )
    assert snr(own_audio(path, inputs), audio_of(load_checkpoint(path), inputs)) >= 90


def test_a_cut_download_is_named(tmp_path):
    (tmp_path / "voice.onnx").write_bytes(download(MEDIUM).read_bytes()[:5_000_000])
    with pytest.raises(InputError, match="cut short"):
        load_checkpoint(tmp_path / "voice.onnx")
