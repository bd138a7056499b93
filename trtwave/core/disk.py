"""Reports a write that failed for lack of room as that, whichever library met it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trtwave.core.files import cache_folder
from trtwave.errors import BuildError

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class NoRoomError(BuildError, OSError):
    """A disk or a quota is full. It is still an `OSError` with its `errno`, for callers that look for one."""


def lack_of_room(error: BaseException) -> int | None:
    """The `errno`, if that is the cause. safetensors, nvcc and TensorRT's child process give only its text."""
    if isinstance(error, OSError):
        return error.errno if error.errno in _NO_ROOM else None
    return next((number for number in _NO_ROOM if os.strerror(number) in str(error)), None)


@contextmanager
def reporting_a_full_disk(out: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (number := lack_of_room(error)) is None:
            raise
        # A copy that fails names its source first.
        path = Path(getattr(error, "filename2", None) or getattr(error, "filename", None) or out).absolute()
        if path.is_relative_to(cache_folder()):
            place, other = cache_folder(), "another cache folder in TRTWAVE_CACHE"
        elif path.is_relative_to(out.absolute()):
            place, other = out, "another folder with -o"
        else:
            place, other = path, "another temporary folder in TMPDIR"
        failure = NoRoomError(
            f"There is no room to write in {place} ({os.strerror(number)}), so nothing was written. "
            f"Free some space, or name {other}."
        )
        failure.errno = number
        raise failure from error
