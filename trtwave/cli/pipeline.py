"""Runs a command over many files, so that reading, computing and writing overlap.

Workers read files ahead of the main thread, and finish work behind it. Whatever that work reports is printed by the
main thread, in the order of the files. A file that fails does not stop the others.
"""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from trtwave.cli import console
from trtwave.cli.workers import (
    WORKERS,
    Attempt,
    MainProcessOnlyError,
    Notes,
    attempt,
    attempt_each,
    prepare_for_attempts,
)
from trtwave.core.progress import Progress
from trtwave.errors import TrtwaveError

T = TypeVar("T")
_Reader = Callable[[Path, Progress], object]

_FILES_AHEAD, _BYTES_AHEAD = 256, 64 << 20
"""How far reading runs ahead. A larger file is read by itself."""
_CHUNK_FILES, _CHUNK_BYTES = 16, 4 << 20
"""What a process gets at once. A larger file stays in this process, where it can be mapped."""


class _Pending(NamedTuple):
    """One attempt of several that a worker makes together."""

    chunk: Future[list[Attempt]]
    place: int

    def result(self) -> Attempt:
        return self.chunk.result()[self.place]


class _Reading:
    """Files that one worker reads together."""

    def __init__(self, paths: Sequence[Path], size: int, reader: _Reader, pool: Executor) -> None:
        self.size, self._paths = size, paths
        self._works = [partial(reader, path, Notes()) for path in paths]
        self._attempts = pool.submit(attempt_each, self._works)
        self._retries: dict[int, Future[Attempt]] = {}

    def retry(self, threads: Executor) -> bool:
        """Waits for the worker, and has threads read the files that its process could not. Returns whether any did."""
        for place, result in enumerate(self._attempts.result()):
            if isinstance(result.failure, MainProcessOnlyError) and place not in self._retries:
                self._retries[place] = threads.submit(attempt, self._works[place])
        return bool(self._retries)

    def results(self) -> Iterator[tuple[Path, Attempt]]:
        for place, (path, result) in enumerate(zip(self._paths, self._attempts.result(), strict=True)):
            yield path, self._retries[place].result() if place in self._retries else result


@dataclass
class File:
    path: Path
    utterances: Sequence[str] = ()
    """Their names, if a failure should say which of several it spoiled."""
    unreported: deque[tuple[str, Attempt | _Pending]] = field(default_factory=deque)
    failures: list[tuple[str, TrtwaveError]] = field(default_factory=list)
    open: int = 1
    """The file is reported once this is 0. It counts the caller of `read`, and each utterance in a running batch."""

    def failure(self) -> TrtwaveError:
        """The error with the highest exit status. It names the failed utterances if the file has several."""
        worst = max((error for _, error in self.failures), key=lambda error: error.exit_status)
        if len(self.utterances) < 2:
            return worst
        span, failed = f"{self.utterances[0]} to {self.utterances[-1]}", ", ".join(name for name, _ in self.failures)
        return type(worst)(f"Of its utterances {span}, these failed: {failed}. {worst}")


class Job(NamedTuple):
    """Work for another thread or process. If it gives a `Path` it has written that file, and the path is printed."""

    file: File
    work: Callable[[], Path | None]
    utterance: str = ""


