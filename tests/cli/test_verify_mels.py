import json
import weakref

import numpy as np
import pytest
import soundfile
import torch
from matplotlib.image import imread

from tests.bundle.doubles import A10, build_small
from tests.graph.decoders import made
from tests.support import random_inputs, random_model, snr
from trtwave.audio.mel import mel_with
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.pack import pack
from trtwave.cli.main import main
from trtwave.models.decoder.model import Decoder
from trtwave.models.reference import setting
from trtwave.models.workload import speech, stretch
from trtwave.verify.expected import TorchModels
from trtwave.verify.fp16 import HalfModel

pytest_plugins = ["tests.bundle.fixtures"]

SPEECH = speech(5)[:, 40:]


@pytest.fixture
def verify(tiny_bundle, capsys):
    def run(*words):
        status = main(["verify", str(tiny_bundle), "--json", "--mel", *map(str, words)])
        report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        assert report["passed"] == (status == 0)
        return status, report["files"]

    return run


@pytest.fixture
def save(tmp_path):
    def run(name, mel):
        np.save(tmp_path / name, mel)
        return tmp_path / f"{name}.npy"

    return run


def test_the_figures_and_the_saved_audio_are_those_of_the_fault(
    machine, tiny_model, tiny_bundle, verify, save, tmp_path
):
    def click_in_30_frames(executor, segments):
        if segments[0].frames == 30:
            segments[0].out[7 * 256 : 8 * 256] *= 0.5

    machine.gpu, machine.fault = A10, click_in_30_frames
    paths = [save(f"mel{frames}", SPEECH[:, :frames]) for frames in (20, 30)]
    status, (worst, best) = verify(*paths, "--sigma", "0.8", "--save-audio", tmp_path / "worst")
    assert (status, worst["file"], best["failure"]) == (1, str(paths[1]), None)
    assert "frame 8 of 30" in worst["failure"]

    right = tiny_model.reference().infer(SPEECH[:, :30], **tiny_model.spec.draw(0, 0.8, 30))
    wrong, settings = right.copy(), Bundle.open(tiny_bundle).manifest.mel
    wrong[7 * 256 : 8 * 256] *= 0.5
    assert worst["snr_db"] == pytest.approx(snr(right, wrong), abs=0.05)
    assert worst["worst_frame_db"] == pytest.approx(-snr(right, wrong) + 10 * np.log10(30), abs=0.05)
    distance = np.abs(mel_with(right, settings) - mel_with(wrong, settings)).mean()
    assert worst["log_mel_distance"] == pytest.approx(distance, rel=0.02)
    assert worst["headroom_db"] == pytest.approx(20 * np.log10(65504 / np.abs(SPEECH[:, :30]).max()))
    for kind, audio in (("reference", right), ("engine", wrong)):
        assert snr(audio, soundfile.read(tmp_path / f"worst/1-mel30.{kind}.wav")[0]) > 50
    assert imread(tmp_path / "worst/1-mel30.png").std() > 0.1


def test_a_file_that_overflows_comes_first_and_memory_stays_flat(verify, save, monkeypatch):
    launch, waits, alive = TorchModels.launch, [], []

    def counted(models, given):
        alive.append(sum(wait() is not None for wait in waits))
        result = launch(models, given)
        waits.append(weakref.ref(result))
        return result

    monkeypatch.setattr(TorchModels, "launch", counted)
    paths = [save(f"mel{index}", SPEECH[:, index : index + 60]) for index in range(12)]
    paths.insert(6, save("planted", SPEECH[:, :60] * 1e4))
    status, rows = verify(*paths)
    assert (status, len(rows), len(waits)) == (1, 13, 13)
    assert rows[0]["file"].endswith("planted.npy")
    assert "layer mel/cast overflows fp16" in rows[0]["failure"]
    assert rows[0]["headroom_db"] < 0
    assert not any(row["failure"] for row in rows[1:])
    assert [row["snr_db"] for row in rows[1:]] == sorted(row["snr_db"] for row in rows[1:])
    # Two files are being scored, one has just been, and the planted one's error holds it until garbage is collected.
    assert max(alive) <= 4


