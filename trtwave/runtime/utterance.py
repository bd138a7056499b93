"""The state of one stream: the frames that it holds, and what its first piece has fixed.

A stream keeps only the tail of its inputs. Each step computes its context again, and noise is a function of position.
"""

from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from trtwave.audio.conventions import warn
from trtwave.audio.delivery.converter import new_lane
from trtwave.audio.delivery.encodings import encode
from trtwave.audio.delivery.format import Format
from trtwave.bundle.inputs import Input
from trtwave.bundle.shapes import Context
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of
from trtwave.errors import TrtwaveWarning
from trtwave.models.options import Floats, Options, Seeds, check_options
from trtwave.runtime.backlog import Work
from trtwave.runtime.planner import Planner

CLOSED = "The stream is closed. Open another."
FINISHED = "The stream is finished. Open another for the next utterance."
BROKEN = "The stream lost some audio, when a push failed while handing it over. Open another."
IN_USE = "The stream is in another call, so the order of its pieces is unknown. Push in turn."


class Block:
    """Frames of one or more streams, in the engine form. Streams that advance together share it, a row for each."""

    __slots__ = ("done", "first", "frames", "geometry", "inputs", "square")

    def __init__(
        self, inputs: Mapping[str, Array], frames: int, first: int = 0, done: int = 0, square: bool = False
    ) -> None:
        """Frames before `first` are no longer needed, and those before `done` have their audio.

        A `square` piece lies as it came, since a later one may be the first to show which axis is time.
        """
        self.inputs, self.frames, self.first, self.done, self.square = inputs, frames, first, done, square
        self.geometry = frames - first, done - first, square

    def needed(self, each: Input, start: int, stop: int) -> Array:
        """Rows `start` to `stop` of an input, from frame `first` on."""
        array = self.inputs[each.name]
        if stop - start < array.shape[0]:
            return array[start:stop, :, each.rate * self.first :]
        return array[..., each.rate * self.first :] if self.first else array


@dataclass(frozen=True, eq=False)
class Kind:
    """What streams must have in common to advance together."""

    owner: Arrays
    """The caller's library and device."""
    arrays: Arrays
    """Where the frames are kept."""
    batch: int | None
    context: Context
    format: Format

    @cached_property
    def is_direct(self) -> bool:
        """Whether the engine writes the audio as the caller wants it. If not, it writes to the host."""
        return self.arrays is self.owner and self.format.is_native


shared_kind = lru_cache(Kind)
"""Gives equal arguments one object, so that kinds compare by identity."""


class Form(NamedTuple):
    """What a stream's pieces have fixed so far."""

    kind: Kind
    options: list[Options]
    vectors: Mapping[str, bytes]
    transposed: bool | None = None
    undecided: bool = False
    """It holds square pieces, and cannot advance until it knows how they lie."""


Part = tuple[Block, int, Form | None]
"""A block, a stream's first row in it, and the stream's form before it took the block."""


class Claim:
    """Marks streams as being in one call. They share it, so that a single assignment releases them all."""

    __slots__ = ("holder",)

    def __init__(self, holder: bool | Coroutine[Any, Any, Any]) -> None:
        self.holder = holder

    def is_held(self) -> bool:
        """A coroutine holds it until it ends, also if it is cancelled before it starts."""
        return self.holder if isinstance(self.holder, bool) else getattr(self.holder, "cr_frame", None) is not None


_UNCLAIMED = Claim(False)


class Utterance:
    """One utterance, or a batch of them in step. It neither waits nor locks."""

    def __init__(
        self,
        planner: Planner,
        options: tuple[Floats, Seeds, Floats],
        wanted: Format,
        context: Context,
        cuda_stream: int | None,
    ) -> None:
        planner.context_for(context, check_options(*options))  # It raises if the voice has no denoiser.
        self.planner, self.cuda_stream, self.lane = planner, cuda_stream, new_lane(wanted)
        self.options = options
        self.form: Form | None = None
        self.blank = shared_kind(HOST, HOST, None, context, wanted)
        """The kind of its empty audio, until it has a form. It also holds the context and the format."""
        self.parts: list[Part] = []
        """The frames that the last step left, and then the pieces that have come since."""
        self.stream = cuda_stream
        """The CUDA stream on which the parts are ready."""
        self.frames = self.done = 0
        """The frames that have come, and those of them that have their audio."""
        self.began = self.played_until = 0.0
        """When its first piece came, and when a listener who plays the audio as it comes will have none left."""
        self.doubted = self.has_saturated = False
        """Whether its caller has been warned of a doubtful mel, and of audio beyond full scale."""
        self.notices: list[TrtwaveWarning] = []
        """Warnings that the caller has yet to be shown."""
        self.ready: list[Array] = []
        """Audio that no caller has had yet. It outlives a task that is cancelled just as it is about to wake."""
        self.ended = self.drained = False
        """Whether its last piece has come, and whether its last audio has been made."""
        self.over: str | None = None
        """Why nothing more can be asked of it."""
        self.claim, self.tasks = _UNCLAIMED, 0
        """The call that has it to itself, and the number of `apush` calls that share it."""
        self.work: Work | None = None
        """What closing it must cancel."""

    def subject(self, row: int = 0) -> str:
        return self.planner.reader.subject(row if self.form and len(self.form.options) > 1 else None)

    def shares_bank(self, other: "Utterance") -> bool:
        """Streams that do should advance together, or they will have their past resampled again."""
        return self.lane[0] is other.lane[0]

    def silence(self) -> Array:
        """Audio with no samples, of the stream's kind."""
        kind = self.form.kind if self.form else self.blank
        with kind.owner.on(self.cuda_stream):
            shape = (0,) if kind.batch is None else (kind.batch, 0)
            return kind.owner.from_host(encode(HOST.empty(*shape), kind.format.encoding))

    def collect(self) -> Array:
        """Hands over the audio that is `ready`."""
        if len(self.ready) == 1:
            return self.ready.pop()
        audios, self.ready = self.ready, []
        if len(audios := [each for each in audios if each.shape[-1]] or audios[:1]) == 1:
            return audios[0]
        with (owner := arrays_of(audios[0])).on(self.cuda_stream) as stream:
            audio = owner.concatenate(audios, -1)
        owner.wait(stream)
        return audio

    def note_delivery(self) -> None:
        """Called as the caller gets audio."""
        if self.drained:
            self.over = self.over or FINISHED
            self.planner.recorder.streams.discard(self)
        while self.notices:
            notice = self.notices.pop(0)
            warn(str(notice), type(notice))

    def withdraw(self, part: Part | None) -> bool:
        """Takes back the latest piece. It returns False if a step or another piece has come after it."""
        if part is None:
            return True
        if not self.parts or self.parts[-1] is not part:
            return False
        block, _, self.form = self.parts.pop()
        self.frames -= block.frames
        return True

    def end(self) -> None:
        """Records that no more pieces will come. If this raises, more still may."""
        if form := self.form:
            if self.frames:
                self.planner.check_length(self.frames, self.subject())
            with form.kind.owner.on(self.cuda_stream) as self.stream:
                if form.undecided:
                    name, rows = self.planner.reader.lead.name, len(form.options)
                    squares = [block.inputs[name][row : row + rows] for block, row, _ in self.parts if block.square]
                    self.planner.reader.check_unclear(squares, "Each piece of the stream")
                    self.form = form._replace(transposed=False, undecided=False)
        self.ended = True
