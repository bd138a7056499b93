"""Checks the shape of the mels in a file, and turns them upright. Only a square mel has its values read."""

from collections.abc import Sequence

from trtwave.audio.orientation import consensus, is_symmetric, judge_square
from trtwave.core import limits
from trtwave.core.arrays import Array, arrays_of, read_floats
from trtwave.errors import InputError


class UnclearSquareError(InputError):
    """A mel has as many frames as bands, and nothing shows which axis is time."""


class MelReader:
    """Turns mels upright: [..., bands, frames].

    A mel with as many frames as bands lies as its source says, else as the others do, else as its content shows.
    """

    def __init__(self, bands: int, transposed: bool | None = None, log_mel: bool = True) -> None:
        """`transposed` says how square mels lie, where that is known. Only a `log_mel` is judged by its content."""
        self._bands, self._transposed, self._log_mel = bands, transposed, log_mel

    def look_ahead(self, arrays: Sequence[Array]) -> None:
        """Learns how the square mels among `arrays` lie from those that are not square."""
        if self._transposed is None:
            shapes = (array.shape[-2:] for array in arrays if array.ndim > 1)
            self._transposed = consensus(last == self._bands for first, last in shapes if first != last)

    def read_whole(self, value: object, subject: str) -> Array:
        mel, bands = read_floats(value, subject), self._bands
        if mel.ndim not in (2, 3) or bands not in mel.shape[-2:]:
            raise InputError(
                f"{subject} has shape {list(mel.shape)}, and this voice takes {bands} bands: [{bands}, frames] or "
                f"[batch, {bands}, frames]. Compute mels with the voice's own settings, as `vocoder.mel` does."
            )
        if 0 in mel.shape:
            raise InputError(f"{subject} has shape {list(mel.shape)}, and is empty. Pass at least one frame.")
        if self._is_transposed(mel, subject):
            mel = arrays_of(mel).transposed(mel)
        limits.check(subject, mel.shape[-1], limits.MEL_FRAMES, "frames", "Split it, or stream it.")
        return mel

    def _is_transposed(self, mel: Array, subject: str) -> bool:
        if mel.shape[-2] != mel.shape[-1]:
            return bool(mel.shape[-1] == self._bands)
        transposed = judge_square(mel, self._log_mel) if self._transposed is None else self._transposed
        if transposed is None and not is_symmetric(mel):
            raise UnclearSquareError(
                f"{subject} has {self._bands} bands and as many frames, and nothing shows which axis is time."
            )
        return bool(transposed)