def test_recordings_batches_and_transposed_mels_are_read(verify, save, tmp_path):
    soundfile.write(tmp_path / "tone.flac", 0.3 * np.sin(np.arange(4000) / 9), 16000)
    batch = save("batch", np.stack([SPEECH[:, :20], SPEECH[:, 20:40]]))
    status, rows = verify(tmp_path / "tone.flac", batch, save("turned", SPEECH[:, :20].T.astype(np.float64)))
    found = {(row["file"].rpartition("/")[2], row["utterance"]): row for row in rows}
    assert (status, len(found), found["tone.flac", None]["frames"]) == (0, 4, 22)
    assert found["turned.npy", None]["snr_db"] == found["batch.npy", "0"]["snr_db"]


def test_a_long_mel_is_compared_in_windows_that_leave_no_seam(tiny_model, monkeypatch):
    monkeypatch.setattr("trtwave.verify.expected._WINDOW", 16)
    mel, _ = random_inputs(tiny_model.spec, 50)
    expected = TorchModels(tiny_model, "cpu", 0.6).launch([{"mel": mel}])(0)
    whole = tiny_model.reference().infer(mel, **tiny_model.spec.draw(0, 0.6, 50))
    assert snr(whole, expected.case.audio[0]) > 110
    assert snr(whole, expected.half) > 50


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_utterances_that_run_together_get_what_each_gets_alone(device, monkeypatch):
    monkeypatch.setattr("trtwave.verify.expected._WINDOW", 40)
    model = random_model(channels=8, layers=9, widths=(8, 6))  # Its last layer reads 8 frames to each side.
    mels = [{"mel": np.array(SPEECH[:, frames : 2 * frames])} for frames in (9, 1, 12, 50, 3)]
    mels[2]["mel"] *= 1e5  # Its infinities must not reach a neighbour.
    models = TorchModels(model, device, 0.6)
    models.room = 1000
    together = models.launch(mels)
    models.room = 1
    assert [together(index).headroom.overflows for index in range(5)] == [False, False, True, False, False]
    for index in 0, 1, 3, 4:
        found, alone = together(index), models.launch([mels[index]])(0)
        assert (
            snr(
                model.reference().infer(**mels[index], **model.spec.draw(0, 0.6, found.case.shape.frames)),
                found.case.audio[0],
            )
            > 110
        )
        assert snr(alone.half, found.half) > 70
        assert found.headroom == (pytest.approx(alone.headroom.peak, rel=2e-3), alone.headroom.layer)


def test_a_decoders_noise_does_not_depend_on_the_utterances_before():
    module = made("Codec")
    model = Decoder.from_module(module, module.example(20))
    assert model.spec.noise
    models = TorchModels(model, "cpu", 1.0)
    for frames in 9, 20, 4:
        inputs = stretch(model.spec, model.example(), frames)
        alone = model.reference().infer(**inputs, **model.spec.draw(0, 1.0, frames))
        assert snr(alone, models.launch([inputs])(0).case.audio[0]) > 110


def test_files_that_run_together_keep_their_own_rows(verify, save, monkeypatch):
    paths = [save(f"mel{frames}", SPEECH[:, frames : 2 * frames]) for frames in (7, 30, 11, 19)]
    paths += [save("batch", np.stack([SPEECH[:, :20], SPEECH[:, :20] * np.nan, SPEECH[:, 20:40]])), "absent.npy"]

    def figures():
        return {(row["file"], row["utterance"], row["frames"]): row["snr_db"] for row in verify(*paths)[1]}

    alone = figures()
    monkeypatch.setattr(TorchModels, "room", property(lambda _: 40, lambda *_: None), raising=False)
    assert len(alone) == 8
    assert figures() == pytest.approx(alone, abs=0.05)


