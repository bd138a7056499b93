"""Where the commands that take many files run the work for each, and how that work reports back.

Reading or writing a file is mostly Python, and takes longer than vocoding it. Threads overlap that with the engine but
not with itself, so a long list of files gets processes.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, NamedTuple

from trtwave.cli import console
from trtwave.core.progress import Progress
from trtwave.errors import TrtwaveError, TrtwaveWarning

WORKERS = max(2, min(8, os.cpu_count() or 1))
MANY_FILES = 24
"""Fewer would not repay the start of the processes."""

_current = threading.local()
"""`notes` and `warnings`: the lists of the attempt that this thread is making."""


class MainProcessOnlyError(TrtwaveError):
    """A reader in another process raises it if a file needs something that cannot be sent there."""


class Attempt(NamedTuple):
    """How one piece of work went."""

    value: Any
    failure: TrtwaveError | None
    notes: list[str]
    warnings: list[str]


def attempt(work: Callable[[], object]) -> Attempt:
    """Does the work of one file or utterance. A failure that need not stop the other files is returned, not raised."""
    value, failure = None, None
    _current.notes, _current.warnings = notes, doubts = list[str](), list[str]()
    try:
        value = work()
    except TrtwaveError as error:
        failure = error.with_traceback(None)  # The traceback would keep the failed work's arrays alive.
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        failure = TrtwaveError(f"its output could not be written: {place}{error.strerror or error}")
    except MemoryError:
        failure = TrtwaveError("this machine ran out of memory for it; split it, or free some memory")
    finally:
        vars(_current).clear()
    return Attempt(value, failure, notes, doubts)


def attempt_each(works: Sequence[Callable[[], object]]) -> list[Attempt]:
    return list(map(attempt, works))


class Notes(Progress):
    """Adds its notes to the attempt that is being made."""

    def note(self, message: str) -> None:
        _current.notes.append(message)


def prepare_for_attempts() -> None:
    """Has this process add its warnings to the attempt that raises them, and reuse its arrays' memory."""
    warnings.simplefilter("always", TrtwaveWarning)
    warnings.showwarning = _keep_warning
    # glibc returns freed memory to the system, and faults it in again for the next file, until it has seen a block
    # of this size freed.
    bytes(31 << 20)


@contextmanager
def processes_for(files: int) -> Iterator[ProcessPoolExecutor | None]:
    """Processes, or None for a few files. They are forked at once, so call this before any thread or engine starts."""
    if files < MANY_FILES or sys.platform != "linux":
        yield None
        return
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork"), _start_process)
    try:
        # They inherit the mask. So a signal stops only the command, which lets them finish the files in hand.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
        try:
            pool.submit(int)  # The pool starts its processes with its first work.
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield pool
    except BrokenProcessPool as error:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        raise TrtwaveError("A process that reads and writes files was killed, perhaps for want of memory.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_process() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare_for_attempts()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _keep_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    if hasattr(_current, "warnings"):
        _current.warnings.append(str(message))
    else:
        console.warning(str(message))
