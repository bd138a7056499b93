"""What trtwave does around ONNX Runtime. Its CUDA provider is a stand-in here; `.ci/run` installs the real wheel."""

import ctypes
import re
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import onnx
import pytest

import trtwave
from tests.bundle.doubles import A10, build_small, start_python
from tests.models.hifigan.support import sensitive_case
from tests.support import snr
from trtwave.backends.onnxruntime import library, run
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.shapes import Shape
from trtwave.cli.main import main
from trtwave.core import driver
from trtwave.core.fatbin import Target
from trtwave.core.packages import import_onnxruntime
from trtwave.errors import EngineError, TrtwaveWarning
from trtwave.models.registry import spec_of
from trtwave.models.workload import repeated, speech

pytest_plugins = ["tests.bundle.fixtures"]


@pytest.fixture
def providers(monkeypatch):
    """The providers that ONNX Runtime lists, to change at will."""
    listed = ["CPUExecutionProvider"]
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: listed)
    monkeypatch.setattr(library, "installed", {}.get)
    monkeypatch.setattr(library, "_cuda_major", lambda: 13)
    return listed


@pytest.mark.parametrize(
    ("first", "expected"),
    [("pass", "1"), ("os.environ[NAME] = '0'", "0"), ("sys.modules['onnxruntime'] = types.ModuleType('')", "None")],
    ids=["by default", "set by the user", "imported by the user"],
)
def test_telemetry_is_off_unless_the_user_has_chosen(first, expected):
    program = f"""
import os, sys, types
NAME = "ORT_DISABLE_TELEMETRY"
os.environ.pop(NAME, None)
{first}
class Spy:  # It stands in for the library, so that no test ever starts it with its telemetry on.
    def find_spec(name, *more):
        if name == "onnxruntime":
            print(os.environ.get(NAME)); sys.exit()
sys.meta_path.insert(0, Spy)
import trtwave.runtime.load, trtwave.backends.onnxruntime.run as run
run.import_onnxruntime()
print(os.environ.get(NAME))
"""
    assert start_python("-c", program).communicate() == (f"{expected}\n", "")


def test_the_clash_of_the_two_builds_is_named_with_its_remedy(machine, tiny_bundle, providers, monkeypatch, capsys):
    monkeypatch.setattr(library, "installed", {"onnxruntime-gpu": "1.26.0"}.get)
    remedy = r"installed over onnxruntime-gpu.*`pip install --force-reinstall --no-deps onnxruntime-gpu==1\.26\.0`"
    machine.gpu = A10
    with pytest.warns(TrtwaveWarning, match=remedy):
        trtwave.load(tiny_bundle, backend="onnxruntime").close()
    assert main(["doctor"]) == 0
    assert re.search(remedy, capsys.readouterr().err)
    providers.append(library.CUDA)
    assert library.clash() is None


def test_the_install_that_is_advised_suits_the_driver(providers):
    assert "'onnxruntime-gpu[cuda,cudnn]<1.27'" in library.why_no_provider(A10)
    providers.append(library.CUDA)
    assert re.search(r"for CUDA 13, and the driver is for 12\.8.*<1\.27", library.why_no_provider(A10))
    assert library.why_no_provider(replace(A10, driver=13000)) is None


@pytest.fixture
def asked(machine, monkeypatch):
    """The options that reach a CUDA provider, which then does not start."""
    asked = {}

    def session(model, options, providers, **more):
        asked.update(providers[0][1])
        return SimpleNamespace(get_providers=lambda: ["CPUExecutionProvider"])

    def open_on_gpu(root):
        machine.gpu, bundle = A10, Bundle.open(root)
        monkeypatch.setattr(import_onnxruntime(), "InferenceSession", session)
        with pytest.raises(EngineError, match=r"did not start \(Failed to load libcublas\)\. `pip install"):
            run.open_executor(bundle, next(each for each in bundle.manifest.engines if not each.arch), A10, None)
        return asked

    monkeypatch.setattr(driver, "PrimaryContext", lambda gpu: SimpleNamespace(current=nullcontext, release=int))
    monkeypatch.setattr(import_onnxruntime(), "preload_dlls", lambda: print("Failed to load libcublas"), raising=False)
    monkeypatch.setattr(run, "preload", library.preload.__wrapped__)
    return open_on_gpu


def test_a_provider_that_does_not_start_prints_nothing(tiny_bundle, asked, capsys):
    assert asked(tiny_bundle).items() >= {"use_tf32": 1, "cudnn_conv1d_pad_to_nc1d": 1}.items()
    assert capsys.readouterr().out == ""


def test_an_fp32_model_gets_no_tf32(tiny_model, asked, tmp_path):
    assert asked(build_small(tiny_model, tmp_path / "fp32", precision="fp32").bundle.root)["use_tf32"] == 0


