"""`trtwave mel`, as its users type it."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import trtwave
from tests.audio.disks import full_disk
from tests.support import snr
from trtwave.cli import workers
from trtwave.cli.main import main

TONE = 0.3 * np.sin(np.arange(4410) * 0.2) * np.hanning(4410)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written():
    return sorted(path.name for path in Path("out").iterdir())


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype", "notice"),
    [
        ("t.wav", 44100, 1, "PCM_16", "44,100 Hz"),
        ("t.wav", 22050, 2, "PCM_16", "stereo"),
        ("t.wav", 22050, 1, "PCM_24", "24-bit"),
        ("t.wav", 22050, 1, "FLOAT", "float"),
        ("t.flac", 22050, 1, "PCM_16", "FLAC"),
    ],
)
def test_other_recordings_are_converted_with_a_notice(capsys, name, rate, channels, subtype, notice):
    gains = [1] if channels == 1 else [0.5, 1.5]
    soundfile.write(name, np.outer(soxr.resample(TONE, 22050, rate), gains), rate, subtype)
    assert main(["mel", name, "-o", "mels"]) == 0
    assert notice in capsys.readouterr().err
    assert snr(np.exp(trtwave.mel(TONE)), np.exp(np.load("mels/t.npy"))) > 50


def test_a_recording_is_empty_only_if_it_resamples_to_nothing(capsys):
    for size in range(3):
        soundfile.write(f"{size}.wav", np.zeros(size), 48000)
    assert main(["mel", "0.wav", "1.wav", "2.wav", "-o", "out"]) == 2
    assert (written(), capsys.readouterr().err.count("no samples")) == (["2.npy"], 2)


def test_a_recording_that_was_cut_short_is_an_error(capsys):
    soundfile.write("tone.wav", TONE, 22050)
    os.truncate("tone.wav", 3000)
    assert main(["mel", "tone.wav", "-o", "mels"]) == 2
    assert "tone.wav: The recording is shorter than its header says" in capsys.readouterr().err


@pytest.mark.parametrize(("gains", "cancels"), [([1, -0.9], True), ([1, 0], False), ([0, 0], False), ([1], False)])
def test_of_channels_that_cancel_the_loudest_is_used(capsys, gains, cancels):
    soundfile.write("tone.wav", np.outer(TONE, gains), 22050, "FLOAT")
    assert main(["mel", "tone.wav", "-o", "mels"]) == 0
    assert ("opposite phase" in capsys.readouterr().err) == cancels
    expected = trtwave.mel(TONE * (1 if cancels else np.mean(gains)))
    np.testing.assert_allclose(np.load("mels/tone.npy"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("words", "rate", "given"),
    [
        (["--style", "hifigan"], 22050, {"style": "hifigan"}),
        (["--style", "kaldi"], 16000, {"style": "kaldi"}),
        (
            ["--style", "kaldi", "--sampling-rate", "8000", "--n-mels", "23"],
            8000,
            {"style": "kaldi", "sample_rate": 8000, "bands": 23},
        ),
    ],
)
def test_a_style_gives_what_it_does_in_python(words, rate, given):
    soundfile.write("tone.wav", TONE, rate, "FLOAT")
    assert main(["mel", "tone.wav", "-o", "out", *words]) == 0
    assert np.array_equal(np.load("out/tone.npy"), trtwave.mel(TONE, **given))


def test_settings_that_contradict_each_other_are_an_error(capsys):
    assert main(["mel", "tone.wav", "-o", "out", "--sampling-rate", "8000"]) == 2
    assert "fmax <= sample_rate / 2" in capsys.readouterr().err


def test_a_disk_that_fills_in_the_last_bytes_keeps_the_good_file(capsys):
    soundfile.write("tone.wav", TONE, 22050)
    assert main(["mel", "tone.wav", "-o", "out"]) == 0
    before = Path("out/tone.npy").read_bytes()
    with full_disk(len(before) - 10):
        assert main(["mel", "tone.wav", "-o", "out"]) == 1
    assert "could not be written: out/tone.npy" in capsys.readouterr().err
    assert (written(), Path("out/tone.npy").read_bytes()) == (["tone.npy"], before)


def test_processes_report_as_threads_do(monkeypatch, capsys):
    soundfile.write("a.wav", TONE, 22050)
    soundfile.write("b.flac", np.outer(TONE, [1, -1]), 22050)
    Path("c.wav").write_text("no recording")
    monkeypatch.setattr(workers, "WORKERS", 4)
    found = []
    for many in 100, 2:
        monkeypatch.setattr(workers, "MANY_FILES", many)
        assert main(["mel", "a.wav", "b.flac", "c.wav", "-o", "out"]) == 2
        found.append((capsys.readouterr(), Path("out/a.npy").read_bytes()))
        Path("out/a.npy").unlink()
    assert found[0] == found[1]
    assert all(words in found[1][0].err for words in ("converted from stereo", "opposite phase", "error: c.wav"))
