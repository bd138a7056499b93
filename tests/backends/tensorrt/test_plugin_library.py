"""Finding TensorRT's headers, compiling the plugin, and loading it into a real registry. No GPU is needed."""

import gc
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tools.plugin_harness import node_fields
from trtwave.backends.tensorrt.library import load_plugin, logger, require
from trtwave.backends.tensorrt.plugin_library import compile_plugin, find_headers
from trtwave.compiler.export import export_with_plugin
from trtwave.core.toolchain import PLUGINS
from trtwave.errors import BuildError, EngineError
from trtwave.models.waveglow.cuda.library import WaveGlowLibrary

IDENTITY = ("GatedStack", "1", "trtwave")


def write_headers(folder, major, minor):
    folder.mkdir(parents=True)
    names = (
        ("NV_TENSORRT_MAJOR", "NV_TENSORRT_MINOR") if minor < 10 else ("TRT_MAJOR_ENTERPRISE", "TRT_MINOR_ENTERPRISE")
    )
    (folder / "NvInferVersion.h").write_text(f"#define {names[0]} {major}\n#define {names[1]}  {minor} // Minor.\n")
    return folder


def test_headers_are_found_by_their_folder_or_its_parent(tmp_path, monkeypatch):
    old, new = write_headers(tmp_path / "old" / "include", 10, 9), write_headers(tmp_path / "new" / "include", 10, 16)
    monkeypatch.delenv("TENSORRT_ROOT", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(old.parent))
    assert find_headers(major=10) == old
    monkeypatch.setenv("TENSORRT_ROOT", str(new.parent))
    assert (find_headers(), find_headers(old), find_headers(old.parent)) == (new, old, old)


@pytest.mark.parametrize(
    ("version", "major", "message"),
    [
        ((10, 8), None, r"10\.9 or a later release, and those in .* are of 10\.8"),
        ((10, 9), 11, r"11\.0 or a later 11\.x"),
    ],
)
def test_headers_of_another_version_are_refused(version, major, message, tmp_path):
    with pytest.raises(BuildError, match=message):
        find_headers(write_headers(tmp_path / "include", *version), major)


@pytest.fixture(scope="module")
def rtx(rtx, headers):
    """Its registry needs no GPU. It has TensorRT 11's `ILoggerFinder`, which a plugin built for 10 would miscall."""
    try:
        find_headers(headers, major=11)
    except BuildError:
        pytest.skip("TensorRT-RTX's registry needs a plugin built against the headers of TensorRT 11")
    return rtx


@pytest.fixture(scope="module")
def library(headers):
    return compile_plugin(WaveGlowLibrary.sources(), headers, 86)


@pytest.fixture(scope="module")
def fields(small_model, tmp_path_factory):
    export_with_plugin(small_model, path := tmp_path_factory.mktemp("plugin") / "plugin.onnx")
    return node_fields(next(node for node in onnx.load(path).graph.node if node.op_type == IDENTITY[0]))


def create(trt, runtime, fields):
    types = {"int32": "INT32", "float16": "FLOAT16", "float32": "FLOAT32"}
    given = [
        trt.PluginField(name, array.reshape(-1), getattr(trt.PluginFieldType, types[array.dtype.name]))
        for name, array in fields.items()
    ]
    creator = runtime.get_plugin_registry().get_creator(*IDENTITY)
    return creator.create_plugin("stack", trt.PluginFieldCollection(given), trt.TensorRTPhase.BUILD)


def runtime_with(trt, library):
    runtime = trt.Runtime(logger(trt))
    load_plugin(runtime, library)
    return runtime


def test_it_compiles_without_warnings_and_needs_only_the_c_library(library):
    assert "warning" not in library.log
    dynamic = subprocess.run(["readelf", "-d", library.path], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in dynamic
    assert not any(name in dynamic for name in ("nvinfer", "tensorrt", "cuda", "stdc++"))


def test_a_real_registry_creates_the_plugin_from_the_exported_attributes(rtx, library, fields):
    runtime = runtime_with(rtx, library.path)
    assert {field.name for field in runtime.get_plugin_registry().get_creator(*IDENTITY).field_names} == set(fields)
    plugin = create(rtx, runtime, fields)
    core = plugin.get_capability_interface(rtx.PluginCapabilityType.CORE)
    assert (core.plugin_name, core.plugin_version, core.plugin_namespace) == IDENTITY


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("format_version", lambda old: old + 1, "`format_version` is 2, expected 1"),
        ("biases", lambda old: None, "`biases` is missing"),
        ("matrices", lambda old: old.astype(np.float32), "`matrices` has the wrong type"),
        ("layers", lambda old: np.repeat(old, 2), "`layers` has the wrong length"),
        ("matrices", lambda old: old[:-1], "trtwave GatedStack: "),
        ("channels", lambda old: -old, "trtwave GatedStack: "),
    ],
)
def test_a_bad_field_is_logged_and_gives_no_plugin(name, change, message, rtx, library, fields):
    changed = {key: value for key, value in (fields | {name: change(fields[name])}).items() if value is not None}
    runtime = runtime_with(rtx, library.path)
    with pytest.raises(EngineError, match=message):
        require("create the plugin", create, rtx, runtime, changed)


def test_two_bundles_libraries_share_a_process(rtx, library, fields, tmp_path):
    copy = shutil.copy(library.path, tmp_path / "copy.so")
    first, second, third = (runtime_with(rtx, path) for path in (library.path, copy, copy))
    with pytest.raises(EngineError, match="could not load the plugin library"):
        load_plugin(first, copy)
    assert create(rtx, first, fields) is not None
    del first, third
    gc.collect()
    assert create(rtx, second, fields) is not None
    with pytest.raises(EngineError, match="`format_version` is missing"):
        require("create the plugin", create, rtx, second, {"bands": fields["bands"]})
    assert rtx.get_plugin_registry().get_creator(*IDENTITY) is None


def test_a_moved_library_loads_in_a_fresh_process(rtx, library, tmp_path):
    (moved := tmp_path / "somewhere else").mkdir()
    program = (
        "import sys, tensorrt_rtx as trt; registry = trt.Runtime(trt.Logger()).get_plugin_registry();"
        f"registry.load_library(sys.argv[1]); print(registry.get_creator(*{IDENTITY}).name)"
    )
    command = [sys.executable, "-c", program, shutil.copy(library.path, moved)]
    assert subprocess.run(command, cwd="/", env={}, capture_output=True, text=True, check=True).stdout == "GatedStack\n"


def test_cmake_builds_the_same_library(rtx, headers, fields, tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("needs CMake")
    subprocess.run(
        ["cmake", "-S", PLUGINS, "-B", tmp_path, f"-DTENSORRT_ROOT={headers}", "-DTRTWAVE_ARCHS=90"], check=True
    )
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    runtime = runtime_with(rtx, tmp_path / "libtrtwave_plugin.so")
    assert create(rtx, runtime, fields) is not None
