"""Tells whether a signal handler or a finaliser has interrupted the holder of a lock in its own thread."""

from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from types import CodeType, FrameType

SUBMITTING = frozenset({ThreadPoolExecutor.submit.__code__})
"""It holds a lock that all the thread pools of a process share."""


def is_within(functions: Container[CodeType], frame: FrameType | None) -> bool:
    """Whether one of the functions is running in this frame or in a caller of it. Waiting for its lock would hang."""
    while frame and frame.f_code not in functions:
        frame = frame.f_back
    return frame is not None
