"""Tells whether a signal handler or a finaliser has interrupted the holder of a lock in its own thread."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any


def code_ids(*functions: Callable[..., Any]) -> frozenset[int]:
    """The functions as `is_within` takes them. Hashing a code object itself would read all of it, for every frame."""
    return frozenset(id(each.__code__) for each in functions)


SUBMITTING = code_ids(ThreadPoolExecutor.submit)
"""It holds a lock that all the thread pools of a process share."""


def is_within(functions: frozenset[int], frame: FrameType | None) -> bool:
    """Whether one of the functions is running in this frame or in a caller of it. Waiting for its lock would hang."""
    while frame and id(frame.f_code) not in functions:
        frame = frame.f_back
    return frame is not None
