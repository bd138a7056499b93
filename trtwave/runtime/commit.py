"""Ends steps that have run: converts their audio to what their callers want, and advances their streams."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from trtwave.audio.delivery.converter import convert_pieces
from trtwave.runtime.step import Step


def commit(steps: Sequence[Step]) -> None:
    """Advances the streams of each step, and adds their audio, as their callers want it, to what they have `ready`."""
    for step in steps:
        if step.needs_conversion:
            _convert([each for each in steps if each.needs_conversion and not each.converters])
            _hand_over([each for each in steps if each.converters])
            break
    for step in steps:
        step.advance()


def convert_ahead(steps: Sequence[Step]) -> None:
    """Converts the audio of steps that have run, while later steps of the same push may yet fail.

    A failed push must leave its streams as they were, so this does nothing if any resampler cannot go back.
    """
    resamplers = [each.converter.resampler for step in steps for each in step.utterances]
    if all(each is None or each.can_go_back for each in resamplers):
        _convert([step for step in steps if step.needs_conversion])


def _convert(steps: Sequence[Step]) -> None:
    """Resamples and encodes on the host. Streams that share a resampler may be in different steps."""
    for alike in _by(steps, lambda step: step.kind.format):
        converters = [step.utterances[index].converter.fork() for step in alike for index in step.indices]
        lasts = [step.last for step in alike for _ in step.indices]
        pieces = convert_pieces(converters, [audio for step in alike for audio in step.audios()], lasts)
        for step, own in _shares(alike):
            step.converted, step.converters = pieces[own], converters[own]


def _hand_over(steps: Sequence[Step]) -> None:
    """Moves converted audio to its callers' library and device, with one transfer for steps that are alike."""
    for alike in _by(steps, lambda step: (step.kind, step.stream)):
        owner = alike[0].kind.owner
        with owner.on(alike[0].stream) as stream:
            audios = owner.from_host_many([audio for step in alike for audio in step.converted])
        owner.wait(stream)
        for step, own in _shares(alike):
            step.converted = audios[own]


def _by(steps: Sequence[Step], key: Callable[[Step], object]) -> Iterable[list[Step]]:
    alike: defaultdict[object, list[Step]] = defaultdict(list)
    for step in steps:
        alike[key(step)].append(step)
    return alike.values()


def _shares(steps: Sequence[Step]) -> Iterator[tuple[Step, slice]]:
    """Each step, and where its streams lie in a list of those of all the steps."""
    start = 0
    for step in steps:
        yield step, slice(start, start := start + len(step.indices))
