"""The voices of one model's process. Each is opened when it is needed, and follows its bundle when that is replaced.

A voice's path may be a link. When the link comes to point to another folder, that bundle is opened, verified and warmed
beside the old one, which is closed once its last caller has finished. All of this belongs to one event loop.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from trtwave.bundle.bundle import Bundle
from trtwave.core import driver
from trtwave.core.gpu import find_device
from trtwave.errors import EngineError, InputError, TrtwaveError
from trtwave.models.registry import spec_of
from trtwave.models.workload import stretch
from trtwave.runtime.inputs import EngineForm
from trtwave.runtime.load import load
from trtwave.runtime.vocoder import Vocoder, like_source

_WARM_UP_FRAMES = 32
"""The warm-up is long enough to run all the code of a request, and short enough to be quick on a CPU."""
_RETRY_SECONDS = 10
"""A bundle that could not be opened is not tried again for this long."""
_IDLE_SECONDS = 10
"""When memory is short, a voice that has had no caller for this long is closed, to make room for other processes."""
_UNASKED_SECONDS = 60
"""A voice that was opened ahead of its callers is closed if none has come for this long."""
_RESERVE = 0.05
"""The share of the device's memory that is kept free, beside room for the largest voice."""


def open_warm(path: Path | str, device: str, backend: str | None = None) -> Vocoder:
    """A verified vocoder that has made its first call, and that takes arrays only in its model's own layout."""
    bundle = Bundle.open(path)
    spec = spec_of(bundle)
    vocoder = load(path, backend, device)
    like_source(vocoder, overhang=False)
    try:
        vocoder(EngineForm(stretch(spec, bundle.speech, max(_WARM_UP_FRAMES, spec.min_frames))))
        if vocoder.encoder:
            _ = vocoder.encoder.inputs  # This reads its model, which would otherwise hold up the event loop.
    except BaseException:
        vocoder.close()
        raise
    return vocoder


class Usage(NamedTuple):
    audio_seconds: float = 0.0
    late_pieces: int = 0
    open_streams: int = 0


class _Engine:
    """One bundle of a voice, open."""

    def __init__(self, source: Path, vocoder: Vocoder) -> None:
        self.source, self.vocoder = source, vocoder
        self.callers, self.last_used = 0, time.monotonic()
        self._warm_up_seconds = vocoder.stats().audio_seconds

    def usage(self) -> Usage:
        stats = self.vocoder.stats()
        return Usage(stats.audio_seconds - self._warm_up_seconds, stats.late_pieces, stats.open_streams)


class _Failure(NamedTuple):
    source: Path
    message: str
    until: float


class _Voice:
    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self.current: _Engine | None = None
        self.engines: list[_Engine] = []
        """The current one, and those that it has replaced and that still have callers."""
        self.closed = Usage()
        """The totals of its engines that have been closed."""
        self.opening: asyncio.Task[None] | None = None
        self.failure: _Failure | None = None
        self.waiting = 0
        """The callers who wait for it to open."""
        self.asked = False
        """Whether it has ever had a caller."""
        self._source, self._status = path, (0, 0)

    def source(self) -> Path:
        """The folder to which its path leads. It is polled, so it is resolved only when `stat` shows a change."""
        with suppress(OSError):
            status = self.path.stat()
            if self._status != (changed := (status.st_ino, status.st_ctime_ns)):
                self._source, self._status = self.path.resolve(), changed
        return self._source

    def failed(self, source: Path) -> str | None:
        """The error, if opening this bundle failed too recently to try again."""
        recent = self.failure and self.failure.source == source and time.monotonic() < self.failure.until
        return self.failure.message if self.failure and recent else None


