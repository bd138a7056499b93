"""The scheduler's helper threads, and their way back into an event loop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

_Functions = SimpleQueue[Callable[[], None] | None]


class Helper:
    """A thread that runs functions in order, and holds no reference to its owner while it is idle.

    A `ThreadPoolExecutor` would refuse work once the main thread has returned, though other callers may still run.
    """

    def __init__(self, name: str) -> None:
        self._name, self._started = name, False
        self._functions: _Functions = SimpleQueue()

    def start(self) -> None:
        if not self._started:
            threading.Thread(target=_serve, args=(self._functions,), name=self._name, daemon=True).start()
            self._started = True

    def submit(self, function: Callable[[], None]) -> None:
        self._functions.put(function)

    def stop(self) -> None:
        """Ends the thread after the functions that it has been given."""
        self._functions.put(None)


def _serve(functions: _Functions) -> None:
    while function := functions.get():
        function()
        del function


def call_in_loop(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    """Has an event loop call the function. Any thread may ask."""
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(function)


def resolve(future: "asyncio.Future[Any]", result: object = None) -> None:
    if not future.done():
        future.set_result(result)


async def in_thread(function: Callable[[], None]) -> None:
    """`asyncio.to_thread`, or a plain call once the main thread has returned, when its pool takes no more work."""
    if threading.main_thread().is_alive():
        await asyncio.to_thread(function)
    else:
        function()
