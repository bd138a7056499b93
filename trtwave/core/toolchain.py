"""Compiles the sources under `plugins/` for any architecture, with no GPU and through a cache.

Two variables help with work on kernels. `TRTWAVE_LINE_INFO=1` lets Nsight Compute and compute-sanitizer name source
lines, and `TRTWAVE_SASS=FOLDER` writes the machine code of each CUDA source there.
"""

import errno
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from trtwave.core import glibc
from trtwave.core.arch import arch_name
from trtwave.core.files import atomic, cache_folder
from trtwave.core.native import Native
from trtwave.core.nvcc import PORTABLE_ARCH, Nvcc, find_nvcc, find_tool
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import BuildError

_PACKAGE = Path(__file__).parents[1]
PLUGINS = _PACKAGE / "plugins" if (_PACKAGE / "plugins").is_dir() else _PACKAGE.parent / "plugins"
"""Inside the package in a wheel, and beside it in a checkout."""

_HEADERS = {".h", ".cuh", ".hpp"}
_COMPILE = ("-std=c++17", "-O3", "-Xptxas=-v", "-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra")
_LINK = ("--cudart=static", "-Xcompiler=-static-libstdc++,-static-libgcc", "-Xlinker=--exclude-libs,ALL,--strip-all")


@dataclass(frozen=True)
class Binary:
    """A library or program in the cache."""

    path: Path
    log: str
    """The commands that made it, and what they printed."""
    key: str
    """A hash of its sources, flags and compilers."""
    driver: int
    """The minimum driver that runs it, in the units of `Gpu.driver`."""
    arch: int
    ptx_driver: int
    """The minimum driver that compiles its PTX, as a GPU of another architecture must."""

    def native(self, abi: int) -> Native:
        """What it needs of a machine."""
        oldest = max(glibc.required(self.path), glibc.BASELINE)
        cpu = platform.machine()
        return Native(cpu=cpu, glibc=oldest, driver=self.driver, abi=abi, arch=self.arch, ptx_driver=self.ptx_driver)