class Pipeline:
    """With `processes`, readers and jobs must be picklable."""

    def __init__(
        self,
        threads: Executor,
        processes: Executor | None,
        count: int,
        progress: Progress,
        advance: Callable[[int], None],
    ) -> None:
        self._threads, self._pool, self._progress, self._advance = threads, processes or threads, progress, advance
        self._chunk = min(_CHUNK_FILES, count // (2 * WORKERS) + 1) if processes else 1
        self._files: deque[File] = deque()
        self._running: deque[_Pending] = deque()
        self.statuses: list[int] = []
        """The exit status of each file that has failed."""

    @property
    def status(self) -> int:
        return max(self.statuses, default=0)

    def read(
        self, paths: Sequence[Path], reader: Callable[[Path, Progress], T], share: Callable[[T], float] = lambda _: 1
    ) -> Iterator[list[tuple[File, T]]]:
        """The files that could be read, in groups whose shares add up to 1 or more."""
        group, files, total = [], [], 0.0
        for index, (path, result) in enumerate(self._read_ahead(paths, reader), 1):
            self._files.append(file := File(path))
            files.append(file)
            file.unreported.append(("", result._replace(value=None)))
            if not result.failure:
                group.append((file, result.value))
                total += share(result.value)
            if total >= 1 or index == len(paths):
                yield group
                for each in files:
                    each.open -= 1
                group, files, total = [], [], 0.0
                self._report()

    def now(self, file: File, work: Callable[[], T], utterance: str = "") -> T | None:
        """Does the work on this thread, as a `Job` would be done. None stands for a failure."""
        result = attempt(work)
        kept = result.value if isinstance(result.value, Path) else None
        file.unreported.append((utterance, result._replace(value=kept)))
        value: T | None = result.value
        return value

    def later(self, jobs: Sequence[Job]) -> None:
        for start in range(0, len(jobs), self._chunk):
            chunk = jobs[start : start + self._chunk]
            future = self._pool.submit(attempt_each, [job.work for job in chunk])
            for place, job in enumerate(chunk):
                self._running.append(pending := _Pending(future, place))
                job.file.unreported.append((job.utterance, pending))

    def catch_up(self, running: int = 0) -> None:
        """Waits until only so many jobs are left, which bounds the memory that they hold."""
        while len(self._running) > running:
            self._running.popleft().result()
        self._report()

    def _read_ahead(self, paths: Sequence[Path], reader: _Reader) -> Iterator[tuple[Path, Attempt]]:
        ahead: deque[_Reading] = deque()
        held = 0
        for chunk, size in self._chunks(paths):
            while ahead and (len(ahead) * self._chunk >= _FILES_AHEAD or held + size > _BYTES_AHEAD):
                held -= ahead[0].size
                yield from self._take_first(ahead)
            ahead.append(_Reading(chunk, size, reader, self._pool if size <= _CHUNK_BYTES else self._threads))
            held += size
        while ahead:
            yield from self._take_first(ahead)

    def _take_first(self, ahead: deque[_Reading]) -> Iterator[tuple[Path, Attempt]]:
        first = ahead.popleft()
        if first.retry(self._threads):  # Later files are likely to be of the same kind, and keep all the threads busy.
            for later in ahead:
                later.retry(self._threads)
        return first.results()

    def _chunks(self, paths: Sequence[Path]) -> Iterator[tuple[list[Path], int]]:
        """Runs of files, and their bytes."""
        chunk: list[Path] = []
        total = 0
        for path in paths:
            size = _size(path)
            if chunk and (len(chunk) == self._chunk or total + size > _CHUNK_BYTES):
                yield chunk, total
                chunk, total = [], 0
            chunk.append(path)
            total += size
        if chunk:
            yield chunk, total

    def _report(self) -> None:
        written: list[str] = []

        def print_written() -> None:
            if written:
                console.say("\n".join(written))  # One line at a time would cost as much as vocoding it.
                written.clear()

        while self._files:
            file = self._files[0]
            while file.unreported and (result := _ready(file.unreported[0][1])):
                (utterance, _), (value, failure, notes, doubts) = file.unreported.popleft(), result
                if notes or doubts:
                    print_written()
                for note in notes:
                    self._progress.note(note)
                for doubt in doubts:
                    console.warning(f"{file.path}: {doubt}")
                written += [str(value)] if value else []
                file.failures += [(utterance, failure)] if failure else []
            if file.unreported or file.open:
                break
            if file.failures:
                print_written()
                console.error(f"{file.path}: {file.failure()}")
                self.statuses.append(file.failure().exit_status)
            self._files.popleft()
            self._advance(1)
        print_written()


@contextmanager
def pipeline(title: str, count: int, progress: Progress, processes: Executor | None = None) -> Iterator[Pipeline]:
    """A pipeline for `count` files. Nothing in it may call `warnings.catch_warnings`, which is not thread-safe."""
    threads = ThreadPoolExecutor(WORKERS, "trtwave files")
    with warnings.catch_warnings(), progress.step(title, count) as advance:
        prepare_for_attempts()
        try:
            yield (running := Pipeline(threads, processes, count, progress, advance))
            running.catch_up()
        finally:
            threads.shutdown(cancel_futures=True)
    if running.statuses and count > 1:
        console.error(f"{len(running.statuses)} of {count} files failed.")


def _ready(result: Attempt | _Pending) -> Attempt | None:
    if isinstance(result, Attempt):
        return result
    return result.result() if result.chunk.done() else None


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return 0  # Reading it says what is wrong.
