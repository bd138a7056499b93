"""What the runtime asks of a back end: turn some segments into audio."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from trtwave.models.segment import Described, Outcome, Segment, Stack


class Executor(ABC):
    """One loaded engine. The scheduler makes one call of `start` or `run` at a time, from any thread."""

    device: int | None
    """The GPU whose buffers it takes, beside host arrays, or None if it takes host arrays only."""
    gap: int | None = None
    """The frames that it leaves between segments, if it lays them end to end."""
    window: int | None = None
    """If it is slow to change length: a longer mel is cut into windows that all have this many frames."""
    needs_array_library: bool = False
    """It computes on GPU buffers with the caller's torch or CuPy, so it takes only their `ArrayBuffer`s."""

    def prepare(self, segment: Segment) -> None:  # noqa: B027
        """Does the host's work for a segment ahead of `run`. Any thread may call it, also while the engine runs."""

    def prepare_stack(self, stack: Stack) -> list[Described] | None:
        """`prepare` for many segments at once, or None if the executor takes them only one by one."""
        return None

    def start(self, segment: Segment) -> None:  # noqa: B027
        """Launches a segment ahead of its `run`, if that needs no waiting.

        Its buffers are host arrays. This is only a hint: nothing is written to them before `run`, which may never come.
        """

    @abstractmethod
    def run(self, segments: Sequence[Segment], stream: int | None = None) -> list[Outcome]:
        """Fills each segment's `out`, after the work already on `stream`, and returns when the audio is complete.

        The segments may differ in length. No length is past the profile's maximum, and nor is their number, unless
        the executor has a `gap`: then they take no more room, gaps included, than the profile's maximum shape.
        """

    @abstractmethod
    def close(self) -> None:
        """Frees the engine's memory."""
