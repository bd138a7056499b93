"""What `trtwave infer` makes of toolkits' mels, the formats that it writes, and writes that fail."""

import os
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import trtwave
from tests.audio import commands
from tests.audio.commands import MEL, MODEL, TONE, samples, written
from tests.audio.disks import full_disk
from tests.bundle.doubles import A10
from tests.support import random_inputs, snr
from trtwave.audio.wav import raw_samples
from trtwave.cli import workers
from trtwave.cli.infer_synthesis import Synthesis
from trtwave.cli.main import main
from trtwave.core import limits
from trtwave.runtime.inputs import EngineForm
from trtwave.runtime.vocoder import Vocoder

pytest_plugins = ["tests.bundle.fixtures"]

bundle, vocoder, folder, infer = commands.bundle, commands.vocoder, commands.folder, commands.infer


def test_the_utterances_of_a_file_are_named_by_their_keys(infer):
    np.savez("many.npz", **{"LJ001-0001": MEL.T, "speaker/two": MEL[:, :3].T})
    assert infer("many.npz", "a.npy") == 0
    assert samples("many_LJ001-0001") == samples("a")
    assert len(samples("many_speaker_two")) == 3 * 512


def test_the_toolkits_files_give_the_audio_of_the_plain_mel_with_no_warning(infer, shared, capsys):
    names = ["plain.npy", "kaldi.ark", "hdf5.h5", "one_array.npz", "numpy_in_torch.pt", "matlab.mat"]
    assert infer(*(shared / "cases/mels" / name for name in names), "--sigma", 0.1) == 0
    assert len({samples(Path(name).stem) for name in names}) == 1
    assert "warning" not in capsys.readouterr().err


def test_log10_draws_one_warning_and_mel_scale_converts_it(infer, shared, capsys):
    plain, log10 = shared / "cases/mels/plain.npy", shared / "cases/mels/log10.npy"
    assert infer(plain, log10, "--sigma", 0.1) == 0
    assert re.findall("warning: .*/(.*): .*log10.*--mel-scale log10", capsys.readouterr().err) == ["log10.npy"]
    assert infer(log10, "--mel-scale", "log10", "--sigma", 0.1) == 0
    assert "warning" not in capsys.readouterr().err
    assert snr(*(np.frombuffer(samples(stem), "<i2") for stem in ("plain", "log10"))) > 70


@pytest.mark.parametrize(("sigma", "status"), [(8, 0), (3e38, 2)])
def test_zero_padding_is_named_and_sigma_is_not_blamed(infer, shared, capsys, sigma, status):
    assert infer(shared / "cases/mels/zero_padded_batch.pt", "--sigma", sigma) == status
    lines = capsys.readouterr().err.splitlines()
    (padding,) = (index for index, line in enumerate(lines) if "padding" in line)
    assert re.search("The mel 1 ends in 60 frames of zero padding.*`lengths`", lines[padding])
    assert "sigma" not in "".join(lines[padding:])


def test_a_square_is_turned_by_its_content(infer, shared):
    np.save("upright.npy", np.load(shared / "cases/mels/plain.npy")[:, :80])
    assert infer(shared / "cases/mels/frames_by_bands_80x80.npy", "upright.npy", "--sigma", 0.1) == 0
    assert samples("frames_by_bands_80x80") == samples("upright")


@pytest.mark.parametrize(
    ("words", "turned"),
    [
        ("--frames-first", True),
        ("--bands-first", False),
        ("a.npy", False),
        ("t.npy", True),
        ("a.npy --frames-first", True),
    ],
)
def test_an_unclear_square_lies_as_the_flag_or_the_other_files_say(infer, vocoder, words, turned):
    square = random_inputs(MODEL.spec, 80)[0]
    np.save("square.npy", square)
    np.save("t.npy", MEL.T)
    assert infer("square.npy", *words.split()) == 0
    assert samples("square") == raw_samples(vocoder(EngineForm(mel=square.T if turned else square), seed=1))[0]