def test_the_reference_never_rounds_to_tf32(tiny_model):
    matmul, seen = torch.backends.cuda.matmul, []
    models = TorchModels(tiny_model, "cpu", 0.6)
    models._reference.register_forward_hook(lambda *_: seen.append(matmul.fp32_precision))
    with setting(matmul, "fp32_precision", "tf32"):
        models.launch([{"mel": SPEECH[:, :4]}])
        assert (seen, matmul.fp32_precision) == (["ieee"], "tf32")


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_only_fp16_engines_are_judged_by_a_reference_in_tf32_terms(tiny_model, precision, save, tmp_path, monkeypatch):
    asked, root = [], build_small(tiny_model, tmp_path / "bundle", precision=precision).bundle.root
    monkeypatch.setattr("trtwave.verify.tf32_terms.is_quicker", lambda *_: asked.append(1))
    assert main(["verify", str(root), "--device", "cpu", "--mel", str(save("mel", SPEECH[:, :9]))]) == 0
    assert bool(asked) == (precision == "fp16")


def test_the_reference_fills_in_no_bias_channel_by_channel(tiny_model):
    models = TorchModels(tiny_model, "cpu", 0.6)
    with torch.profiler.profile() as profile:
        models.launch([{"mel": SPEECH[:, :4]}])
    calls = [each.name for each in profile.events()]
    assert (calls.count("aten::slow_conv_dilated2d"), calls.count("aten::baddbmm")) == (0, 4)


def test_bad_files_do_not_stop_the_rest_and_never_pass(tiny_bundle, save, tmp_path, capsys):
    good, nan = save("good", SPEECH[:, :9]), save("nan", np.full((5, 9), np.nan, np.float32))
    command = ["verify", str(tiny_bundle), "--device", "cpu", "--mel", str(tmp_path / "absent.npy"), str(good)]
    assert main(command) == 2
    out = capsys.readouterr().out
    assert "NOT READ" in out.splitlines()[1]
    assert "onnxruntime fp16 on CPU: 1 of 1 passed, at 35 dB.\nThe CPU computes in fp32." in out
    assert main([*command, str(nan), "--save-audio", str(tmp_path / "worst")]) != 0
    assert "NaN" in capsys.readouterr().out
    assert not list(tmp_path.glob("worst/*nan*"))


def test_a_full_gpu_is_an_error_of_one_line(tiny_bundle, save, monkeypatch, capsys):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(HalfModel, "launch", full)
    assert main(["verify", str(tiny_bundle), "--mel", str(save("mel", SPEECH[:, :9]))]) == 1
    assert "mel.npy: The GPU has too little free memory" in capsys.readouterr().err


def test_on_the_cpu_fp16_arithmetic_must_meet_the_threshold_too(verify, save):
    _, (row,) = verify(save("mel", SPEECH[:, :20]))
    status, (row,) = verify(row["file"], "--min-snr", row["snr_db"] - 0.01)
    assert status == 1
    assert row["failure"].startswith(f"in fp16 arithmetic the SNR is {row['fp16_snr_db']:.1f} dB")


def test_a_mel_in_another_convention_draws_one_warning_that_names_its_file(tiny_bundle, save, capsys):
    path = save("decibels", SPEECH[:, :20] * 20 / np.log(10))
    main(["verify", str(tiny_bundle), "--device", "cpu", "--mel", str(path)])
    assert capsys.readouterr().err.count(f"warning: {path}: The mel") == 1


@pytest.mark.parametrize("flags", ["--sigma 0", "--save-audio out", "--full --mel a.npy", "--sigma -1 --mel a.npy"])
def test_flags_that_do_not_fit_are_refused(tiny_bundle, capsys, flags):
    assert main(["verify", str(tiny_bundle), *flags.split()]) == 2
    assert flags.split()[0].lstrip("-") in capsys.readouterr().err


def test_a_packed_bundle_says_that_it_lacks_the_reference(tiny_bundle, tmp_path, capsys):
    packed = pack(Bundle.open(tiny_bundle), tmp_path / "packed", [None])
    assert main(["verify", str(packed.root), "--mel", "a.npy"]) == 2
    assert "needs the full weights" in capsys.readouterr().err