def test_a_sensitive_first_layer_survives_tensor_cores(asked, tmp_path):
    model, mel = sensitive_case()
    root, expected = build_small(model, tmp_path / "bundle").bundle.root, model.reference().infer(mel=mel)
    graph = onnx.load(root / "model.onnx").graph
    types = {each.name: each.data_type for each in graph.initializer}
    assert {types[node.input[1]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}
    assert snr(expected, model.deployable("fp16").infer(mel=mel)) > 55
    session = import_onnxruntime().InferenceSession(root / "model.onnx", providers=["CPUExecutionProvider"])
    assert snr(expected, session.run(None, {"mel": mel[None]})[0][0]) > 55
    assert asked(root)["use_tf32"] == 1


def test_the_fp32_first_layer_of_a_released_hifigan_gets_no_tf32(tiny_bundle, monkeypatch):
    bundle = Bundle.open(tiny_bundle)
    released = replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, format="trtwave-hifigan"))
    monkeypatch.setattr(run, "spec_of", lambda bundle: None)
    monkeypatch.setattr(run, "OnnxRuntimeExecutor", lambda *arguments: arguments[-1])
    assert [run.open_executor(each, bundle.manifest.engines[0], A10, None) for each in (bundle, released)] == [1, 0]


def test_cudnns_graph_is_left_out_of_an_error():
    error = RuntimeError("OP not supported by CUDNN Frontend with the cudnn frontend json:\n" + '{"a": 1}, ' * 3000)
    message = str(run._failure("run 1 x 87 frames", error))
    assert "OP not supported" in message
    assert len(message) < 700


@pytest.mark.parametrize(("arch", "runs"), [(70, False), (75, True), (87, True), (90, True), (100, False)])
def test_a_provider_with_no_code_for_the_gpu_is_named(providers, monkeypatch, arch, runs):
    providers.append(library.CUDA)
    targets = Target(75, False, False), Target(80, False, False), Target(90, False, True)
    monkeypatch.setattr(library, "_targets", lambda provider: targets)
    reason = run.unavailable("onnxruntime", replace(A10, arch=arch, driver=13000))
    assert reason is None if runs else f"no code for NVIDIA A10 (sm_{arch}), only for sm_75, sm_80, sm_90" in reason


def test_the_code_in_a_library_is_listed(launcher):
    assert list(map(str, library._targets(launcher(86).path))) == ["sm_75 and later", "sm_86", "sm_86 and later"]
    assert launcher(86).native(1).arch == 86


def test_mels_of_many_lengths_reach_the_cuda_provider_in_one_shape(
    machine, tiny_model, tiny_bundle, providers, monkeypatch
):
    """The session is a real one on the CPU, and the GPU's memory is the host's."""
    shapes, memory, onnxruntime = set(), [], import_onnxruntime()

    def call(name, *arguments):
        if name == "cuMemAlloc":
            memory.append(ctypes.create_string_buffer(*arguments))
            return ctypes.addressof(memory[-1])
        return name.startswith("cuMemcpy") and ctypes.memmove(*arguments[:3])

    def on_host(bind):
        def bound(binding, name, place, index, kind, shape, pointer):
            shapes.add((name, shape))
            bind(binding, name, "cpu", 0, kind, shape, pointer)

        return bound

    machine.gpu = replace(A10, driver=13000)
    providers.append(library.CUDA)
    monkeypatch.setattr(driver, "call", call)
    monkeypatch.setattr(driver, "PrimaryContext", lambda gpu: SimpleNamespace(current=nullcontext, release=int))
    monkeypatch.setattr(run, "_open_session", lambda model, *more, open=run._open_session: open(model, None, None, ""))
    for name in ("bind_input", "bind_output"):
        monkeypatch.setattr(onnxruntime.IOBinding, name, on_host(getattr(onnxruntime.IOBinding, name)))
    mels = [repeated(speech(5), frames) for frames in (256, 257, 300, 700)]
    root = build_small(tiny_model, tiny_bundle, max_shape=Shape(4, 1000)).bundle.root
    with trtwave.load(root, "onnxruntime", 0) as gpu, trtwave.load(root, device="cpu") as cpu:
        expected = cpu(mels, seed=1)
        shapes.clear()
        assert all(snr(*pair) > 60 for pair in zip(expected, gpu(mels, seed=1), strict=True))
    assert {shape for name, shape in shapes if name == "mel"} == {(1, 5, 256)}


def test_a_model_with_other_input_names_gets_one_line(tiny_bundle):
    model, bundle = onnx.load(tiny_bundle / "model.onnx"), Bundle.open(tiny_bundle)
    model.graph.input[0].name = "spect"
    model.graph.node.insert(0, onnx.helper.make_node("Identity", ["spect"], ["mel"]))
    onnx.save(model, tiny_bundle / "other.onnx")
    with pytest.raises(EngineError, match=r"^its inputs are spect, z, expected mel, z; [^\n]*$"):
        run.OnnxRuntimeExecutor(tiny_bundle / "other.onnx", spec_of(bundle), None, None)


@pytest.mark.parametrize(
    ("batch", "wanted", "row_floats", "rows"),
    [(8, 5, [256, 80], 4), (8, 1, [256, 6], 2), (8, 1, [256, 3], 4), (3, 1, [256, 3], 3), (1, 256, [5], 1)],
)
def test_on_a_gpu_every_run_of_a_batch_starts_on_16_bytes(batch, wanted, row_floats, rows):
    assert run._rows_on_gpu(batch, wanted, row_floats) == rows
