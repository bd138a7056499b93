"""Live streams as iterators: pieces of input in, and pieces of audio out."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Any

from trtwave.audio.conventions import warn
from trtwave.core.arrays import Array
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.runtime.inputs import InputReader
from trtwave.runtime.live import LiveStream

_READ_AHEAD = 8
"""The pieces that `astream` takes from its source before their audio has been asked for."""


def read_pieces(reader: InputReader, value: Any, *, may_be_async: bool = False) -> Any:
    """The argument of `stream` or `astream`, as an iterable of pieces."""
    if may_be_async and isinstance(value, AsyncIterable):
        return value
    axes = len(reader.lead.layout)
    if isinstance(value, Mapping) or getattr(value, "ndim", None) == axes:
        return [value]
    if getattr(value, "ndim", None) == axes + 1 and value.shape[0] > 1:
        warn(
            f"mel_pieces is one array of shape {list(value.shape)}, so its {value.shape[0]} rows are joined as the "
            "pieces of one utterance. To stream them as a batch, pass `[mel]`.",
            TrtwaveWarning,
        )
    try:
        if not isinstance(value, str | bytes):
            return iter(value)
    except TypeError:
        pass
    remedy = "Use `astream` for that." if isinstance(value, AsyncIterable) else "Pass a list or a generator of them."
    raise InputError(f"mel_pieces is a {type(value).__name__}, and an iterable of mels is expected. {remedy}")


def stream_audio(live: LiveStream, pieces: Iterable[Array]) -> Iterator[Array]:
    """After each piece, yields the audio that is ready, if any is. At the end, yields the rest."""
    with live:
        for piece in pieces:
            if (audio := live.push(piece)).shape[-1]:
                yield audio
        if (audio := live.finish()).shape[-1]:
            yield audio


async def astream_audio(
    live: LiveStream, pieces: AsyncIterable[Array] | Iterable[Array]
) -> AsyncGenerator[Array, None]:
    """`stream_audio`, which goes on reading while the engine works, so that pieces which wait are merged."""
    pushes: asyncio.Queue[asyncio.Task[Array] | None] = asyncio.Queue()
    unread: deque[asyncio.Task[Array]] = deque()
    room = asyncio.Semaphore(_READ_AHEAD)

    async def read() -> None:
        try:
            async for piece in pieces if isinstance(pieces, AsyncIterable) else _each(pieces):
                unread.append(push := asyncio.create_task(live.apush(piece)))
                pushes.put_nowait(push)
                await asyncio.sleep(0)  # A piece that is refused ends the reading.
                if push.done() and push.exception():
                    return
                await room.acquire()
        finally:
            pushes.put_nowait(None)

    reader = asyncio.create_task(read())
    try:
        while push := await pushes.get():
            audio = await push
            unread.popleft()
            room.release()
            if audio.shape[-1]:
                yield audio
        await reader
        if (audio := await live.afinish()).shape[-1]:
            yield audio
    finally:
        live.close()
        for task in (reader, *unread):
            task.cancel()
        await asyncio.gather(reader, *unread, return_exceptions=True)


async def _each(pieces: Iterable[Array]) -> AsyncIterator[Array]:
    for piece in pieces:
        yield piece


def growing_sizes(first: int, largest: int) -> Iterator[int]:
    """Sizes that double. A small first piece is heard soon, and larger ones spend less of their work on context."""
    while True:
        yield first
        first = min(2 * first, largest)