class Toolchain(Nvcc):
    def build(
        self,
        sources: Sequence[Path],
        arch: int,
        *,
        common: Sequence[Path] = (),
        includes: Sequence[Path] = (),
        flags: Sequence[str] = (),
        executable: bool = False,
        progress: Progress = SILENT,
    ) -> Binary:
        """Compiles and links a shared library, or a program.

        `includes` (folders outside `plugins/`) and `flags` apply to `sources`. The sources in `common` are compiled
        without them, so that their objects are shared with every other binary that holds them.
        """
        sources = [*common, *sources]
        extra = [*flags, *(f"-isystem={folder}" for folder in includes)]
        with (
            progress.step(f"Compiling for {arch_name(arch)}", len(sources)) as advance,
            ThreadPoolExecutor(os.cpu_count()) as pool,
        ):

            def compile_one(source: Path) -> Path:
                own = source not in common
                result = self._compile(source, arch, extra if own else (), includes if own else ())
                if source.suffix == ".cu" and (folder := os.environ.get("TRTWAVE_SASS")):
                    self._write_sass(result, Path(folder, arch_name(arch), source.parent.name, f"{source.stem}.sass"))
                advance(1)
                return result

            objects = list(pool.map(compile_one, sources))
        path = self._link(objects, [], "program") if executable else self._link_library(objects, arch)
        log = "".join((file.parent / "log").read_text() for file in [*objects, path])
        key, (major, minor) = _digest(file.parent.name for file in objects), self.version
        return Binary(path, log, key, self.minimum_driver(arch), arch, 1000 * major + 10 * minor)

    def _targets(self, arch: int) -> list[str]:
        known = max(known for known in self.archs if known <= arch)
        targets = {f"arch=compute_{PORTABLE_ARCH},code=compute_{PORTABLE_ARCH}"}
        if arch == 90:
            targets.add("arch=compute_90a,code=sm_90a")
        else:
            ptx = 89 if known == 90 else known  # The kernels take compute_90 to mean that wgmma is there.
            targets.add(f"arch=compute_{ptx},code=compute_{ptx}")
            if arch == known:
                targets.add(f"arch=compute_{arch},code=sm_{arch}")
        lines = ["-lineinfo"] if os.environ.get("TRTWAVE_LINE_INFO", "0") not in ("", "0") else []
        return [*(f"-gencode={target}" for target in sorted(targets)), *lines]

    def _compile(self, source: Path, arch: int, flags: Sequence[str] = (), includes: Sequence[Path] = ()) -> Path:
        options = [*_COMPILE, *(self._targets(arch) if source.suffix == ".cu" else ()), *flags]
        folders = [PLUGINS / "include", PLUGINS / "common", source.parent, *includes]
        headers = sorted({file for folder in folders for file in folder.rglob("*") if file.suffix in _HEADERS})
        place = [str(source)] if "-lineinfo" in options else []  # Line information holds the sources' paths.
        key = _digest([self.identity, *options, *place, *(file.read_bytes() for file in [source, *headers])])
        arguments = [*options, f"-I{PLUGINS}", f"-I{PLUGINS / 'include'}", "-c", str(source)]
        return self._run_cached(key, arguments, "object.o")

    def _link(self, objects: Sequence[Path], options: Sequence[str], name: str) -> Path:
        libraries = [f"-L{folder}" for folder in [self.nvcc.parents[1] / "lib"] if any(folder.glob("libcudart*"))]
        arguments = [*_LINK, *libraries, *options, *map(str, objects)]
        return self._run_cached(_digest([self.identity, *arguments]), arguments, name)

    def _link_library(self, objects: Sequence[Path], arch: int) -> Path:
        """Links once, and again for the baseline glibc if the result asks for a later one."""
        library = self._link(objects, ["-shared"], "lib.so")
        if glibc.required(library) <= glibc.BASELINE:
            return library
        source = glibc.stub_source(library, self.host)
        arguments = [*glibc.STUB_OPTIONS, "--x=c++"]
        stub = self._run_cached(_digest([self.identity, *arguments, source]), arguments, "libstub.so", source)
        return self._link([*objects, self._compile(glibc.COMPAT, arch), stub], glibc.LINK_OPTIONS, "lib.so")

    def _run_cached(self, key: str, arguments: Sequence[str], name: str, source: str | None = None) -> Path:
        """Runs nvcc, on `source` too if that text is given, unless the cache has the result."""
        entry = cache_folder("nvcc", "v1", key)
        if not (entry / name).is_file():
            with atomic(entry) as draft:
                draft.mkdir()
                if source is not None:
                    (draft / "source.cpp").write_text(source)
                    arguments = [*arguments, str(draft / "source.cpp")]
                command = [str(self.nvcc), *arguments, "-o", str(draft / name)]
                done = _run(command)
                log = f"$ {shlex.join(command)}\n{done.stdout}"
                if done.returncode:
                    if os.strerror(errno.ENOSPC) in done.stdout:
                        folders = [entry.parent, Path(tempfile.gettempdir())]
                        full = min(folders, key=lambda folder: shutil.disk_usage(folder).free)
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(full))
                    raise BuildError(f"{self} failed:\n{log.strip()}")
                (draft / "log").write_text(log)
        return entry / name

    def _write_sass(self, compiled: Path, target: Path) -> None:
        dump, disassembler = (find_tool(name, self) for name in ("cuobjdump", "nvdisasm"))
        if dump is None or disassembler is None:
            raise BuildError(
                "TRTWAVE_SASS needs cuobjdump and nvdisasm: pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm"
            )
        done = _run([str(dump), "--dump-sass", str(compiled)], NVDISASM_PATH=str(disassembler.parent))
        if done.returncode:
            raise BuildError(f"cuobjdump failed: {done.stdout.strip()}")
        with atomic(target) as draft:
            draft.write_text(done.stdout)


def find_toolchain(arch: int | None = None) -> Toolchain:
    """A compiler for `arch` that suits this machine's driver. Raises `BuildError` if there is none."""
    return Toolchain(**vars(find_nvcc(arch)))


def sources_in(folder: str) -> list[Path]:
    """The C++ and CUDA sources in one folder of `plugins/`."""
    return sorted(file for file in (PLUGINS / folder).iterdir() if file.suffix in {".cu", ".cpp"})


def _run(command: Sequence[str], **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | variables | {"LC_ALL": "C"}
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", env=environment
    )


def _digest(parts: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:32]
