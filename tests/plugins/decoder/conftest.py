import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from trtwave.core.files import atomic
from trtwave.core.gpu import find_gpu
from trtwave.core.toolchain import PLUGINS, find_toolchain
from trtwave.errors import BuildError
from trtwave.models.decoder.library import DecoderLibrary

HOST = Path(__file__).with_name("host")


@pytest.fixture(scope="session")
def toolchain(user_cache):
    try:
        return find_toolchain()
    except BuildError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def compiled(toolchain):
    """Compiles the engine for an architecture, by default this GPU's, through the cache."""
    return lambda arch=None: toolchain.build(DecoderLibrary.sources(), arch or find_gpu().arch)


@pytest.fixture(scope="session")
def on_host(toolchain, user_cache):
    """The engine with its portable kernels, compiled for the CPU. host/cuda_on_host.h says what that can show."""
    files = sorted(file for top in (HOST, PLUGINS) for file in top.rglob("*") if file.is_file())
    folder = user_cache / f"host-engine-{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:16]}"
    if not folder.exists():
        nvcc = [toolchain.nvcc, "-std=c++17", "--cudart=none", f"-I{HOST}", f"-I{PLUGINS}", f"-I{PLUGINS / 'include'}"]
        flags = (
            "-O1,-w,-fPIC,-fvisibility=hidden,-march=native,-ffp-contract=off,-fno-strict-aliasing,-U_FORTIFY_SOURCE"
        )
        sources = [HOST / "runtime.cpp", *(each for each in DecoderLibrary.sources() if each.name != "hopper.cu")]
        with atomic(folder) as draft, ThreadPoolExecutor(2) as pool:
            draft.mkdir()
            objects = [draft / f"{source.stem}.o" for source in sources]
            compile_one = [*nvcc, "-x=c++", "-include=cuda_on_host.h", f"-Xcompiler={flags}", "-c"]
            list(
                pool.map(
                    subprocess.check_call, ([*compile_one, s, "-o", o] for s, o in zip(sources, objects, strict=True))
                )
            )
            subprocess.check_call([*nvcc, "-shared", "-Xlinker=-Bsymbolic", *objects, "-o", draft / "lib.so"])
    return folder / "lib.so"
