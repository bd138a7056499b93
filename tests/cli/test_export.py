from dataclasses import replace

import onnx
import pytest
import torch

from tests.bundle.doubles import snapshot
from tests.models.waveglow.forms import state_dict
from tests.support import random_model
from trtwave.cli.main import main
from trtwave.compiler.export import export_onnx

pytest_plugins = ["tests.bundle.fixtures"]


@pytest.fixture
def checkpoint(tmp_path):
    torch.save({"state_dict": state_dict(random_model(), "module.")}, tmp_path / "voice.pt")
    return tmp_path / "voice.pt"


def test_it_prints_the_layout_and_writes_fp16(checkpoint, tmp_path, capsys):
    output = tmp_path / "new folder" / "voice.onnx"
    for _ in range(2):
        assert main(["export", str(checkpoint), "--hop", "256", "-o", str(output)]) == 0
    printed = capsys.readouterr()
    assert "Layout: torch file, state dict under 'state_dict.module'" in printed.err
    assert "mel [B, 5, T] and z [B, 8, 32 T] to audio [B, 256 T]" in printed.out
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in onnx.load(output).graph.initializer}


def test_the_options_reach_the_model(checkpoint, tmp_path):
    options = ["--glow-old", "--hop", "128", "--precision", "fp32"]
    assert main(["export", str(checkpoint), "-o", str(tmp_path / "a.onnx"), *options]) == 0
    model = random_model(glow_old=True)
    export_onnx(replace(model, spec=replace(model.spec, hop=128)), tmp_path / "b.onnx", "fp32")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize("output", ["voice.pt", "."])
def test_nothing_but_an_export_is_overwritten(checkpoint, tmp_path, output):
    before = checkpoint.read_bytes()
    assert main(["export", str(checkpoint), "-o", str(tmp_path / output)]) == 2
    assert checkpoint.read_bytes() == before


def test_an_onnx_model_is_not_exported_over_itself(tmp_path, capsys):
    (model := tmp_path / "a.onnx").write_text("mine")
    assert main(["export", str(model), "-o", str(model)]) == 2
    assert "is the model that would be exported" in capsys.readouterr().err


def test_a_bundle_can_be_exported_and_is_not_written_over(tiny_bundle, tmp_path, capsys):
    before = snapshot(tiny_bundle)
    assert main(["export", str(tiny_bundle), "-o", str(tmp_path / "a.onnx")]) == 0
    assert (tmp_path / "a.onnx").read_bytes() == before["model.onnx"]
    assert main(["export", str(tiny_bundle), "-o", str(tiny_bundle / "model.onnx"), "--precision", "fp32"]) == 2
    assert "part of a bundle" in capsys.readouterr().err
    assert snapshot(tiny_bundle) == before


def test_a_wrong_file_is_one_line_and_status_2(tmp_path, capsys):
    (tmp_path / "voice.pt").write_text("<html>Sign in</html>")
    assert main(["export", str(tmp_path / "voice.pt"), "-o", str(tmp_path / "x.onnx")]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith(f"error: {tmp_path}/voice.pt: this is an HTML page")
    assert not (tmp_path / "x.onnx").exists()
