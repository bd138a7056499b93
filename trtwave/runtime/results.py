"""Gives the audio of steps that have run the form that their callers want. Nothing here changes a stream."""

from collections.abc import Iterable, Sequence

from trtwave.audio.delivery.banks import Piece
from trtwave.audio.delivery.converter import convert_pieces
from trtwave.core.arrays import Array
from trtwave.runtime.step import Step


def convert(steps: Sequence[Step]) -> None:
    """Resamples and encodes on the host. Any thread may do it, ahead of `results_of`."""
    for alike in _to_convert(steps):
        _convert(alike)


def results_of(steps: Sequence[Step]) -> list[Sequence[Array]]:
    """Each step's audio, ready for its `advance`. Steps that are alike share one transfer to the GPU."""
    moved: dict[Step, Sequence[Array]] = {}
    for alike in _to_convert(steps):
        _convert(alike)
        owner, start = alike[0].kind.owner, 0
        with owner.on(alike[0].stream) as stream:
            audios = owner.from_host_many([audio for step in alike for audio, _, _ in step.converted])
        owner.wait(stream)
        for step in alike:
            moved[step] = audios[start : (start := start + len(step.indices))]
    return [moved.get(step) or step.audios() for step in steps]


def _to_convert(steps: Sequence[Step]) -> Iterable[list[Step]]:
    """The steps that need conversion, in groups that are alike."""
    alike: dict[object, list[Step]] = {}
    for step in steps:
        if step.needs_conversion:
            alike.setdefault((step.kind, step.stream), []).append(step)
    return alike.values()


def _convert(alike: Sequence[Step]) -> None:
    pending, pieces = [], []
    for step in alike:
        if not step.converted:
            pending.append(step)
            for index, audio in zip(step.indices, step.audios(), strict=True):
                pieces.append(Piece(step.utterances[index].lane, audio, step.last))
    if pending:
        converted, start = convert_pieces(alike[0].kind.format, pieces), 0
        for step in pending:
            step.converted = converted[start : (start := start + len(step.indices))]