@pytest.mark.parametrize("others", [[], ["a.npy", "t.npy"]])
def test_a_square_that_nothing_decides_is_an_error_that_names_the_flags(infer, capsys, others):
    np.save("square.npy", random_inputs(MODEL.spec, 80)[0])
    np.save("t.npy", MEL.T)
    assert infer("square.npy", *others) == infer("a.npy", "--frames-first", "--bands-first") == 2
    assert re.search("error: square.npy: .*--frames-first or --bands-first", capsys.readouterr().err)
    assert len(written()) == len(others)


@pytest.mark.parametrize("frames", [1000, 20], ids=["one batch", "batches in flight"])
@pytest.mark.parametrize("many", [100, 2], ids=["threads", "processes"])
def test_on_a_gpu_files_share_batches_and_a_bad_one_spoils_no_other(
    machine, tiny_model, tiny_bundle, capsys, monkeypatch, many, frames
):
    monkeypatch.setattr("trtwave.cli.infer_synthesis._BATCH_SAMPLES", frames * tiny_model.spec.hop)
    monkeypatch.setattr(workers, "MANY_FILES", many)
    monkeypatch.setattr(workers, "WORKERS", 4)
    batches, mels = [], [random_inputs(tiny_model.spec, 6 + index, seed=index)[0] for index in range(12)]

    def load_on_gpu(*arguments, **options):
        """The pretend engine runs on the CPU, where `infer` would make no batches."""
        vocoder = trtwave.load(*arguments, **options)
        vocoder.device = 0
        return vocoder

    machine.gpu, vocode = A10, Synthesis._vocode_batch
    monkeypatch.setattr("trtwave.cli.infer.load", load_on_gpu)
    monkeypatch.setattr(Synthesis, "_vocode_batch", lambda self, items: batches.append(items) or vocode(self, items))
    mels[7][0, 0] = np.nan
    for index, mel in enumerate(mels):
        np.save(f"{index}.npy", mel)
    assert main(["infer", str(tiny_bundle), *(f"{index}.npy" for index in range(12)), "-o", "out", "--seed", "1"]) == 2
    printed, good = capsys.readouterr(), [index for index in range(12) if index != 7]
    assert printed.out.split() == [f"out/{index}_synthesis.wav" for index in good]
    assert "error: 7.npy: The mel holds NaN" in printed.err
    assert len(batches[0]) == (12 if frames == 1000 else 3)
    assert len(batches) > 4
    with trtwave.load(tiny_bundle) as vocoder:
        assert [samples(index) for index in good] == [raw_samples(vocoder(mels[index], seed=1))[0] for index in good]


def test_a_wav_that_would_pass_the_limit_is_refused_before_it_is_vocoded(infer, monkeypatch, capsys):
    monkeypatch.setattr(limits, "WAV_BYTES", 2 * 256 * 8999)
    monkeypatch.setattr(Vocoder, "stream", lambda *_, **__: pytest.fail("it was vocoded"))
    np.save("long.npy", np.tile(MEL, 1000))
    assert infer("long.npy") == 2
    assert "The WAV has 4,608,000 bytes" in capsys.readouterr().err


def test_a_voice_with_its_own_features_takes_no_recording_and_no_scale(infer, bundle, monkeypatch, capsys):
    monkeypatch.setattr(type(MODEL.spec), "takes_log_mel", False)
    soundfile.write("tone.wav", TONE, 22050)
    np.save("latent.npy", MEL + 20)
    assert infer("latent.npy", "--sigma", 0) == 0
    assert "looks like" not in capsys.readouterr().err
    assert infer("tone.wav") == infer("a.npy", "--mel-scale", "db") == 2
    assert main(["mel", "tone.wav", "-o", "out", "--bundle", str(bundle)]) == 2
    assert capsys.readouterr().err.count("its own acoustic model") == 3


