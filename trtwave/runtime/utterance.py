"""The state of one stream: the frames that it holds, and what its first piece has fixed.

A stream keeps only the tail of its inputs. Each step computes its context again, and noise is a function of position.
"""

import time
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from trtwave.audio.conventions import warn
from trtwave.audio.delivery.converter import Converter
from trtwave.audio.delivery.encodings import encode
from trtwave.audio.delivery.format import Format
from trtwave.bundle.shapes import Context
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of
from trtwave.errors import InputError, TrtwaveError, TrtwaveWarning
from trtwave.models.options import Floats, Options, Seeds, check_options, read_options
from trtwave.runtime.backlog import Work
from trtwave.runtime.checks import invalid_streams
from trtwave.runtime.inputs import Given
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


_shared_kind = lru_cache(Kind)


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
        check_options(*options)
        if planner.denoiser_reach is None:
            planner.context_for(context, float(np.max(_plain(options[2]), initial=0)))
        self.planner, self.cuda_stream, self.converter = planner, cuda_stream, Converter(wanted)
        self._options, self._context = options, context
        self.form: Form | None = None
        self.blank = _shared_kind(HOST, HOST, None, context, wanted)
        """The kind of its empty audio, until it has a form."""
        self.parts: list[Part] = []
        """The frames that the last step left, and then the pieces that have come since."""
        self.stream = cuda_stream
        """The CUDA stream on which the parts are ready."""
        self.frames = self.done = 0
        """The frames that have come, and those of them that have their audio."""
        self.began = self.played_until = 0.0
        """When its first piece came, and when a listener who plays the audio as it comes will have none left."""
        self.doubted = False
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

    def silence(self) -> Array:
        """Audio with no samples, of the stream's kind."""
        kind = self.form.kind if self.form else self.blank
        with kind.owner.on(self.cuda_stream):
            shape = (0,) if kind.batch is None else (kind.batch, 0)
            return kind.owner.from_host(encode(HOST.empty(*shape), kind.format.encoding))

    def collect(self, *more: Array) -> Array:
        """Hands over the audio that is `ready`, and then any more."""
        if len(self.ready) == 1 and not more:
            return self.ready.pop()
        audios, self.ready = [*self.ready, *more], []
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

    def _form_with(self, piece: "_Piece", row: int) -> Form:
        """The form that a piece gives the stream. It raises if the piece does not fit those before it."""
        given, reader, rows = piece.given, self.planner.reader, slice(row, row + (piece.batch or 1))
        vectors = {name: values[rows].tobytes() for name, values in piece.vectors.items()}
        if (form := self.form) is None:
            if missing := [name for name in reader.vectors if name not in vectors]:
                raise InputError(f"{piece.subject} lacks {missing[0]!r}, which a stream takes with its first piece.")
            options = read_options(piece.batch or 1, *self._options)
            context = self.planner.context_for(self._context, max(each.denoise for each in options))
            make = _shared_kind if len(options) == 1 else Kind
            form = Form(make(given.owner, piece.arrays, piece.batch, context, self.converter.format), options, vectors)
            self.began = time.monotonic()
        elif given.owner is not form.kind.owner or piece.batch != form.kind.batch:
            raise InputError(
                f"{piece.subject} is {_described(given.owner, piece.batch)}, and those before it were "
                f"{_described(form.kind.owner, form.kind.batch)}. Keep to one kind of array and one batch size."
            )
        elif changed := [name for name, values in vectors.items() if values != form.vectors[name]]:
            raise InputError(f"{piece.subject} changes {changed[0]!r}, which holds for a whole utterance.")
        if self.frames + given.frames > self.planner.longest:
            self.planner.check_length(self.frames + given.frames, self.subject())
        transposed = given.transposed if given.frames else None
        if given.square and form.transposed is None:
            transposed = reader.judge(piece.block.inputs[reader.lead.name][rows])
            form = form._replace(undecided=True)
        if transposed is None or transposed is form.transposed:
            return form
        if form.transposed is not None:
            lies, lay = ("transposed", "upright") if transposed else ("upright", "transposed")
            raise InputError(f"{piece.subject} is {lies}, and those before it were {lay}. Pass them all one way.")
        return form._replace(transposed=transposed, undecided=False)


class _Piece(NamedTuple):
    """A piece that has been read, for one stream or as a row for each of several."""

    given: Given
    subject: str
    block: Block
    arrays: Arrays
    batch: int | None
    """That of each stream's piece."""
    vectors: Mapping[str, Any]
    """Those that it holds, on the host."""


def add_piece(utterance: Utterance, value: object, *, copy: bool) -> Part | None:
    """Gives a stream its next piece. Without `copy`, a step must follow before the caller gets control back."""
    subject = f"The piece at frame {utterance.frames}"
    given = utterance.planner.reader.read(value, subject, needs_vectors=False)
    return add_rows([utterance], given, given.batch, subject, copy=copy)[0]


def add_rows(
    utterances: Sequence[Utterance], given: Given, batch: int | None, subject: str, *, copy: bool
) -> Sequence[Part | None]:
    """Gives each stream its rows of a piece, which has `batch` of them for each. If it raises, no stream has changed.

    An error's `index` is that of the stream at fault, where one is.
    """
    first = utterances[0]
    planner, owner, frames = first.planner, given.owner, given.frames
    reader = planner.reader
    if len(given.inputs) > 1 and (noise := [each.name for each in planner.spec.noise if each.name in given.inputs]):
        raise InputError(f"{subject} holds the noise {noise[0]!r}, and a stream draws its own. Give the stream a seed.")
    names = reader.vectors and [name for name in reader.vectors if name in given.inputs]
    if given.batch == 0 or not (frames or names):
        for each in utterances:
            each.blank = _shared_kind(owner, HOST, batch, each.blank.context, each.blank.format)
        return [None] * len(utterances)
    arrays = first.form.kind.arrays if first.form and first.form.kind.owner is owner else planner.workplace(owner)
    transposed, index = given.transposed, None
    if transposed is None and not copy:  # A stream that stays undecided takes no step, and so must own its pieces.
        copy = given.square or any(each.form.undecided for each in utterances if each.form)
    with owner.on(first.cuda_stream) as stream:
        block = Block(
            reader.convert(given, arrays, arrays.copy if copy else arrays.borrow), frames, square=given.square
        )
        # Any other piece is checked by the step that takes it. On a GPU, looking now would mean waiting.
        if copy and arrays is HOST and (errors := invalid_streams(reader, block.inputs, batch or 1)):
            raise errors[min(errors)]
        is_usual, forms = not (names or given.square) and planner.streamable, []
        piece = None
        try:
            for index, each in enumerate(utterances):
                form = each.form
                if not (
                    is_usual
                    and form
                    and form.transposed is transposed
                    and form.kind.owner is owner
                    and form.kind.batch == batch
                ):
                    if piece is None:
                        vectors = {name: HOST.adopt(block.inputs[name]) for name in names}
                        piece = _Piece(given, subject, block, arrays, batch, vectors)
                    form = each._form_with(piece, index * (batch or 1))
                forms.append(form)
        except TrtwaveError as error:
            error.index = index
            raise
    parts: list[Part | None] = []
    for row, each in enumerate(utterances):
        parts.append(part := (block, row, each.form))
        each.parts.append(part)
        each.form, each.stream = forms[row], stream
        each.frames += frames
    return parts


def _described(owner: Arrays, batch: int | None) -> str:
    return f"{'one utterance' if batch is None else f'a batch of {batch}'} in {owner}"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
