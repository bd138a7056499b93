"""`trtwave infer`, as its users type it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import trtwave
from tests.audio import commands
from tests.audio.commands import MEL, MODEL, TONE, samples, written
from tests.bundle.doubles import A10
from tests.support import random_inputs, random_model, snr
from trtwave.audio.wav import raw_samples
from trtwave.cli.main import main
from trtwave.core import limits

pytest_plugins = ["tests.bundle.fixtures"]

bundle, vocoder, folder, infer = commands.bundle, commands.vocoder, commands.folder, commands.infer


def test_every_form_of_mel_file_gives_the_librarys_audio(infer, vocoder, capsys):
    np.save("batch axis.npy", MEL[None].astype(np.float64))
    np.save("transposé.npy", MEL.T)
    torch.save(torch.tensor(MEL), "b.wav.pt")
    torch.save(torch.tensor(MEL)[None], "old.pt", _use_new_zipfile_serialization=False)
    torch.save(torch.nn.Parameter(torch.tensor(MEL)), "no-suffix")
    inputs = ["a.npy", "batch axis.npy", "transposé.npy", "b.wav.pt", "old.pt", "no-suffix"]
    assert infer(*inputs, "--denoise", 0.1) == 0
    stems = ["a", "batch axis", "transposé", "b.wav", "old", "no-suffix"]
    assert capsys.readouterr().out.splitlines() == [f"out/{stem}_synthesis.wav" for stem in stems]
    assert {samples(stem) for stem in stems} == {raw_samples(vocoder(MEL, seed=1, denoise=0.1))[0]}


def test_a_mel_saved_on_a_gpu_is_read_without_torch(bundle, shared):
    script = "import sys; from trtwave.cli.main import main; sys.modules['torch'] = None; sys.exit(main())"
    mel = shared / "speech/saved_on_gpu.pt"
    subprocess.run([sys.executable, "-c", script, "infer", bundle, mel, "-o", "out"], check=True)
    assert len(samples("saved_on_gpu")) == 2 * 256 * torch.load(mel, map_location="cpu").shape[-1]


def test_a_file_that_holds_a_batch_gives_a_wav_for_each(infer):
    np.save("two.npy", np.stack([MEL[:, ::-1], MEL]))
    assert infer("two.npy", "a.npy") == 0
    assert samples("two_0") != samples("two_1") == samples("a")


def test_an_input_that_cannot_be_reached_does_not_stop_the_others(infer, capsys):
    assert infer("x" * 300, "a.npy") == 2
    assert "File name too long" in capsys.readouterr().err
    assert written() == ["a_synthesis.wav"]


def test_an_empty_utterance_does_not_spoil_its_file(infer, bundle, capsys):
    np.savez("three.npz", first=MEL, empty=MEL[:, :0], last=MEL)
    assert infer("three.npz") == 2
    assert "these failed: empty." in capsys.readouterr().err
    assert written() == ["three_first_synthesis.wav", "three_last_synthesis.wav"]
    assert main(["verify", str(bundle), "--device", "cpu", "--mel", "three.npz"]) == 2
    assert "three.npz[empty]: The mel has 0 frames" in (out := capsys.readouterr().out)
    assert "2 of 2 passed" in out


def test_the_bad_utterances_of_a_batch_are_named_and_the_others_are_written(infer, capsys):
    np.save("four.npy", np.stack([MEL, MEL * np.nan, MEL, MEL * np.inf]))
    assert infer("four.npy", "a.npy") == 2
    assert "four.npy: Of its utterances 0 to 3, these failed: 1, 3. The mel holds NaN" in capsys.readouterr().err
    assert written() == ["a_synthesis.wav", "four_0_synthesis.wav", "four_2_synthesis.wav"]
    assert samples("four_2") == samples("a")


def test_a_mel_past_the_profile_is_written_whole(infer, vocoder):
    mel = np.tile(MEL, 40)
    np.save("long.npy", mel)
    assert infer("long.npy") == 0
    assert snr(vocoder(mel, seed=1), np.frombuffer(samples("long"), "<i2") / 32768) > 70


def test_bad_files_are_reported_by_name_and_the_others_are_written(infer, capsys):
    late_nan = np.tile(MEL, 40)
    late_nan[0, -1] = np.nan
    np.save("nan.npy", late_nan)
    np.save("bands.npy", np.zeros((128, 9), np.float32))
    np.save("objects.npy", np.array([{"mel": MEL}]))
    np.savez("several.npz", pitch=MEL[0], energy=MEL[1])
    torch.save({"conv.weight": torch.tensor(MEL)}, "dict.pt")
    np.lib.format.open_memmap("huge.npy", "w+", np.float16, (4, 80, limits.MEL_FRAMES))  # sparse on disk
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-9])
    Path("page.pt").write_text("<html>")
    Path("empty.npy").touch()
    Path("text.wav").write_text("not a recording")
    soundfile.write("silent.wav", np.zeros(0), 22050)
    soundfile.write("instant.wav", np.zeros(1), 48000)
    causes = {
        "nan.npy": "NaN",
        "bands.npy": "80 bands",
        "objects.npy": "Python objects",
        "several.npz": "pitch [9], energy [9]",
        "dict.pt": "checkpoint",
        "huge.npy": "limit",
        "cut.npy": "cut short",
        "page.pt": "HTML",
        "empty.npy": "empty",
        "text.wav": "WAV or FLAC",
        "silent.wav": "no samples",
        "instant.wav": "no samples",
        "missing.npy": "No such file",
        ".": "folder",
    }
    assert infer(*causes, "a.npy") == 2
    *errors, summary = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error:")]
    for error, (name, cause) in zip(errors, causes.items(), strict=True):
        assert error.startswith(f"error: {name}: ")
        assert cause in error.removeprefix(f"error: {name}: ")
    assert "14 of 15" in summary
    assert written() == ["a_synthesis.wav"]


def test_overflow_is_an_error_and_no_wav_is_written(infer, capsys):
    assert infer("a.npy", "--sigma", 3e38) == 1
    assert "overflow" in capsys.readouterr().err
    assert written() == []


def test_samples_beyond_full_scale_saturate_and_are_counted(infer, vocoder, capsys):
    assert infer("a.npy", "--sigma", 8) == 0
    audio, pcm = vocoder(MEL, sigma=8, seed=1), np.frombuffer(samples("a"), "<i2")
    assert (set(pcm[audio > 1]), set(pcm[audio < -1])) == ({32767}, {-32768})
    assert f"a.npy: {np.sum(np.abs(audio) > 1):,} samples were beyond 1.0" in capsys.readouterr().err


def test_a_doubtful_mel_is_named_in_its_warning(infer, capsys):
    np.save("db.npy", MEL * 8.686)
    assert infer("db.npy") == 0
    assert "warning: db.npy: The mel runs from" in capsys.readouterr().err


def test_inputs_with_one_name_overwrite_neither_each_other_nor_an_input(infer, capsys):
    Path("out").mkdir()
    torch.save(torch.tensor(MEL[:, :2]), "a.pt")
    np.save("a_2.npy", MEL[:, :3])
    np.save("b.npy", MEL[:, :4])
    soundfile.write("out/b_synthesis.wav", TONE, 22050)
    assert infer("a.npy", "a.pt", "a_2.npy", "b.npy", "out/b_synthesis.wav") == 0
    assert [len(samples(stem)) // 512 for stem in ("a", "a_3", "a_2", "b_2")] == [9, 2, 3, 4]
    assert len(samples("b")) == 2 * TONE.size
    assert "a.pt: a_synthesis.wav belongs to another file, so this is a_3_synthesis.wav" in capsys.readouterr().err


def test_stream_writes_pcm_and_nothing_else_to_standard_output(bundle, vocoder, capsysbinary):
    mel = np.tile(MEL, 12)
    np.save("long.npy", mel)
    assert main(["infer", str(bundle), "long.npy", "a.npy", "--stream", "--seed", "1", "-d", "0.1"]) == 0
    expected = np.concatenate(vocoder([mel, MEL], seed=1, denoise=0.1))
    assert snr(expected, np.frombuffer(capsysbinary.readouterr().out, "<i2") / 32768) > 70


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no input"),
        (["a.npy", "--sigma", "nan"], "sigma is nan"),
        (["a.npy", "--sampling_rate", "0"], "sampling rate is 0"),
        (["a.npy", "--output-rate", "8"], "--output-rate is 8"),
        (["a.npy", "--is_fp16"], "goes with -w"),
        (["-f", "a.npy"], "not text"),
        (["-f", os.devnull], "is empty"),
        (["-f", "/dev/zero"], f"limit of {limits.FILE_LIST_BYTES:,}"),
        (["-f", "missing.txt"], "No such file"),
    ],
)
def test_a_bad_command_is_refused_before_any_work(infer, capsys, words, message):
    assert infer(*words) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_nvidias_command_line_builds_once_for_each_content_and_has_its_defaults(vocoder, monkeypatch, capsys):
    def run(*more):
        reader, writer = os.pipe()
        os.write(writer, b"a.npy\n")
        os.close(writer)
        words = ["infer", "-f", f"/dev/fd/{reader}", "-w", "voice.safetensors", "-o", "out", "--seed", "1"]
        assert main([*words, "--device", "cpu", *more]) == 0
        os.close(reader)
        return capsys.readouterr().err

    monkeypatch.setenv("TRTWAVE_CACHE", "cache")
    MODEL.save(Path("voice.safetensors"))
    assert "Building for cpu" in run()
    assert samples("a") == raw_samples(vocoder(MEL, sigma=1.0, seed=1))[0]
    assert "Building" not in run("--sigma", "0.6", "--denoiser_strength", "0.1", "--sampling_rate", "8000")
    assert samples("a", 8000) == raw_samples(vocoder(MEL, seed=1, denoise=0.1))[0]
    assert "onnxruntime fp16" in run("-s", "0.6", "--is_fp16", "-d", "0.1", "--sampling_rate", "22050")
    random_model(bands=80, seed=1).save(Path("voice.safetensors"))
    assert "Building" in run()
    assert samples("a") != raw_samples(vocoder(MEL, sigma=1.0, seed=1))[0]


def test_the_memory_limit_reaches_the_engine(tiny_bundle, tiny_model, machine, capsys):
    machine.gpu = A10
    np.save("a.npy", random_inputs(tiny_model.spec, 2)[0])
    words = ["infer", str(tiny_bundle), "a.npy", "-o", "out", "--memory-limit"]
    assert main([*words, "1.5G"]) == main([*words, "600MiB"]) == 0
    assert [limit for _, limit in machine.opened] == [3 << 29, 600 << 20]
    for unclear in "600", "0G", "lots":
        assert main([*words, unclear]) == 2
        assert "as in 2G" in capsys.readouterr().err


def test_a_checkpoint_on_a_gpu_says_what_leaving_out_is_fp16_costs(tiny_model, machine, capsys):
    machine.gpu = A10
    tiny_model.save(Path("voice.safetensors"))
    np.save("a.npy", random_inputs(tiny_model.spec, 2)[0])
    words = ["infer", "a.npy", "-w", "voice.safetensors", "-o", "out"]
    assert main([*words, "--backend", "cuda"]) == 2
    assert "Add --is_fp16" in capsys.readouterr().err
    assert not machine.jobs
    assert main([*words, "--backend", "tensorrt"]) == 0
    assert re.search("warning: .*fp32.*cuda back end.*CPU.*--is_fp16", capsys.readouterr().err)


def test_a_recording_is_taken_directly(infer, capsys):
    soundfile.write("tone.wav", TONE, 22050)
    assert main(["mel", "tone.wav", "-o", "mels"]) == 0
    Path("mels/tone.npy").rename("of-tone.npy")
    assert np.array_equal(np.load("of-tone.npy"), trtwave.mel(soundfile.read("tone.wav", dtype="int16")[0]))
    assert infer("tone.wav", "of-tone.npy") == 0
    assert samples("tone") == samples("of-tone")
    assert "converted" not in capsys.readouterr().err


def test_options_override_a_bundles_mel_settings(bundle, capsys):
    soundfile.write("tone.wav", TONE, 22050, "FLOAT")
    words = ["mel", "tone.wav", "a.npy", "-o", "mels", "--bundle", str(bundle)]
    assert main([*words, "--hop-length", "100", "--style", "hifigan"]) == 2
    assert np.array_equal(np.load("mels/tone.npy"), trtwave.mel(TONE, "hifigan", hop=100))
    assert "a.npy: this is already a mel" in capsys.readouterr().err