class Voices:
    def __init__(self, paths: Mapping[str, Path], device: str, report: Callable[[str], None]) -> None:
        """`report` hears of each bundle that cannot be opened."""
        self._voices = {name: _Voice(name, path) for name, path in paths.items()}
        self._device, self._report = device, report
        self._largest = max(map(_bytes_needed, paths.values()))
        self._thread, self._turn = ThreadPoolExecutor(1), asyncio.Lock()
        """Engines are opened one at a time, so that the free memory is known before each."""

    def name_for(self, asked: str | None) -> str:
        """The voice of a request, which need not name the only one."""
        if asked is None and len(self._voices) == 1:
            return next(iter(self._voices))
        if asked is None or asked not in self._voices:
            found = "The request has no input `voice`" if asked is None else f"There is no voice {asked[:80]!r}"
            raise InputError(f"{found}. Name one of: {', '.join(self._voices)}.")
        return asked

    async def open_ahead(self, name: str) -> None:
        """Opens a voice before its first caller comes, or raises the reason that it cannot be opened."""
        await self._wait_for(self._voices[name])

    @asynccontextmanager
    async def use(self, name: str) -> AsyncIterator[Vocoder]:
        """The voice's vocoder, which stays open during the block, even if the voice is replaced."""
        voice = self._voices[name]
        voice.asked = True
        engine = voice.current or await self._wait_for(voice)
        engine.callers += 1
        try:
            yield engine.vocoder
        finally:
            engine.callers -= 1
            engine.last_used = time.monotonic()

    def usage(self) -> dict[str, Usage]:
        """The totals of each voice that has been opened, over all its bundles."""
        return {
            name: _total(voice.closed, *(engine.usage() for engine in voice.engines))
            for name, voice in self._voices.items()
            if voice.engines or any(voice.closed)
        }

    async def tend(self) -> None:
        """Starts to open the bundles that have been replaced, and closes what is no longer needed."""
        for voice in self._voices.values():
            if engine := voice.current:
                if not voice.asked and time.monotonic() - engine.last_used > _UNASKED_SECONDS:
                    voice.current = None
                elif (source := voice.source()) != engine.source and not voice.failed(source):
                    self._start_opening(voice)
            for engine in [each for each in voice.engines if each is not voice.current and not each.callers]:
                self._close(voice, engine)
        if len(self._voices) > 1 and not self._turn.locked():
            async with self._turn:
                await self._make_room(_IDLE_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*(voice.opening for voice in self._voices.values() if voice.opening))
        for voice in self._voices.values():
            for engine in list(voice.engines):
                self._close(voice, engine)
        self._thread.shutdown()

    async def _wait_for(self, voice: _Voice) -> _Engine:
        voice.waiting += 1
        try:
            while not voice.current:
                if message := voice.failed(voice.source()):
                    raise EngineError(message)
                await asyncio.shield(self._start_opening(voice))
            return voice.current
        finally:
            voice.waiting -= 1

    def _start_opening(self, voice: _Voice) -> asyncio.Task[None]:
        voice.opening = voice.opening or asyncio.create_task(self._open(voice))
        return voice.opening

    async def _open(self, voice: _Voice) -> None:
        async with self._turn:
            source = voice.source()
            try:
                voice.current = _Engine(source, await self._open_in_thread(voice.path))
                voice.engines.append(voice.current)
            except Exception as error:  # Whatever it is, it is this voice's alone.
                message = f"The voice {voice.name!r} cannot be opened. {error}"
                voice.failure = _Failure(source, message, time.monotonic() + _RETRY_SECONDS)
                self._report(message + (" Its earlier bundle stays." if voice.current else ""))
            finally:
                voice.opening = None

    async def _open_in_thread(self, path: Path) -> Vocoder:
        if not path.exists():
            raise EngineError("It has no bundle that can run here. The server's log says why.")
        await self._make_room(0)
        while True:
            try:
                return await asyncio.wrap_future(self._thread.submit(open_warm, path, self._device))
            except (TrtwaveError, MemoryError) as error:
                lacks_memory = isinstance(error, MemoryError) or "out of memory" in str(error)
                if not (lacks_memory and (idle := self._idlest(0))):
                    raise
                self._close(*idle)

    async def _make_room(self, idle_seconds: float) -> None:
        while self._idlest(idle_seconds):
            free, total = await asyncio.wrap_future(self._thread.submit(_memory, self._device))
            if free >= _RESERVE * total + self._largest:
                return
            if idle := self._idlest(idle_seconds):
                self._close(*idle)

    def _idlest(self, seconds: float) -> tuple[_Voice, _Engine] | None:
        """The engine that has had no caller for longest, if that is at least `seconds`."""
        found, oldest = None, time.monotonic() - seconds
        for voice in self._voices.values():
            engine = voice.current
            if engine and not (engine.callers or voice.waiting or voice.opening) and engine.last_used <= oldest:
                found, oldest = (voice, engine), engine.last_used
        return found

    def _close(self, voice: _Voice, engine: _Engine) -> None:
        voice.engines.remove(engine)
        voice.closed = _total(voice.closed, engine.usage())
        if voice.current is engine:
            voice.current = None
        self._thread.submit(engine.vocoder.close)


def _total(*usages: Usage) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def _bytes_needed(path: Path) -> int:
    """About what a voice takes once it is open. One that cannot be read fails when it is asked for."""
    with suppress(TrtwaveError):
        engines = Bundle.open(path).manifest.engines
        return max(each.traits.gpu_bytes or 2 * sum(file.size for file in each.files.values()) for each in engines)
    return 0


def _memory(device: str) -> tuple[float, float]:
    """The bytes that are free on a device, and in all."""
    if gpu := find_device(device):
        return driver.memory_free(gpu.index), gpu.memory
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/meminfo").read_text()))
    return 1024 * int(sizes["MemAvailable"]), 1024 * int(sizes["MemTotal"])
