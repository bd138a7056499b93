"""Runs a command over many files, so that reading, computing and writing overlap.

Threads read files ahead of the main thread, and finish work behind it. Whatever that work reports is printed by the
main thread, in the order of the files. A file that fails does not stop the others.
"""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trtwave.cli import console
from trtwave.core.progress import Progress
from trtwave.errors import TrtwaveError, TrtwaveWarning

T = TypeVar("T")

_THREADS = max(2, min(8, os.cpu_count() or 1))
_FILES_AHEAD, _BYTES_AHEAD = 128, 64 << 20
"""How far reading runs ahead. A larger file is read by itself."""

_current = threading.local()
"""`notes` and `warnings`: the lists of the attempt that this thread is making."""


class Attempt(NamedTuple):
    """How one piece of work went."""

    value: Any
    failure: TrtwaveError | None
    notes: list[str]
    warnings: list[str]


@dataclass
class File:
    path: Path
    utterances: Sequence[str] = ()
    """Their names, if a failure should say which of several it spoiled."""
    unreported: deque[tuple[str, Future[Attempt]]] = field(default_factory=deque)
    failures: list[tuple[str, TrtwaveError]] = field(default_factory=list)
    complete: bool = False
    """No more work will be added."""

    def failure(self) -> TrtwaveError:
        """The worst."""
        worst = max((error for _, error in self.failures), key=lambda error: error.exit_status)
        if len(self.utterances) < 2:
            return worst
        span, failed = f"{self.utterances[0]} to {self.utterances[-1]}", ", ".join(name for name, _ in self.failures)
        return type(worst)(f"Of its utterances {span}, these failed: {failed}. {worst}")


class Pipeline:
    """Work that gives a `Path` has written it, and the path is printed."""

    def __init__(self, pool: ThreadPoolExecutor, progress: Progress, advance: Callable[[int], None]) -> None:
        self._pool, self._progress, self._advance = pool, progress, advance
        self._files: deque[File] = deque()
        self._running: deque[Future[Attempt]] = deque()
        self.statuses: list[int] = []
        """The exit status of each file that has failed."""

    @property
    def status(self) -> int:
        return max(self.statuses, default=0)

    def read(
        self, paths: Sequence[Path], reader: Callable[[Path, Progress], T], share: Callable[[T], float] = lambda _: 1
    ) -> Iterator[list[tuple[File, T]]]:
        """The files that could be read, in groups whose shares add up to 1 or more."""
        group, total = [], 0.0
        for index, (path, reading) in enumerate(self._read_ahead(paths, reader), 1):
            self._files.append(file := File(path))
            result = reading.result()
            file.unreported.append(("", _done(result._replace(value=None))))
            if not result.failure:
                group.append((file, result.value))
                total += share(result.value)
            if total >= 1 or index == len(paths):
                yield group
                group, total = [], 0.0
                for each in self._files:
                    each.complete = True
                self._report()

    def now(self, file: File, work: Callable[[], T], utterance: str = "") -> T | None:
        """Does the work on this thread. None stands for a failure."""
        result = attempt(work)
        kept = result.value if isinstance(result.value, Path) else None
        file.unreported.append((utterance, _done(result._replace(value=kept))))
        value: T | None = result.value
        return value

    def later(self, file: File, work: Callable[[], Path | None], utterance: str = "") -> None:
        """Hands the work to another thread."""
        self._running.append(future := self._pool.submit(attempt, work))
        file.unreported.append((utterance, future))

    def catch_up(self, running: int = 0) -> None:
        """Waits until only so many pieces of work are left, which bounds the memory that they hold."""
        while len(self._running) > running:
            wait([self._running.popleft()])
        self._report()

    def _read_ahead(
        self, paths: Sequence[Path], reader: Callable[[Path, Progress], object]
    ) -> Iterator[tuple[Path, Future[Attempt]]]:
        ahead: deque[tuple[Path, Future[Attempt], int]] = deque()
        held = 0
        for path in paths:
            size = _size(path)
            while ahead and (len(ahead) == _FILES_AHEAD or held + size > _BYTES_AHEAD):
                held -= ahead[0][2]
                yield ahead.popleft()[:2]
            ahead.append((path, self._pool.submit(attempt, partial(reader, path, _Notes())), size))
            held += size
        while ahead:
            yield ahead.popleft()[:2]

    def _report(self) -> None:
        written: list[str] = []

        def print_written() -> None:
            if written:
                console.say("\n".join(written))  # One line at a time would cost as much as vocoding it.
                written.clear()

        while self._files:
            file = self._files[0]
            while file.unreported and file.unreported[0][1].done():
                utterance, future = file.unreported.popleft()
                value, failure, notes, doubts = future.result()
                if notes or doubts:
                    print_written()
                for note in notes:
                    self._progress.note(note)
                for doubt in doubts:
                    console.warning(f"{file.path}: {doubt}")
                written += [str(value)] if value else []
                file.failures += [(utterance, failure)] if failure else []
            if file.unreported or not file.complete:
                break
            if file.failures:
                print_written()
                console.error(f"{file.path}: {file.failure()}")
                self.statuses.append(file.failure().exit_status)
            self._files.popleft()
            self._advance(1)
        print_written()


@contextmanager
def pipeline(title: str, count: int, progress: Progress) -> Iterator[Pipeline]:
    """A pipeline for `count` files. Nothing in it may call `warnings.catch_warnings`, which is not thread-safe."""
    pool = ThreadPoolExecutor(_THREADS, "trtwave files")
    with warnings.catch_warnings(action="always", category=TrtwaveWarning), progress.step(title, count) as advance:
        warnings.showwarning = _keep_warning
        try:
            yield (running := Pipeline(pool, progress, advance))
            running.catch_up()
        finally:
            pool.shutdown(cancel_futures=True)
    if running.statuses and count > 1:
        console.error(f"{len(running.statuses)} of {count} files failed.")


def attempt(work: Callable[[], object]) -> Attempt:
    """Does the work of one file or utterance, and keeps its failure, if that is of a kind that spares the others."""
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


class _Notes(Progress):
    def note(self, message: str) -> None:
        _current.notes.append(message)


def _keep_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    if hasattr(_current, "warnings"):
        _current.warnings.append(str(message))
    else:
        console.warning(str(message))


def _done(result: Attempt) -> Future[Attempt]:
    future: Future[Attempt] = Future()
    future.set_result(result)
    return future


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return 0  # Reading it says what is wrong.
