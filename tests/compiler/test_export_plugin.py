"""The plugin model, evaluated from its own attributes. This is also the test of the weights' packing."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support import random_inputs, random_model, snr
from trtwave.cli.main import main
from trtwave.compiler.export import export_with_plugin
from trtwave.compiler.tensorrt.plugin_reference import GatedStack
from trtwave.errors import InputError
from trtwave.models.registry import load_checkpoint
from trtwave.models.waveglow.voice import DEMO_VOICE
from trtwave.models.workload import speech

FP16_WEIGHTS_DB = 55


def evaluate(model, mel, z):
    return ReferenceEvaluator(model, new_ops=[GatedStack]).run(None, {"mel": mel, "z": z})[0]


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"glow_old": True},
        {"channels": 72, "bands": 17, "layers": 8},
        {"channels": 128, "widths": (4, 2), "hop": 20, "upsample_kernel": 50, "layers": 2},
    ],
    ids=str,
)
def test_the_plugin_form_matches_the_reference(sizes, tmp_path):
    model = random_model(**sizes)
    export_with_plugin(model, tmp_path / "plugin.onnx")
    for batch, frames in [(1, 1), (3, 7)]:
        mel, z = random_inputs(model.spec, frames, batch)
        audio = evaluate(str(tmp_path / "plugin.onnx"), mel, z)
        assert snr(model.reference().infer(mel, z), audio) > FP16_WEIGHTS_DB


def test_export_writes_the_demo_voice_with_one_plugin_node_for_each_flow(tmp_path):
    assert main(["export", str(DEMO_VOICE), "-o", str(tmp_path / "plugin.onnx"), "--plugin"]) == 0
    exported, model = onnx.load(tmp_path / "plugin.onnx"), load_checkpoint(DEMO_VOICE)
    onnx.checker.check_model(exported)
    kinds = [node.op_type for node in exported.graph.node]
    assert (kinds.count("GatedStack"), kinds.count("Conv")) == (12, 0)
    mel, z = speech(80)[None, :, 20:32], random_inputs(model.spec, 12, 1)[1]
    assert snr(model.reference().infer(mel, z), evaluate(exported, mel, z)) > FP16_WEIGHTS_DB


def test_a_model_exported_in_format_1_still_gives_its_audio():
    """A change to the packing needs a new format version. Users keep these files."""
    stored = np.load(Path(__file__).with_name("data") / "plugin_form_v1.npz")
    audio = evaluate(onnx.load_from_string(stored["onnx"].tobytes()), stored["mel"], stored["z"])
    assert snr(stored["audio"], audio) > FP16_WEIGHTS_DB


def test_a_later_format_is_refused(tmp_path):
    model = random_model()
    export_with_plugin(model, tmp_path / "plugin.onnx")
    exported = onnx.load(tmp_path / "plugin.onnx")
    node = next(node for node in exported.graph.node if node.op_type == "GatedStack")
    next(field for field in node.attribute if field.name == "format_version").i = 2
    with pytest.raises(InputError, match="format version 2, expected 1"):
        evaluate(exported, *random_inputs(model.spec, 1, 1))


@pytest.mark.parametrize(
    ("sizes", "flags", "reason"), [({"kernel": 5}, [], "5 taps"), ({}, ["--precision", "fp32"], "fp16 only")]
)
def test_export_says_why_the_plugin_cannot_serve(sizes, flags, reason, tmp_path, capsys):
    random_model(**sizes).save(tmp_path / "model.safetensors")
    assert (
        main(["export", str(tmp_path / "model.safetensors"), "-o", str(tmp_path / "x.onnx"), "--plugin", *flags]) == 2
    )
    assert reason in capsys.readouterr().err
    assert not (tmp_path / "x.onnx").exists()
