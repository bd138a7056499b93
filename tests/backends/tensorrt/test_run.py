"""What the TensorRT executor does around its library, which here is a stand-in that runs the ONNX model on the CPU."""

import ctypes
import gc
import os
import platform
import shutil
import sys
import weakref
from contextlib import nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import trtwave
import trtwave.core.gpu
from tests.bundle.doubles import A10, RTX_3090, Machine, build_small, snapshot
from tests.support import random_inputs, random_model
from trtwave.audio.denoiser import Denoiser
from trtwave.backends.onnxruntime.run import OnnxRuntimeExecutor
from trtwave.backends.tensorrt import run
from trtwave.backends.tensorrt.library import logger, open_plan
from trtwave.bundle.manifest import Traits
from trtwave.core import driver
from trtwave.core.native import Native
from trtwave.errors import EngineError, TrtwaveError
from trtwave.models.registry import spec_of

TRAITS = Traits(library="1.0", plugin=True, tuned_on=A10.name, details={"hardware_compatibility_level": "none"})


class Library:
    """The module, and each object that it makes."""

    __version__ = "1.0"
    ILogger = type("ILogger", (), {"ERROR": 1, "INTERNAL_ERROR": 0})
    TensorIOMode = SimpleNamespace(INPUT="input")
    ComputeCapability = SimpleNamespace(__members__=["CURRENT", "SM75", "SM86"])
    DynamicShapesKernelSpecializationStrategy = SimpleNamespace(NONE="none")
    dynamic_shapes_kernel_specialization_strategy = "lazy"
    tensors = ("mel", "z", "audio")
    num_io_tensors = 3
    device_memory_size_v2 = 1 << 20
    engine_host_code_allowed = False

    def __init__(self, bundle):
        denoiser = Denoiser(bundle.bias, bundle.manifest.mel)
        self.onnx = OnnxRuntimeExecutor(bundle.root / "model.onnx", spec_of(bundle), denoiser, None)
        self.plugins, self.kernels_read, self.shapes, self.pointers, self.failing = [], [], {}, {}, None

    def Runtime(self, logger):
        self.logger = logger
        if self.failing == "start":
            logger.log(1, "CUDA initialization failure with error: 35")
            runtime = self.ILogger()  # Any object will do. The real one crashes when it is used or destroyed.
            self.broken = weakref.ref(runtime)
            return runtime
        return self

    def _itself(self, *arguments):
        return self

    get_plugin_registry = create_runtime_config = create_runtime_cache = set_runtime_cache = _itself
    create_execution_context = _itself

    def get_tensor_name(self, index):
        return self.tensors[index]

    def get_tensor_mode(self, name):
        return "output" if name == "audio" else "input"

    def load_library(self, path):
        self.plugins.append(path)
        return self

    def deserialize_cuda_engine(self, data):
        return self.logger.log(1, "Error Code 4: cut plan.") if self.failing == "load" else self

    def deserialize(self, data):
        self.kernels_read.append(data)
        return False

    def serialize(self):
        return b"kernels"

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return True

    def set_tensor_address(self, name, pointer):
        self.pointers[name] = pointer
        return True

    def execute_async_v3(self, stream):
        if self.failing == "run":
            self.logger.log(2, "A warning.")
            self.logger.log(1, "Error Code 2: OutOfMemory")
            return False
        if self.failing == "launch":
            self.logger.log(1, "Error Code 1: Cask (launch failed)")
        if self.failing:
            return True
        batch, _, frames = self.shapes["mel"]
        assert self.shapes == {"mel": (batch, 5, frames), "z": (batch, 8, 32 * frames)}
        self.onnx.forward(self.pointers, self.pointers["audio"], batch, frames, stream)
        return True


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Builds a bundle with one engine, and pretends to have its library and a GPU whose memory is the host's."""
    memory = []

    def call(name, *arguments):
        if name == "cuMemAlloc":
            memory.append(ctypes.create_string_buffer(*arguments))
            return ctypes.addressof(memory[-1])
        if name == "cuMemGetInfo":
            return 4 << 30, 24 << 30
        if name == "cuMemsetD32Async":
            pointer, value, count, _ = arguments
            ctypes.memmove(pointer, np.full(count, value, np.uint32).tobytes(), 4 * count)
        return name.startswith("cuMemcpy") and ctypes.memmove(*arguments[:3])

    def install(backend="tensorrt", traits=TRAITS, gpu=A10):
        with pytest.MonkeyPatch.context() as patch:
            Machine(traits=traits).install(patch)
            model = random_model(channels=8, layers=2, widths=(8, 6))
            bundle = build_small(model, tmp_path / "bundle", ["sm_86"], [backend]).bundle
        monkeypatch.setitem(sys.modules, backend.replace("-", "_"), library := Library(bundle))
        monkeypatch.setattr(trtwave.core.gpu, "_survey", lambda: ((gpu,), None))
        return bundle.root, library

    context = SimpleNamespace(current=nullcontext, release=lambda: None, handle=0)
    monkeypatch.setattr(driver, "PrimaryContext", lambda gpu: context)
    monkeypatch.setattr(driver, "call", call)
    monkeypatch.setattr("trtwave.backends.tensorrt.library.installed", lambda name: None)
    monkeypatch.setenv("TRTWAVE_CACHE", str(tmp_path / "cache"))
    return install


