import shutil
from pathlib import Path

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from tests.bundle.doubles import Machine, build_small, snapshot
from tests.support import random_model
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Traits
from trtwave.bundle.shapes import Shape
from trtwave.cli.main import main
from trtwave.errors import EngineError
from trtwave.serve.config import voices_in

VERSION_1 = Path(__file__).parents[1] / "bundle/version1"


def export(bundle, target, *flags):
    return main(["serve", str(bundle), "--export", str(target), *flags])


def configuration(model):
    return text_format.Parse((model / "config.pbtxt").read_text(), ModelConfig())


@pytest.fixture
def add_plan(monkeypatch, tmp_path):
    """Adds a pretend tensorrt engine to the bundle `b`, whose plan names its architecture and version."""

    class Plans(Machine):
        def build(self, job, onnx, folder, progress):
            (folder / "model.plan").write_text(f"{job.arch} {self.traits.library}")
            if self.traits.plugin:
                (folder / "libtrtwave_plugin.so").write_text(f"plugin {job.arch}")
            return self.traits

    machine = Plans().install(monkeypatch)

    def add(arch, library="10.9", batch=4, **traits):
        machine.traits = Traits(library=library, **traits)
        build_small(random_model(), tmp_path / "b", [str(arch)], ["tensorrt"], max_shape=Shape(batch, 200))
        return tmp_path / "b"

    return add


def test_an_export_holds_the_bundle_and_two_lines_of_code(tmp_path):
    assert export(VERSION_1, tmp_path) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["vocoder", "vocoder_live", "vocoder_stream"]
    # Users keep exports, so these names must import in every later release.
    for name, kind in {"vocoder": "Whole", "vocoder_stream": "Stream", "vocoder_live": "Live"}.items():
        model = tmp_path / name
        assert (model / "1/model.py").read_text() == f"from trtwave.serve.models import {kind} as TritonPythonModel\n"
        assert snapshot(model / "1/bundle") == snapshot(VERSION_1)
        config = configuration(model)
        assert config.model_transaction_policy.decoupled == (kind == "Stream")
        assert [(group.count, group.kind) for group in config.instance_group] == [(1, ModelInstanceGroup.KIND_AUTO)]
        assert config.input[0].dims[0] == Bundle.open(VERSION_1).manifest.mel.bands
        assert config.parameters["sample_rate"].string_value == "22050"
        assert config.HasField("sequence_batching" if kind == "Live" else "dynamic_batching")
        assert not config.dynamic_batching.HasField("default_queue_policy")  # It would stall requests.


def test_an_export_replaces_nothing(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert [export(VERSION_1, target) for target in (tmp_path, tmp_path / "notes.txt")] == [2, 2]
    assert "expected a new or an empty folder" in capsys.readouterr().err
    assert snapshot(tmp_path) == {"notes.txt": b"mine"}


def test_a_damaged_bundle_is_not_exported(tmp_path, capsys):
    (shutil.copytree(VERSION_1, tmp_path / "b") / "model.onnx").write_bytes(b"cut")
    assert export(tmp_path / "b", tmp_path / "out") == 1
    assert "model.onnx has 3 bytes" in capsys.readouterr().err
    assert snapshot(tmp_path / "out") == {}


def test_plans_are_laid_out_by_compute_capability(add_plan, tmp_path, capsys):
    add_plan(75, library="10.16")
    add_plan(86, batch=2, plugin=True, portable_from=80, details={"plugin_embedded": True})
    bundle = add_plan(120)
    assert export(bundle, tmp_path / "python") == 0
    assert "--plans" in capsys.readouterr().out
    assert export(bundle, tmp_path / "out", "--plans") == 0
    assert "TensorRT 10.9, and --backend-config=tensorrt,version-compatible=true" in capsys.readouterr().out
    model = tmp_path / "out/vocoder_plan"
    files = {"sm_86.plan": b"86 10.9", "sm_86_plugin.so": b"plugin 86", "sm_120.plan": b"120 10.9"}
    assert snapshot(model / "1") == files
    config = configuration(model)
    assert dict(config.cc_model_filenames) == {"8.6": "sm_86.plan", "12.0": "sm_120.plan"}
    assert (config.backend, config.max_batch_size, config.default_model_filename) == ("tensorrt", 2, "sm_86.plan")
    assert [(each.name, each.dims) for each in config.input] == [("mel", [5, -1]), ("z", [8, -1])]
    assert {name: each.dims for name, each in config.model_warmup[0].inputs.items()} == {"mel": [5, 1], "z": [8, 32]}


def test_plans_that_triton_could_not_load_are_refused(add_plan, tmp_path, capsys):
    assert export(add_plan(86, plugin=True), tmp_path / "out", "--plans") == 2
    assert "--backend tensorrt --set-plugins-to-serialize`" in capsys.readouterr().err
    assert export(VERSION_1, tmp_path / "out", "--plans") == 2
    assert "has no tensorrt engine" in capsys.readouterr().err
    assert main(["serve", str(VERSION_1), "--plans"]) == 2
    assert not (tmp_path / "out").exists()


def test_an_export_of_a_later_release_is_refused():
    with pytest.raises(EngineError, match="version 3, and this trtwave reads up to 2"):
        voices_in({"parameters": {"trtwave_version": {"string_value": "3"}}})
