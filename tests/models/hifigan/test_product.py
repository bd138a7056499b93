"""A HiFi-GAN through the same compiler, runtime and commands as WaveGlow."""

import json

import numpy as np
import onnx
import pytest
import soundfile
import torch

import trtwave
from tests.models.hifigan.support import TINY, random_generator, random_mel, sensitive_case
from tests.support import snr
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.compiler.export import export_onnx
from trtwave.models.hifigan import generator

PROFILE = (1, 1), (1, 20), (4, 64)
MODEL = random_generator()
MEL = random_mel(TINY, 150)
AUDIO = MODEL.reference().infer(MEL)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder, audio = tmp_path_factory.mktemp("hifigan"), {"sampling_rate": 16000, "n_fft": 128, "win_size": 96}
    torch.save({"generator": generator.random_generator(TINY).state_dict()}, folder / "g_00100000")
    sizes = {"upsample_rates": [4, 3, 2], "resblock_dilation_sizes": [[1, 2], [2, 3]]}
    (folder / "config.json").write_text(json.dumps(sizes | audio))
    return folder / "g_00100000"


@pytest.fixture(scope="module")
def bundle(checkpoint):
    return trtwave.build(checkpoint, checkpoint.with_name("bundle"), arch="cpu", precision="fp32", profile=PROFILE)


@pytest.fixture(scope="module")
def vocoder(bundle):
    with trtwave.load(bundle, device="cpu") as loaded:
        yield loaded


def test_an_fp16_bundle_gives_the_authors_audio(shared, tmp_path):
    folder = shared / "hifigan/v1"
    built, case = (
        trtwave.build(folder / "generator", tmp_path, arch="cpu", precision="fp16"),
        np.load(folder / "case.npz"),
    )
    with trtwave.load(built, device="cpu") as loaded:
        assert snr(case["audio"], loaded(case["mel"])) >= 45


def test_sm_86_gets_a_tensorrt_rtx_plan_and_a_cuda_engine_with_no_gpu(launcher, checkpoint, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    built = trtwave.build(checkpoint, tmp_path, arch="sm_86", backends=["cuda", "tensorrt-rtx"], profile=PROFILE)
    engines = {each.backend: each for each in Bundle.open(built).manifest.engines if each.arch == 86}
    assert engines["cuda"].files["libtrtwave.so"].size > 100_000
    assert engines["tensorrt-rtx"].files["model.plan"].size > 10_000


def test_the_export_has_one_input_and_names_its_layers(tmp_path):
    export_onnx(MODEL, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert [each.name for each in graph.input] == ["mel"]
    assert {"conv_pre", "ups1", "resblocks5/convs2_0", "conv_post"} <= {node.name for node in graph.node}


def test_the_fp16_module_normalises_before_it_rounds():
    model = random_generator(normalises=True)
    assert snr(model.reference().infer(MEL), model.deployable("fp16").infer(MEL)) > 50


def test_the_fp16_module_does_not_round_its_input():
    model, mel = sensitive_case()
    expected = model.reference().infer(mel)
    assert snr(expected, model.reference().infer(mel.astype(np.float16))) < 45
    assert snr(expected, model.deployable("fp16").infer(mel)) > 55


def test_split_batched_and_streamed_audio_equals_the_whole(vocoder):
    assert snr(AUDIO, vocoder(MEL)) > 70
    for mel, audio in zip(mels := [MEL[:, :1], MEL[:, 20:60], MEL[:, 5:12]], vocoder(mels), strict=True):
        assert snr(MODEL.reference().infer(mel), audio) > 100
    assert snr(AUDIO, np.concatenate(list(vocoder.stream(np.array_split(MEL, 21, axis=1))))) > 70
    with vocoder.open_stream() as live:
        pieces = [*map(live.push, np.array_split(MEL, 9, axis=1)), live.finish()]
    assert snr(AUDIO, np.concatenate(pieces)) > 70


def test_the_options_of_noise_are_accepted_and_change_nothing(vocoder):
    mel = MEL[:, :9]
    assert np.array_equal(vocoder(mel), vocoder(mel, sigma=1.0, seed=7))
    assert np.array_equal(vocoder(mel), vocoder(mel, z=np.ones((8, 288), np.float32)))


def test_the_denoiser_and_the_front_end_are_the_voices_own(vocoder):
    audio = vocoder(MEL[:, :30])
    assert (
        snr(vocoder.denoise(audio, 0.1), vocoder(MEL[:, :30], denoise=0.1))
        > 90
        > snr(audio, vocoder.denoise(audio, 0.1))
    )
    assert vocoder.mel(audio).shape == (5, 30)


def test_the_commands_take_it(bundle, tmp_path, capsys):
    np.save(tmp_path / "mel.npy", MEL)
    assert main(["pack", str(bundle), "-o", str(tmp_path / "packed")]) == 0
    assert main(["verify", str(tmp_path / "packed"), "--full"]) == 0
    assert main(["verify", str(bundle), "--mel", str(tmp_path / "mel.npy")]) == 0
    assert main(["infer", str(bundle), str(tmp_path / "mel.npy"), "-o", str(tmp_path), "--device", "cpu"]) == 0
    audio, rate = soundfile.read(tmp_path / "mel_synthesis.wav")
    assert (rate, snr(AUDIO, audio) > 60) == (16000, True)
    capsys.readouterr()
    assert main(["bench", str(bundle), "--shape", "1x4", "--device", "cpu", "--json"]) == 0
    assert all(row["snr_db"] > 90 for row in json.loads(capsys.readouterr().out)["bundles"][0]["rows"])
    assert main(["export", str(bundle), "--plugin", "-o", str(tmp_path / "plugin.onnx")]) == 2
    assert "no plugin for" in capsys.readouterr().err


def test_triton_serves_it(bundle, triton, tmp_path):
    from tests.serve.support import open_stream, serving, tensors  # Only this test needs Triton's client.

    with serving(bundle, tmp_path, **triton[1]) as server, server.client() as client:
        assert snr(AUDIO[None], client.infer("vocoder", tensors(MEL, seed=1)).as_numpy("audio")) > 70
        assert snr(AUDIO[None], np.concatenate(list(open_stream(client, tensors(MEL))), axis=1)) > 70
