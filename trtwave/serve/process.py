"""A child process that, with its own children, never outlives this one."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.02


@contextmanager
def supervised(
    command: Sequence[str], variables: Mapping[str, str], folder: Path, grace: float
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command during the block. It then gets SIGTERM and `grace` seconds, and whatever is left is killed.

    If the calling thread dies without leaving the block, as under SIGKILL, the kernel kills the command at once.
    Within the block, ask `status_after` and not the process's own `wait` or `poll`.
    """
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.Popen(
        command,
        env=variables,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=2,  # Standard output is for results.
        start_new_session=True,  # A group to kill, which the terminal's signals do not reach.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    try:
        yield process
    finally:
        try:
            os.kill(process.pid, signal.SIGTERM)
            status_after(process, grace)
        finally:  # Also at a second interrupt.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def status_after(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Waits up to `seconds` for a process to end, without reaping it. Returns its `returncode`, or None if it runs.

    `Popen.wait` and `Popen.poll` take a lock that an interrupt can leave held, and the next wait then never returns.
    """
    deadline = time.monotonic() + seconds
    while not (ended := os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.monotonic() >= deadline:
            return None
        time.sleep(_POLL_SECONDS)
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
