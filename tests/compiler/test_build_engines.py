"""What a build does when one back end fails, an option is of no use, or the disk fills."""

import errno
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import trtwave
from tests.audio.disks import full_disk
from tests.bundle.doubles import A10, L4, SMALL_PROFILE, build_small, silent_last_frame, snapshot
from trtwave.bundle.bundle import Bundle
from trtwave.compiler.cached import cached_build, cached_bundle
from trtwave.compiler.request import Request
from trtwave.core.progress import SILENT
from trtwave.errors import BuildError, EngineError, TrtwaveWarning

pytest_plugins = ["tests.bundle.fixtures"]

PIN = {"pin_tactic": [("0x" + "ab" * 16, 5)]}


def backends(root):
    return sorted(engine.backend for engine in Bundle.open(root).manifest.engines)


def spoil(machine, backend, stage):
    """Makes one back end fail: as it builds, as it times tactics, as it starts, or by its audio."""
    errors = {"build": BuildError("it crashed."), "autotuning": EngineError("it crashed.")}

    def build(job, *more, build=machine.build):
        machine.build_error = errors.get(stage) if job.backend == backend else None
        machine.fault = silent_last_frame if (job.backend, stage) == (backend, "audio") else None
        return build(job, *more)

    machine.gpu, machine.build = A10, build
    machine.open_errors = {backend: EngineError("it crashed.")} if stage == "start" else {}


@pytest.mark.parametrize("stage", ["build", "autotuning", "start"])
def test_a_back_end_that_fails_is_left_out_unless_it_was_named(machine, tiny_bundle, stage):
    spoil(machine, "tensorrt", stage)
    with pytest.raises(BuildError, match=r"tensorrt .*could not .*: it crashed"):
        trtwave.build(tiny_bundle, tiny_bundle, backends=["cuda", "tensorrt"])
    with pytest.warns(TrtwaveWarning) as caught:
        trtwave.build(tiny_bundle, tiny_bundle, options=PIN)
    left_out, unused = (str(warning.message) for warning in caught)
    assert left_out.startswith("The tensorrt back end is left out.")
    assert "it crashed" in left_out
    assert unused.startswith("--pin-tactic has no effect")
    assert backends(tiny_bundle) == ["cuda", "onnxruntime", "tensorrt-rtx"]
    assert not (tiny_bundle / "sm_86/tensorrt").exists()


def test_wrong_audio_fails_the_build_although_its_back_end_was_not_named(machine, tiny_bundle):
    spoil(machine, "tensorrt-rtx", "audio")
    machine.reasons, before = {"tensorrt": "it is not installed"}, snapshot(tiny_bundle)
    with pytest.raises(
        BuildError, match=r"(?s)failed verification.*without tensorrt-rtx, build with --backend cuda\.$"
    ):
        trtwave.build(tiny_bundle, tiny_bundle)
    assert snapshot(tiny_bundle) == before


@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_an_architecture_left_with_no_engine_is_one_error(machine, tiny_bundle):
    machine.gpu, machine.build_error = L4, BuildError("it crashed.")
    with pytest.raises(
        BuildError, match=r"(?s)No engine works for sm_89.*cuda could.*rtx could.*--backend onnxruntime"
    ):
        trtwave.build(tiny_bundle, tiny_bundle)


def test_an_engine_for_another_machine_need_not_start_here(machine, tiny_model, tiny_bundle):
    spoil(machine, "cuda", "start")
    machine.traits = type(machine.traits)(library="1.0", portable_from=75)
    _, (engine, verdict) = build_small(tiny_model, tiny_bundle, ["sm_89"]).verdicts
    assert (engine.arch, verdict.status) == (89, "not run")


@pytest.mark.parametrize(
    ("backend", "options", "message"),
    [
        ("cuda", PIN | {"builder_optimization_level": 0}, "level and --pin-tactic have no effect, since no tensorrt"),
        ("tensorrt-rtx", {"error_on_timing_cache_miss": True}, "miss has no effect, .* TensorRT-RTX takes no such"),
        ("tensorrt", {"no_plugin": True, "set_plugins_to_serialize": True}, "serialize has .* the plan has no plugin"),
        ("tensorrt", {"no_tune": True}, "--no-tune has no effect, since no cuda engine"),
        ("cuda", {"retime": True}, "--retime has no effect, since this machine has no sm_89 GPU"),
        ("onnxruntime", {}, "--arch has no effect"),
        ("tensorrt", PIN | {"no_tune": False}, None),
    ],
)
def test_an_option_with_no_effect_draws_one_warning(machine, tiny_bundle, backend, options, message):
    with warnings.catch_warnings(record=True) if message is None else pytest.warns(match=message) as caught:
        trtwave.build(tiny_bundle, tiny_bundle, arch="sm_89", backends=backend, options=options)
    assert len(caught) == (message is not None)


@pytest.mark.parametrize("name", ["golden.npz", "weights.safetensors", "model.onnx"])
def test_a_disk_that_fills_at_the_end_of_a_file_is_named(machine, tiny_model, tiny_bundle, tmp_path, name):
    size = (tiny_bundle / name).stat().st_size
    with (
        pytest.raises(BuildError, match=r"no room to write in .*out .* Free some space") as caught,
        full_disk(size - 9),
    ):
        build_small(tiny_model, tmp_path / "out")
    assert caught.value.errno == errno.EFBIG
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (lambda cache: BuildError("[Errno 28] No space left on device"), "-o"),
        (lambda cache: OSError(28, "", cache), "CACHE"),
    ],
)
def test_a_full_disk_is_no_reason_to_drop_a_back_end(machine, tiny_bundle, tmp_path, error, remedy):
    machine.build_error = error(str(tmp_path / "cache/nvcc"))
    with pytest.raises(BuildError, match=rf"^There is no room .*{remedy}\.$"):
        trtwave.build(tiny_bundle, tiny_bundle, arch="sm_89")


def test_a_damaged_cache_is_built_again(machine, tiny_bundle):
    def cached():
        return cached_bundle(tiny_bundle / "weights.safetensors", "fp32", None, None, SILENT)

    root = cached()
    made = (root / "manifest.json").stat().st_mtime_ns
    assert (cached() / "manifest.json").stat().st_mtime_ns == made
    for name, content in (
        ("model.onnx", b"cut"),
        ("denoiser.npy", b""),
        ("manifest.json", b"{"),
        ("manifest.json", None),
    ):
        (root / name).unlink() if content is None else (root / name).write_bytes(content)
        trtwave.load(cached(), device="cpu").close()


def test_callers_that_start_together_share_one_build(machine, tiny_model):
    machine.gpu, request = A10, Request(backends=["cuda"], **SMALL_PROFILE)
    with ThreadPoolExecutor(3) as pool:
        bundles = set(pool.map(lambda _: cached_build(tiny_model, request, A10, SILENT), range(3)))
    assert (len(bundles), len(machine.jobs)) == (1, 1)