def test_a_write_that_fails_keeps_the_old_wav_and_skips_nothing(infer, capsys):
    np.savez("two.npz", long=np.tile(MEL, 2), short=MEL)
    assert infer("two.npz") == 0
    before = samples("two_long")
    Path("out/two_short_synthesis.wav").unlink()
    with full_disk(len(before)):
        assert infer("two.npz", "a.npy") == 1
    assert "these failed: long. its output could not be written: out/two_long_synthesis.wav" in capsys.readouterr().err
    assert written() == ["a_synthesis.wav", "two_long_synthesis.wav", "two_short_synthesis.wav"]
    assert samples("two_long") == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_termination_leaves_no_partial_wav(bundle, number):
    np.save("long.npy", np.tile(MEL, 20_000))
    command = [sys.executable, "-m", "trtwave", "infer", bundle, "a.npy", "long.npy", "-o", "out", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": str(Path(trtwave.__file__).parents[1])}
    default = partial(signal.signal, number, signal.SIG_DFL)  # The suite may run under nohup.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment, preexec_fn=default
    ) as child:
        assert child.stdout.readline() == b"out/a_synthesis.wav\n"
        while child.poll() is None and len(written()) < 2:
            time.sleep(0.01)
        child.send_signal(number)
        assert b"Traceback" not in child.stderr.read()
    assert (child.returncode, written()) == (-number, ["a_synthesis.wav"])


@pytest.mark.parametrize(
    ("encoding", "subtype"), [("int16", "PCM_16"), ("float32", "FLOAT"), ("mulaw", "ULAW"), ("alaw", "ALAW")]
)
def test_a_file_and_a_stream_hold_the_librarys_audio_at_any_rate_and_encoding(
    infer, bundle, vocoder, capsysbinary, encoding, subtype
):
    options = ["--output-rate", "7999", "--encoding", encoding, "--sigma", "0.1"]
    expected = vocoder(MEL[:, :7], sigma=0.1, seed=1, sample_rate=7999, encoding=encoding)
    np.save("a.npy", MEL[:, :7])
    assert infer("a.npy", *options) == 0
    info, data = soundfile.info("out/a_synthesis.wav"), Path("out/a_synthesis.wav").read_bytes()
    assert (info.samplerate, info.subtype, info.frames) == (7999, subtype, expected.size)
    assert data.partition(b"data")[2][4:][: expected.nbytes] == expected.tobytes()
    assert int.from_bytes(data[4:8], "little") == len(data) - 8
    assert b"warning" not in capsysbinary.readouterr().err
    assert main(["infer", str(bundle), "a.npy", "--stream", "--seed", "1", "--device", "cpu", *options]) == 0
    assert capsysbinary.readouterr().out == expected.tobytes()


def test_a_mel_past_the_profile_is_resampled_without_seams_and_floats_are_not_clipped(infer, vocoder, capsys):
    mel = np.tile(MEL, 40)
    np.save("long.npy", mel)
    assert infer("long.npy", "--output-rate", 48000, "--encoding", "float32", "--sigma", 8) == 0
    audio = soundfile.read("out/long_synthesis.wav")[0]
    assert snr(soxr.resample(vocoder(mel, sigma=8, seed=1), 22050, 48000), audio) > 80
    assert (audio.max() > 1, "clipped" in capsys.readouterr().err) == (True, False)


def test_sampling_rate_relabels_and_warns_when_that_changes_the_pitch(infer, vocoder, capsys):
    assert infer("a.npy", "--sampling-rate", 22050) == 0
    assert "pitch" not in capsys.readouterr().err
    assert infer("a.npy", "--sampling-rate", 11025, "--output-rate", 8000, "--encoding", "float32") == 0
    assert re.search("warning: .*pitch.*12.0 semitones lower.*--output-rate 11025", capsys.readouterr().err)
    assert snr(soxr.resample(vocoder(MEL, seed=1), 11025, 8000), soundfile.read("out/a_synthesis.wav")[0]) > 80
