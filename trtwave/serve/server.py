"""Runs a real Triton on some bundles."""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from typing import NoReturn

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.core import limits
from trtwave.core.files import cache_folder, remove
from trtwave.core.gpu import Gpu, gpus, why_no_gpu
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import EngineError, InputError, TrtwaveError, TrtwaveWarning
from trtwave.models.registry import spec_of
from trtwave.serve import environment
from trtwave.serve.address import Address
from trtwave.serve.catalog import entries_of
from trtwave.serve.process import status_after, supervised
from trtwave.serve.repository import link_repository
from trtwave.serve.shelf import Shelf
from trtwave.serve.watch import Watcher, trial_in

_DRAIN_SECONDS = 10
"""How long the requests in progress get when the server is told to stop."""
_POLL_SECONDS = 0.25
_SIZE_FLAG = "--http-max-input-size"
_JSON_BYTES = 24
"""The most that one float32 takes in a request that is sent as JSON, such as `-1.1920928955078125e-07,`."""
_SPARE_BYTES = 1 << 20
"""For a request's options, and for the vectors of each of its rows."""


class Server:
    def __init__(self, process: subprocess.Popen[bytes], watcher: Watcher | None) -> None:
        self._process, self._watcher = process, watcher

    def await_ready(self, address: Address) -> None:
        while not address.is_ready():
            self._check(0.1)

    def supervise(self) -> NoReturn:
        """Waits for as long as the server works, and takes up new bundles if it was asked to."""
        while True:
            self._check(_POLL_SECONDS)
            if self._watcher:
                self._watcher.poll()

    def _check(self, seconds: float) -> None:
        if (status := status_after(self._process, seconds)) is not None:
            ending = f"was killed by signal {-status}" if status < 0 else f"stopped with status {status}"
            raise EngineError(f"Triton {ending}. Its own messages, if any, are above.")


@contextmanager
def running(
    bundles: Mapping[str, Bundle], address: Address, progress: Progress = SILENT, *, watch: bool = False
) -> Iterator[Server]:
    """Yields a server of these voices once its models are ready. Nothing of it is left after the block."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trtwave-")))
        if shlex.quote(str(scratch)) != str(scratch):  # Triton passes a model's path to a shell, unquoted.
            raise InputError(f"Triton cannot run in {scratch.parent}. Set TMPDIR to a path of letters and digits.")
        stack.callback(_remove_shared_memory, scratch.name)
        shelf, entries = Shelf(scratch), entries_of(bundles)
        link_repository(entries, shelf.link_of, scratch / "models")
        engines = _stock(shelf, bundles)
        command, variables = _launcher([engine for gpu, engine in engines if gpu], scratch, progress)
        command += [
            f"--model-repository={scratch / 'models'}",
            *_size_limit(command, bundles.values()),
            *address.flags(),
            "--disable-auto-complete-config",
            *_closed_apis(),
            "--grpc-infer-allocation-pool-size=0",  # A reused request object would keep its largest buffers.
            "--log-info=false",
            f"--exit-timeout-secs={_DRAIN_SECONDS}",
            f"--backend-config=python,shm-region-prefix-name={scratch.name}",
            *([] if gpus() else ["--allow-gpu-metrics=false", "--pinned-memory-pool-byte-size=0"]),
        ]
        for gpu, label in dict.fromkeys((gpu, engine.label) for gpu, engine in engines):
            place = f"GPU {gpu.index}, {gpu}" if gpu else f"the CPU, since no GPU is visible: {why_no_gpu()}"
            progress.note(f"Starting Triton with {label} on {place}.")
        watcher = Watcher(shelf, bundles, entries, trial_in(variables, scratch), progress) if watch else None
        server = Server(stack.enter_context(supervised(command, variables, scratch, _DRAIN_SECONDS + 5)), watcher)
        server.await_ready(address)
        yield server


def _stock(shelf: Shelf, bundles: Mapping[str, Bundle]) -> list[tuple[Gpu | None, Engine]]:
    """Puts the voices on the shelf, and returns the engines that will run. One that cannot run stops no other."""
    engines: list[tuple[Gpu | None, Engine]] = []
    refused = {}
    for voice, bundle in bundles.items():
        try:
            engines += shelf.put(voice, bundle).items()
        except TrtwaveError as error:
            refused[voice] = error
    if not engines:
        raise next(iter(refused.values()))
    for voice, reason in refused.items():
        warnings.warn(f"Requests for the voice {voice!r} will fail. {reason}", TrtwaveWarning, stacklevel=2)
    return engines


def _launcher(gpu_engines: list[Engine], scratch: Path, progress: Progress) -> tuple[list[str], dict[str, str]]:
    """The server's command and variables, to run in `scratch`.

    Its embedded Python ignores PYTHONPATH. It imports from the working folder, and then from the environment of the
    first python3 on PATH.
    """
    (scratch / "trtwave").symlink_to(environment.PACKAGE)
    if found := shutil.which("tritonserver"):
        command, programs = [str(Path(found).absolute())], Path(sys.executable).parent
    else:
        own = environment.prepare(gpu_engines, progress)
        (scratch / "backends").symlink_to(own.triton / "backends")
        command = [str(own.triton / "bin/tritonserver"), f"--backend-directory={scratch / 'backends'}"]
        programs = own.root / "bin"
    path = os.pathsep.join([str(programs), *os.get_exec_path()])
    return command, {**os.environ, "PATH": path, "TRTWAVE_CACHE": str(cache_folder())}


def _size_limit(command: list[str], bundles: Iterable[Bundle]) -> list[str]:
    """The flag that bounds an HTTP request, if this Triton has it, as those from release 25.06 on do.

    No release has such a flag for gRPC.
    """
    if _SIZE_FLAG not in subprocess.run([*command, "--help"], capture_output=True, text=True, errors="replace").stderr:
        return []
    values = max(sum(prod(each.shape(limits.SERVED_FRAMES)) for each in spec_of(bundle).given) for bundle in bundles)
    return [f"{_SIZE_FLAG}={_JSON_BYTES * values + _SPARE_BYTES}"]


def _closed_apis() -> list[str]:
    """Flags that close the APIs with which a client could map the machine's shared memory, or write logs and traces.

    Triton cannot turn them off, and can only require a secret header. The secret shows in `ps`, so it holds a line
    break, which no client can send in a header.
    """
    rule = f"shared-memory,logging,trace:closed={secrets.token_hex(8)}\n."
    return [f"--http-restricted-api={rule}", f"--grpc-restricted-protocol={rule}"]


def _remove_shared_memory(prefix: str) -> None:
    """A server that was killed leaves its regions behind."""
    for region in Path("/dev/shm").glob(f"{prefix}*"):
        remove(region)
