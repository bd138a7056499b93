"""A child process that, with its own children, never outlives this one."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import current_thread, main_thread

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
    with ExitStack() as stack:
        with _interrupts_postponed():  # One that came out of `Popen` would leave a group that nobody knows of.
            process = subprocess.Popen(
                command,
                env=variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for results.
                start_new_session=True,  # A group to kill, which the terminal's signals do not reach.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
            stack.callback(_stop, process, grace)
        yield process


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


def _stop(process: subprocess.Popen[bytes], grace: float) -> None:
    try:
        os.kill(process.pid, signal.SIGTERM)
        status_after(process, grace)
    finally:  # Also at a second interrupt.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def _interrupts_postponed() -> Iterator[None]:
    """Python's handlers run after the block. A signal mask would not hold them back, since any thread can take one."""
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if callable(handler := signal.getsignal(number)) and current_thread() is main_thread():
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, frame: received.append(number))
            yield
    finally:
        for each in received:
            signal.raise_signal(each)
