"""Runs the examples as a user would."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import trtwave
from tests.compiler.live.modules import Hub
from tests.compiler.live.test_compile import MEL, MODEL
from tests.models.codec.support import PROFILE, saved_snac
from tests.support import random_model, snr
from trtwave.bundle.bundle import Bundle

pytest_plugins = ["tests.bundle.fixtures"]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def shell(tmp_path):
    """Runs a script with this checkout's `trtwave` on the path, and with no GPU."""
    (tmp_path / "trtwave").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m trtwave "$@"\n')
    (tmp_path / "trtwave").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}

    def run(script, *words):
        command = [ROOT / "examples" / script, *words]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)

    return run


def test_swapping_into_a_script_keeps_its_audio(tmp_path, monkeypatch):
    module, paths = Hub(MODEL), [tmp_path / name for name in ("waveglow.pt", "mel.npy", "speech.wav")]
    torch.save({"model": module}, paths[0])
    np.save(paths[1], MEL[0])
    monkeypatch.setattr(sys, "argv", ["example", *map(str, paths)])
    device = runpy.run_path(str(ROOT / "examples/swap_into_a_script.py"))["device"]
    torch.manual_seed(1234)
    expected = module.to(device).infer(MEL[:1].to(device), 0.6)[0].cpu()
    assert snr(expected, soundfile.read(paths[2])[0]) > 45


def test_building_for_a_fleet_gives_a_packed_cuda_engine(shell, launcher, tmp_path):
    launcher(90)  # The suite compiles this architecture anyway, and the script finds it in the cache.
    random_model(channels=64, bands=80, layers=2, widths=(8, 6)).save(tmp_path / "voice.safetensors")
    done = shell("build_for_a_fleet.sh", tmp_path / "voice.safetensors", tmp_path / "my release", "sm_90")
    assert done.returncode == 0, done.stderr
    packed = Bundle.open(tmp_path / "my release/sm_90")
    assert [engine.label for engine in packed.manifest.engines] == ["cuda sm_90 fp16"]
    assert packed.store.damage(packed.manifest.listing()) is None


@pytest.mark.parametrize(("gain", "status"), [(1, 0), (1e5, 1)], ids=["speech", "overflow"])
def test_the_gate_releases_only_what_passes(shell, tiny_bundle, tmp_path, gain, status):
    np.save(tmp_path / "held out.npy", MEL[0] * gain)
    done = shell("gate_a_release.sh", tiny_bundle, tmp_path / "release", tmp_path / "held out.npy")
    assert done.returncode == status, done.stderr
    assert json.loads((tmp_path / "release/report.json").read_text())["passed"] == (status == 0)
    assert (tmp_path / "release/bundle/manifest.json").exists() == (status == 0)
    assert (tmp_path / "release/worst/1-held out.reference.wav").exists()


def test_a_codecs_tokens_stream_to_the_audio_of_the_whole(tmp_path, monkeypatch, capsys):
    coarse, middle, fine = (each[0].numpy() for each in saved_snac(tmp_path).random_codes(40))
    bundle = trtwave.build(tmp_path, tmp_path / "snac", arch="cpu", profile=PROFILE)
    tokens = np.stack([coarse, middle[::2], fine[::4], fine[1::4], middle[1::2], fine[2::4], fine[3::4]], 1)
    np.savetxt(tmp_path / "tokens.txt", [*tokens.flat, 1, 2], "%d")
    monkeypatch.setattr(sys, "argv", ["example", *map(str, [bundle, tmp_path / "tokens.txt", tmp_path / "speech.wav"])])
    runpy.run_path(str(ROOT / "examples/codec_tokens.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count(" s\n") > 20
    assert "last 2 tokens" in printed
    with trtwave.load(bundle) as vocoder:
        expected = vocoder({"codes0": coarse, "codes1": middle, "codes2": fine}, seed=0)
    assert snr(expected, soundfile.read(tmp_path / "speech.wav")[0]) > 65
