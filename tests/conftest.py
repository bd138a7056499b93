"""Fixtures and settings for the whole suite."""

import os
import signal
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from trtwave.core.gpu import gpus
from trtwave.core.progress import SILENT
from trtwave.core.toolchain import find_toolchain
from trtwave.errors import BuildError
from trtwave.models.waveglow.cuda.library import WaveGlowLibrary
from trtwave.serve import environment

pytest_plugins = ["pytester", "tests.skips"]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# A shell's background job ignores Ctrl-C, and so would the processes that tests start in order to interrupt them.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("trtwave", derandomize=True, database=None, deadline=None)
settings.load_profile("trtwave")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Comes before a test's own conditions, which need not hold where there is no GPU."""
    if item.get_closest_marker("gpu") and not gpus():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip(f"needs the reference data in {folder}")
    return folder


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    """Keeps the run out of the user's cache folder, unless TRTWAVE_CACHE names one to reuse."""
    folder = Path(os.environ.get("TRTWAVE_CACHE") or tmp_path_factory.mktemp("cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTWAVE_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def launcher(user_cache):
    """Compiles the WaveGlow kernels for an architecture, through the cache."""
    try:
        toolchain = find_toolchain()
    except BuildError as error:
        pytest.skip(str(error))
    return lambda arch: toolchain.build(WaveGlowLibrary.sources(), arch)


@pytest.fixture(scope="session")
def triton(user_cache, tmp_path_factory, worker_id):
    """The real server's environment, installed once for all workers, and the variables that lead to it."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent
    cache = shared / "triton-cache" if user_cache.is_relative_to(base) else user_cache
    with FileLock(shared / "triton.lock"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTWAVE_CACHE", str(cache))
        return environment.prepare([], SILENT), {"TRTWAVE_CACHE": str(cache), "CUDA_VISIBLE_DEVICES": ""}
