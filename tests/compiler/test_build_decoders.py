"""Building, verifying and packing a decoder that has named inputs and no mel."""

import json
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import trtwave
from tests.bundle.doubles import start_python
from tests.graph.decoders import made
from tests.support import snr
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case, read_cases, write_cases
from trtwave.bundle.shapes import Shape
from trtwave.cli.main import main
from trtwave.errors import InputError
from trtwave.models.registry import load_checkpoint
from trtwave.verify.shapes import shape_case

pytest_plugins = ["tests.bundle.fixtures"]

PROFILE = (1, 1), (1, 40), (4, 200)


class Singer(nn.Module):
    """A pitch at twice the frame rate comes first, and reflection needs five frames."""

    def __init__(self):
        super().__init__()
        self.pre = nn.Conv1d(6, 8, 9, padding=4, padding_mode="reflect")
        self.voice, self.pitch = nn.Linear(3, 8), nn.Conv1d(1, 8, 3, padding=1)
        self.first, self.second = nn.ConvTranspose1d(8, 8, 4, 2, 1), nn.ConvTranspose1d(8, 1, 8, 4, 2)

    def forward(self, f0, latents, speaker):
        x = torch.tanh(self.pre(latents) + self.voice(speaker)[:, :, None])
        return torch.tanh(self.second(torch.relu(self.first(x) + self.pitch(f0[:, None]))))


def inputs_of(frames, make=torch.randn):
    return {"f0": make(1, 2 * frames), "latents": make(1, 6, frames), "speaker": make(1, 3)}


def utterance(inputs):
    return {name: each[0].numpy() for name, each in inputs.items()}


@pytest.fixture(scope="module")
def singer():
    torch.manual_seed(0)
    return Singer().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def bundle(singer, tmp_path_factory):
    """From an example of zeros, which says nothing of real inputs."""
    example = tuple(inputs_of(20, torch.zeros).values())
    return trtwave.build(singer, tmp_path_factory.mktemp("singer"), example, 24000, arch="cpu", profile=PROFILE)


@pytest.fixture
def exported(singer, machine, tmp_path):
    """The current folder holds `singer.onnx` and `inputs.npz`."""
    example = inputs_of(20)
    axes = {"f0": {0: "B", 1: "P"}, "latents": {0: "B", 2: "T"}, "speaker": {0: "B"}}
    with chdir(tmp_path):
        with warnings.catch_warnings(action="ignore"):
            arguments = singer, tuple(example.values()), "singer.onnx"
            torch.onnx.export(*arguments, input_names=list(example), dynamic_axes=axes, dynamo=False)
        np.savez("inputs.npz", **example)
        yield example


def test_a_module_streams_any_input_whatever_its_example(singer, bundle):
    inputs = inputs_of(57, lambda *shape: 3 * torch.randn(*shape))
    expected, given = singer(**inputs)[0, 0], utterance(inputs)
    pieces = [
        given | {"f0": given["f0"][2 * at : 2 * at + 14], "latents": given["latents"][:, at : at + 7]}
        for at in range(0, 57, 7)
    ]
    with trtwave.load(bundle, device="cpu") as vocoder:
        assert (vocoder.sample_rate, vocoder.mel_settings, vocoder.precision) == (24000, None, "fp32")
        assert vocoder.context == vocoder.spec.receptive_field
        assert snr(expected, vocoder(given)) > 90
        assert snr(expected, np.concatenate(list(vocoder.stream(pieces)))) > 70
    assert not (bundle / "denoiser.npy").exists()


def test_golden_cases_vary_and_are_long_enough(bundle):
    speech, batch, shortest = Bundle.open(bundle).golden
    assert [case.shape for case in (speech, batch, shortest)] == [(1, 87), (3, 13), (1, 5)]
    assert speech.inputs["f0"].std() > 0.5
    assert len(np.unique(batch.inputs["latents"], axis=0)) == len(np.unique(batch.inputs["speaker"], axis=0)) == 3


