"""Forks' checkpoints, from the command line to audio."""

import json
import warnings

import numpy as np
import pytest
import torch

import trtwave
from tests.models.waveglow.forms import module_tree, state_dict
from tests.support import random_inputs, random_model, snr
from trtwave.audio.settings import MelSettings
from trtwave.cli.main import main
from trtwave.errors import TrtwaveWarning
from trtwave.models.registry import load_checkpoint

CPU_FP32 = ["--arch", "cpu", "--precision", "fp32", "--opt-shape", "1x8", "--max-shape", "2x64"]


@pytest.fixture
def cases(shared):
    return shared / "cases/checkpoints"


@pytest.fixture
def build(tmp_path, capsys):
    """Builds `tmp_path / "bundle"`, and returns all that was printed, with runs of spaces as one."""

    def run(checkpoint, *flags, out="bundle"):
        assert main(["build", str(checkpoint), "-o", str(tmp_path / out), *CPU_FP32, *map(str, flags)]) == 0
        return " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("hop200_16khz", ["--sampling-rate", "16000"]),
        ("hop200_state_dict", ["--hop", "200", "--sampling-rate", "16000"]),
        ("hop275", ["--sampling-rate", "22050"]),
        ("dilations_1248_1248", ["--hop", "256", "--dilations", "1,2,4,8,1,2,4,8"]),
        ("aliased_tensors", ["--hop", "256"]),
        ("overflows_fp16", ["--hop", "256"]),
    ],
)
def test_each_fork_gives_the_audio_of_its_own_code(cases, build, tmp_path, name, flags):
    build(cases / f"{name}.pt", *flags)
    case = np.load(cases / f"{name}.npz")
    with trtwave.load(tmp_path / "bundle", device="cpu") as vocoder, warnings.catch_warnings():
        warnings.simplefilter("ignore", TrtwaveWarning)  # These mels are random numbers.
        audio, length = vocoder(case["mel"], z=case["z"]), case["audio"].shape[-1]
        assert audio.shape[-1] == case["mel"].shape[-1] * vocoder.spec.hop
    assert snr(case["audio"], audio[..., :length]) >= 90
    assert not audio[..., length:].any()


@pytest.mark.parametrize(
    ("name", "flags"), [("hop200_16khz", []), ("hop200_state_dict", []), ("hop200_state_dict", ["--hop", "200"])]
)
def test_a_fork_of_another_hop_is_not_built_without_its_rate(cases, tmp_path, capsys, name, flags):
    assert main(["build", str(cases / f"{name}.pt"), "-o", str(tmp_path / "bundle"), *CPU_FP32, *flags]) == 2
    assert "--sampling-rate" in capsys.readouterr().err
    assert not (tmp_path / "bundle").exists()


def test_a_config_with_other_names_is_read(cases):
    assert load_checkpoint(cases / "config_other_names.pt").mel == MelSettings(24000, bands=8, fmin=80, fmax=12000)


def test_the_average_beside_a_model_is_named_and_can_be_chosen(cases, capsys):
    described = []
    for flags in [], ["--weights-key", "model"], ["--weights-key", "ema"]:
        assert main(["inspect", str(cases / "ema_beside_model.pt"), "--json", *flags]) == 0
        out, err = capsys.readouterr()
        assert ("under 'ema' and 'model'. Taking 'model'" in " ".join(err.split())) == (not flags)
        described.append(json.loads(out)["weight_hash"])
    assert described[0] == described[1] != described[2]


def test_build_and_inspect_say_what_was_read_given_and_assumed(build, tmp_path, capsys):
    torch.save(module_tree(random_model(4, 5, 2, (8,))), checkpoint := tmp_path / "voice.pt")
    printed = build(checkpoint, "--mel-fmax", 7600)
    assert main(["inspect", str(tmp_path / "bundle")]) == 0
    for text in printed, " ".join(capsys.readouterr().out.split()), build(tmp_path / "bundle", out="copy"):
        assert "sample rate 22050 Hz assumed (--sampling-rate)" in text
        assert "filters up to 7600 Hz given (--mel-fmax)" in text
        assert "hop 256 samples read from the checkpoint: upsample.stride (--hop)" in text

    (tmp_path / "train.yaml").write_text("audio: {sample_rate: 16000, hop_size: 256}")
    printed = build(checkpoint, "--config", tmp_path / "train.yaml")
    assert "sample rate 16000 Hz read from train.yaml: audio.sample_rate" in printed
    assert "warning" not in printed
    with trtwave.load(tmp_path / "bundle", device="cpu") as vocoder:
        assert vocoder.sample_rate == 16000


@pytest.mark.parametrize(("hop", "dilations"), [(275, (1, 2, 4)), (300, (1, 40, 3))])
def test_other_hops_and_dilations_are_split_batched_and_streamed_without_seams(build, tmp_path, hop, dilations):
    model = random_model(4, 5, 3, (8, 6), hop=hop, dilations=() if dilations == (1, 2, 4) else dilations)
    torch.save(state_dict(model), tmp_path / "voice.pt")
    build(tmp_path / "voice.pt", "--hop", hop, "--sampling-rate", 24000, "--dilations", ",".join(map(str, dilations)))
    mel, reference = random_inputs(model.spec, 149)[0], model.reference()

    def assert_whole(audio, frames=149):
        expected = reference.infer(mel[:, :frames], **model.spec.draw(7, 0.6, frames))
        assert snr(expected, audio) >= 80
        assert np.square(audio - expected).reshape(-1, hop).mean(1).max() <= np.square(expected).mean() * 1e-7

    with trtwave.load(tmp_path / "bundle", device="cpu") as vocoder, warnings.catch_warnings():
        warnings.simplefilter("ignore", TrtwaveWarning)
        options, lengths = {"sigma": 0.6, "seed": 7}, (1, 3, 3, 13, 63, 64, 65)
        assert_whole(vocoder(mel, **options))
        assert_whole(vocoder(mel, z=model.spec.draw(7, 0.6, 149)["z"]))
        for frames, audio in zip(lengths, vocoder([mel[:, :n] for n in lengths], sigma=0.6, seed=[7] * 7), strict=True):
            assert_whole(audio, frames)
        denoised = vocoder(mel, denoise=0.1, **options)
        for size in 1, 5, 37:
            pieces = np.split(mel, range(size, 149, size), axis=1)
            assert_whole(np.concatenate(list(vocoder.stream(pieces, **options))))
            with vocoder.open_stream(denoise=0.1, **options) as live:
                assert snr(denoised, np.concatenate([*map(live.push, pieces), live.finish()])) >= 80