def test_a_moved_bundle_finds_its_plugin_and_passes_its_golden_cases(install, tmp_path, monkeypatch):
    root, library = install()
    shutil.move(root, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    trtwave.load("moved", "tensorrt").close()
    (folder,) = (tmp_path / "moved" / "sm_86" / "tensorrt").iterdir()
    assert library.plugins == [str(folder / "libtrtwave_plugin.so")]
    assert library.shapes
    assert not library.engine_host_code_allowed


def test_an_embedded_plugin_is_not_loaded_twice(install):
    root, library = install(traits=Traits(library="1.0", plugin=True, details={"plugin_embedded": True}))
    trtwave.load(root, "tensorrt").close()
    assert (library.plugins, library.engine_host_code_allowed) == ([], True)


def test_compiled_kernels_go_to_the_users_cache_and_a_refused_file_does_no_harm(install):
    root, library = install("tensorrt-rtx", Traits(library="1.0"))
    before = snapshot(root)
    for _ in range(2):
        trtwave.load(root, "tensorrt-rtx").close()
    assert library.kernels_read == [b"kernels"]
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"__version__": "2.0"}, r"built with tensorrt 1\.0, and 2\.0 is installed; `trtwave build .*` rebuilds it"),
        ({"failing": "start"}, "could not start: CUDA initialization failure with error: 35"),
        ({"failing": "load"}, "could not load .*model.plan: Error Code 4: cut plan"),
        ({"failing": "run"}, "could not run 1 x 87 frames: Error Code 2: OutOfMemory"),
        ({"device_memory_size_v2": 9 << 30}, "4x200, .* 9,216 MiB .* limit is 8,192 MiB. Build with --max-shape 2x200"),
        ({"device_memory_size_v2": 8 << 30}, r"A10 \(sm_86\) can spare 4,096 MiB. Build with --max-shape 1x200"),
        ({"tensors": ("spect", "sigma", "audio")}, "its inputs are spect, sigma, expected mel, z; build it"),
    ],
)
def test_failures_are_explained(state, message, install):
    root, library = install()
    vars(library).update(state)
    with pytest.raises(EngineError, match=message):
        trtwave.load(root, "tensorrt", memory_limit=8 << 30)


def test_a_runtime_that_did_not_start_is_never_destroyed(install):
    root, library = install()
    library.failing = "start"
    with suppress(EngineError):
        trtwave.load(root, "tensorrt")
    gc.collect()
    assert library.broken() is not None


def test_an_error_of_another_plan_does_not_stop_this_one(install):
    root, library = install()
    logger(library).log(1, "An error that nobody asked about.")
    trtwave.load(root, "tensorrt").close()


@pytest.mark.parametrize(("failing", "message"), [("launch", "Cask"), ("in silence", "(?i)not finite|NaN")])
def test_a_run_that_fails_and_returns_true_never_gives_the_last_callers_audio(install, failing, message):
    root, library = install()
    with trtwave.load(root, "tensorrt") as vocoder:
        mel = random_inputs(vocoder.spec, 9)[0]
        expected = vocoder(mel, seed=1)
        library.failing = failing
        with pytest.raises(TrtwaveError, match=message):
            vocoder(mel - 1)
        library.failing = None
        logger(library).log(1, "An error between two calls.")
        assert np.array_equal(vocoder(mel, seed=1), expected)


def test_rtx_keeps_to_the_kernels_that_were_verified_and_bounds_its_cache(install, tmp_path):
    root, library = install("tensorrt-rtx", Traits(library="1.0"))
    folder = tmp_path / "cache" / "tensorrt-rtx"
    folder.mkdir(parents=True)
    for age, name in enumerate(["recent.cache", "old.cache", "older.cache"]):
        with (folder / name).open("wb") as file:
            file.truncate(200 << 20)
        os.utime(folder / name, (0, 1000 - age))
    trtwave.load(root, "tensorrt-rtx").close()
    assert library.dynamic_shapes_kernel_specialization_strategy == "none"
    assert [file.name for file in folder.glob("*.cache")] == ["recent.cache"]
    assert len(list(folder.glob("*.kernels"))) == 1


@pytest.mark.parametrize(("arch", "runs"), [(61, False), (70, False), (100, False), (86, True)])
def test_rtx_is_said_to_run_only_where_it_has_plans(rtx, arch, runs):
    assert (run.unavailable("tensorrt-rtx", replace(A10, arch=arch, driver=13000)) is None) == runs


@pytest.mark.parametrize(("arch", "driver", "runs"), [(89, 12000, True), (90, 12080, False), (90, 12090, True)])
@pytest.mark.filterwarnings("ignore:.*would be faster")
def test_an_ampere_plus_plugin_needs_a_driver_that_reads_its_ptx(install, arch, driver, runs):
    native = Native(cpu=platform.machine(), glibc=(2, 17), driver=12000, abi=1, arch=86, ptx_driver=12090)
    traits = Traits(library="1.0", plugin=True, portable_from=80, native=native)
    root, _ = install(traits=traits, gpu=replace(A10, arch=arch, driver=driver))
    with (
        nullcontext() if runs else pytest.raises(EngineError, match=r"driver for CUDA 12\.9 and this one is for 12\.8")
    ):
        trtwave.load(root, "tensorrt", 0).close()


def test_another_gpu_model_needs_a_compatibility_level(install):
    with pytest.raises(EngineError, match="built for NVIDIA A10 alone, with no --hardware-compatibility-level"):
        trtwave.load(install(gpu=RTX_3090)[0], "tensorrt")
    details = {"hardware_compatibility_level": "sameComputeCapability"}
    root, _ = install(traits=Traits(library="1.0", tuned_on=A10.name, details=details), gpu=RTX_3090)
    with trtwave.load(root, "tensorrt") as vocoder:
        assert vocoder.backend == "tensorrt"


def test_the_real_librarys_reason_reaches_the_user(tmp_path):
    (tmp_path / "model.plan").write_bytes(b"not a plan" * 100)
    with pytest.raises(EngineError, match=r"could not load .*model\.plan: .*Error Code"):
        open_plan(pytest.importorskip("tensorrt_rtx"), tmp_path / "model.plan", None, False)