def test_the_cases_at_a_profiles_shapes_are_exact(bundle):
    opened = Bundle.open(bundle)
    reference = load_checkpoint(opened.weights).reference()
    for shape in (Shape(1, 1), Shape(4, 200)):
        case = shape_case(opened, "case", shape, reference.infer)
        assert snr(reference.infer(**case.inputs), case.audio) > 110


def test_a_packed_decoder_verifies(bundle, tmp_path, capsys):
    assert main(["pack", str(bundle), "-o", str(tmp_path / "ship")]) == 0
    assert main(["verify", str(tmp_path / "ship"), "--full"]) == main(["inspect", str(tmp_path / "ship")]) == 0
    printed = capsys.readouterr().out
    assert "against itself" in printed
    assert "f0: float32 [2 T]" in printed


def test_a_deployment_with_torch_and_no_onnx_verifies_a_decoder(bundle):
    code = "import sys; sys.modules['onnx'] = None; from trtwave.cli.main import main; sys.exit(main(sys.argv[1:]))"
    process = start_python("-c", code, "verify", bundle, "--full")
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "against itself" in printed


def test_an_onnx_file_needs_a_rate_once_and_keeps_its_example(exported, singer, capsys):
    assert main(["build", "singer.onnx"]) == 2
    assert "--sampling-rate" in capsys.readouterr().err
    assert main(["build", "singer.onnx", "--sampling-rate", "24000", "--example", "inputs.npz"]) == 0
    Path("inputs.npz").rename("moved.npz")
    first = Bundle.open("engines/singer").manifest
    for source in ("singer.onnx", "engines/singer"):
        assert main(["build", source, "--arch", "86", "--backend", "cuda"]) == 0
        again = Bundle.open("engines/singer").manifest
        assert (again.sample_rate, again.files) == (24000, first.files)
    assert main(["build", "engines/singer", "--example", "moved.npz"]) == 2
    assert "An example is for an ONNX file" in capsys.readouterr().err
    assert main(["inspect", "engines/singer", "--graph"]) == 0
    assert "pitch" in capsys.readouterr().out
    np.savez("own.npz", **utterance(inputs_of(900)))
    assert main(["verify", "engines/singer", "--mel", "own.npz", "--json", "--save-audio", "worst"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["files"]
    assert row["frames"] == 900
    assert row["snr_db"] > 40


@pytest.mark.parametrize("is_module", [False, True])
def test_an_example_is_tensors_or_a_file_for_either_source(exported, singer, is_module):
    source, example = (singer, "inputs.npz") if is_module else ("singer.onnx", exported)
    with trtwave.load(trtwave.build(source, "out", example=example, sample_rate=8000), device="cpu") as vocoder:
        assert snr(singer(**exported)[0, 0], vocoder(utterance(exported))) > 90


def test_a_model_that_cannot_be_streamed_is_verified_whole_within_its_profile(machine, tmp_path):
    module = made("Styled")
    out = trtwave.build(module, tmp_path / "out", module.example(30), 8000, profile=[(1, 1), (1, 40), (2, 70)])
    assert [case.shape for case in Bundle.open(out).golden] == [(1, 70), (3, 13), (1, 8)]
    assert main(["verify", str(out), "--full"]) == 0


def test_an_unknown_module_needs_an_example(singer, tmp_path):
    with pytest.raises(InputError, match="example"):
        trtwave.build(singer, tmp_path / "out", sample_rate=8000)


def test_a_case_keeps_any_input_names(tmp_path):
    inputs = {name: np.full((1, 1, rows), rows, np.float32) for name, rows in [("audio", 4), ("input.1", 2)]}
    write_cases(tmp_path / "cases.npz", [Case("speech", inputs, np.ones((1, 8), np.float32), "input.1")])
    (case,) = read_cases(tmp_path / "cases.npz")
    assert (case.name, case.shape, case.hop, case.inputs.keys()) == ("speech", (1, 2), 4, inputs.keys())
