"""The builder that both TensorRT back ends share, on the real TensorRT-RTX library. No GPU is needed."""

import sys
from contextlib import contextmanager

import pytest

from tests.graph.decoders import DECODERS, made
from trtwave.backends.interface import Artifacts, Job
from trtwave.backends.memory import Footprint
from trtwave.backends.tensorrt import build, process
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.shapes import Profile
from trtwave.cli.main import main
from trtwave.compiler.export import export_onnx, export_with_plugin
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import BuildError
from trtwave.models.decoder.model import Decoder
from trtwave.tuning.record import read_record

pytestmark = pytest.mark.usefixtures("rtx")


def job_for(model, arch=86, precision="fp16", **options):
    return Job("tensorrt-rtx", model, arch, precision, Profile(), None, True, options)


class Recorder(Progress):
    def __init__(self):
        self.notes, self.units = [], []

    def note(self, message):
        self.notes.append(message)

    @contextmanager
    def step(self, title, total=None):
        yield self.units.append


def test_build_leaves_a_plan_with_the_profile_and_limits_that_were_asked_for(rtx, small_model, tmp_path):
    small_model.save(tmp_path / "model.safetensors")
    flags = "--arch 8.9 --backend tensorrt-rtx --opt-shape 2x30 --max-shape 3x300 --mem-pool-size workspace:0.5G"
    assert main(["build", str(tmp_path / "model.safetensors"), "-o", str(tmp_path / "b"), *flags.split()]) == 0

    bundle = Bundle.open(tmp_path / "b")
    engine = bundle.manifest.engines[-1]
    assert (engine.arch, engine.traits.library, engine.traits.plugin) == (89, rtx.__version__, False)
    assert (set(engine.files), set(engine.records)) == ({"model.plan"}, {"build.log", "tactics.json"})
    log = bundle.path(engine, "build.log").read_text()
    assert "MinShape: [1,5,1], OptShape: [2,5,30], MaxShape: [3,5,300]" in log
    assert "MinShape: [1,8,32], OptShape: [2,8,960], MaxShape: [3,8,9600]" in log
    assert "target compute capabilities: [(8, 9)]" in log
    assert "WORKSPACE: 512.00 MiB" in log
    assert "Datatype: Half" in log
    assert f"Total Activation Memory: {engine.traits.gpu_bytes - Footprint.of(engine).fixed} bytes" in log
    record = read_record(bundle.path(engine, "tactics.json"))
    assert (record.library, record.arch, record.workspace_limit_bytes) == ("TensorRT-RTX", "sm_89", 1 << 29)
    assert any("flow1/layer1" in operation.name for operation in record.operations)


def test_an_fp32_build_rounds_nothing_and_reports_its_progress(small_model, tmp_path):
    export_onnx(small_model, tmp_path / "model.onnx", "fp32")
    job = job_for(small_model, precision="fp32", builder_optimization_level=0)
    build.build(job, Artifacts(tmp_path / "model.onnx", (), None), tmp_path, progress := Recorder())
    log = (tmp_path / "build.log").read_text()
    assert "| [STRONGLY_TYPED]" in log  # And so not TF32.
    assert "Datatype: Half" not in log
    assert 80 <= sum(progress.units) <= 100
    assert min(progress.units) >= 0


def test_the_parsers_complaint_is_the_error(small_model, tmp_path):
    export_with_plugin(small_model, tmp_path / "model.onnx")
    with pytest.raises(BuildError, match=r"The builder failed: .*GatedStack"):
        build.build(job_for(small_model), Artifacts(tmp_path / "model.onnx", (), None), tmp_path, SILENT)
    assert not (tmp_path / "model.plan").exists()


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("print('[TRT] [E] first\\n[TRT] [E] second', file=sys.stderr); os.abort()", r"crashed \(Aborted\): first\.$"),
        ("os.kill(os.getpid(), 9)", "lack of memory"),
        ("sys.exit(3)", "failed: it printed nothing"),
    ],
)
def test_a_builder_that_dies_takes_only_its_own_process(ending, message, small_model, tmp_path, monkeypatch):
    program = f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {ending}"
    monkeypatch.setattr(process, "_WORKER", [sys.executable, "-u", "-c", program])
    with pytest.raises(BuildError, match=message):
        build.build(job_for(small_model), Artifacts(tmp_path / "model.onnx", (), None), tmp_path, SILENT)


@pytest.mark.parametrize("arch", [70, 90, 100])
def test_an_architecture_that_it_lacks_gets_those_that_it_has(arch, small_model):
    assert f"sm_86, sm_89, sm_120, sm_121, and not for sm_{arch}" in build.unsupported(job_for(small_model, arch))


def test_a_missing_library_gets_the_command_that_installs_it(small_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "polygraphy", None)
    reason = build.unsupported(job_for(small_model))
    assert reason == "polygraphy is not installed: pip install tensorrt-rtx polygraphy"


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_gets_a_plan_for_its_own_inputs_and_shortest_utterance(rtx, name, tmp_path):
    module = made(name)
    model = Decoder.from_module(module, module.example(20))
    export_onnx(model, tmp_path / "model.onnx")
    build.build(
        job_for(model, builder_optimization_level=0), Artifacts(tmp_path / "model.onnx", [], None), tmp_path, SILENT
    )
    log = (tmp_path / "build.log").read_text()
    for each in model.spec.inputs:
        assert "MinShape: [1,{},{}]".format(*each.shape(model.spec.min_frames)) in log
    assert (tmp_path / "model.plan").stat().st_size
