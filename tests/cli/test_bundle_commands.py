"""`demo`, `build`, `inspect` and `doctor`, as typed."""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
import pytest

import trtwave
from tests.bundle.doubles import A10, snapshot
from tests.support import snr
from trtwave.backends.registry import option_names
from trtwave.bundle.bundle import Bundle
from trtwave.cli import build
from trtwave.cli.main import main
from trtwave.models.workload import DEMO_MEL

pytest_plugins = ["tests.bundle.fixtures"]


@pytest.fixture
def run(machine, capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder, and returns what it printed on each stream."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_the_demo_speaks_its_sentence_and_build_adds_to_it(run):
    assert "verified on CPU" in run("demo").out
    with wave.open("engines/hello_synthesis.wav") as file:
        assert (file.getframerate(), file.getsampwidth(), file.getnchannels()) == (22050, 2, 1)
        audio = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    mel = np.load(DEMO_MEL)
    assert len(audio) == 256 * mel.shape[1]
    assert np.corrcoef(trtwave.mel(audio)[:, :-1].ravel(), mel.ravel())[0, 1] > 0.9

    assert "builds the demo voice" in run("build --arch sm_86").err
    assert len(Bundle.open("engines/demo").manifest.engines) == 4


def test_build_ends_with_a_line_for_each_engine(run, machine, tiny_model):
    tiny_model.save(Path("my.voice.safetensors"))
    machine.gpu, machine.reasons = A10, {"tensorrt": "it is not installed"}
    out, errors = run("build my.voice.safetensors --arch 8.6 --arch 89 --max-shape 2x100 --no-plugin --mel-fmax 7600")
    assert "Layout: " in errors
    assert "Skipping tensorrt for sm_86: it is not installed." in errors
    title, _, *rows = (" ".join(line.split()) for line in out.splitlines())
    assert title == "Built engines/my.voice"
    starts = [
        "onnxruntime fp16 plain ops 0 verified on CPU",
        "cuda sm_86 fp16 plain ops 0 verified on NVIDIA A10 (sm_86)",
        "tensorrt-rtx sm_86 fp16 plain ops 0 verified on NVIDIA A10 (sm_86)",
        "cuda sm_89 fp16 plain ops 0 not run",
        "tensorrt-rtx sm_89 fp16 plain ops 0 not run",
    ]
    assert [row.split(":")[0] for row in rows] == starts
    assert (machine.jobs[0].options, machine.jobs[0].profile.max) == ({"no_plugin": True}, (2, 100))
    assert Bundle.open("engines/my.voice").manifest.mel.fmax == 7600
    assert run("build engines/my.voice --arch cpu").out.count("kept from an earlier build") == 4


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("build absent.pt", 2, "absent.pt"),
        ("build .", 2, "folder"),
        ("build --arch 3090", 2, "not a GPU architecture"),
        ("build --max-shape 8", 2, "BATCHxFRAMES"),
        ("build --max-shape 0x0", 2, "shape"),
        ("build --sampling-rate 8000 --mel-fmax 8000", 2, "fmax"),
        ("build --backend cuda", 1, "--arch sm_86"),
        ("inspect absent", 2, "absent"),
        ("verify .", 2, "has no manifest.json"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(run, line, status, message):
    last = run(line, status).err.splitlines()[-1]
    assert last.startswith("error: ")
    assert message in last
    assert not list(Path().iterdir())


def test_every_flag_of_a_back_end_reaches_the_builders():
    parser = argparse.ArgumentParser()
    build.add_arguments(parser)
    assert {action.dest for action in parser._actions if action.default == argparse.SUPPRESS} == {
        "help",
        *option_names(),
    }


def test_a_forgotten_checkpoint_does_not_cost_the_user_a_voice(run, tiny_bundle):
    before = snapshot(tiny_bundle)
    assert "`trtwave build bundle`" in run("build --arch sm_89 -o bundle", 2).err
    assert snapshot(tiny_bundle) == before


def test_inspect_describes_a_bundle(run, machine, tiny_bundle, tiny_model):
    described = json.loads(run("inspect bundle --json").out)
    assert (described["kind"], described["weight_hash"]) == ("bundle", tiny_model.weight_hash)
    assert [engine["obstacle"] for engine in described["engines"]] == [None, "needs an sm_86 GPU"]
    machine.gpu = A10
    out = run("inspect bundle").out
    assert "2 flows of 2 layers, 8 channels" in out
    assert out.splitlines()[-1].endswith("on NVIDIA A10 (sm_86)")
    next(tiny_bundle.rglob("model.plan")).unlink()
    assert "model.plan is missing" in run("inspect bundle").out


def test_inspect_does_not_ignore_a_checkpoints_flag_beside_a_bundle(tiny_bundle, capsys):
    assert main(["inspect", str(tiny_bundle), "--weights-key", "ema"]) == 2
    assert "--weights-key is for a checkpoint" in capsys.readouterr().err


def test_inspect_describes_a_checkpoint(run, tiny_bundle, tiny_model):
    described = json.loads(run("inspect bundle/weights.safetensors --json").out)
    assert (described["kind"], described["spec"]["channels"]) == ("checkpoint", 8)
    assert described["parameters"] == sum(weight.size for weight in tiny_model.weights.values())
    assert described["layout"] in run("inspect bundle/weights.safetensors").out


def test_doctor_says_what_is_there_and_what_stands_in_the_way(run, machine):
    machine.reasons = {"cuda": "nvcc was not found"}
    out = run("doctor").out
    assert "none: it is absent" in out
    assert "no: nvcc was not found" in out
    machine.gpu = A10
    assert "NVIDIA A10 (sm_86), 24 GiB, driver for CUDA 12.8" in run("doctor").out
    builds = json.loads(run("doctor --json --arch 12.0").out)["builds"]
    assert (builds["arch"], builds["obstacles"]["tensorrt-rtx"]) == (120, None)


@pytest.mark.parametrize("name", ["module_glow_old.pt", "archive.nemo"])
@pytest.mark.parametrize(("precision", "threshold"), [("fp16", 40), ("fp32", 90)])
@pytest.mark.filterwarnings("ignore::trtwave.TrtwaveWarning")
def test_a_bundle_gives_the_audio_of_nvidias_code(run, shared, name, precision, threshold):
    checkpoint = shared / "checkpoints" / name
    Path(name).symlink_to(checkpoint)
    run(f"build {name} --precision {precision} -o out")
    case = np.load(checkpoint.with_suffix(".npz"))
    with trtwave.load("out") as vocoder:
        assert snr(case["audio"], vocoder(case["mel"], z=case["z"])) > threshold
