"""Checks a stream's next piece against those before it, and adds it to the stream."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trtwave.core.arrays import HOST, Arrays
from trtwave.errors import InputError, TrtwaveError
from trtwave.models.options import read_options
from trtwave.runtime.checks import invalid_streams
from trtwave.runtime.inputs import Given
from trtwave.runtime.utterance import Block, Form, Kind, Part, Utterance, shared_kind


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
            each.blank = shared_kind(owner, HOST, batch, each.blank.context, each.blank.format)
        return [None] * len(utterances)
    arrays = first.form.kind.arrays if first.form and first.form.kind.owner is owner else planner.workplace(owner)
    transposed, index = given.transposed, None
    # A stream that cannot be cut, or stays undecided, takes no step now, and so must own its pieces.
    copy = copy or not planner.streamable
    if transposed is None and not copy:
        copy = given.square or any(each.form.undecided for each in utterances if each.form)
    with owner.on(first.cuda_stream) as stream:
        inputs = reader.convert(given, arrays, arrays.copy if copy else arrays.borrow)
        block = Block(inputs, frames, square=given.square)
        # Any other piece is checked by the step that takes it. On a GPU, looking now would mean waiting.
        if copy and arrays is HOST and (errors := invalid_streams(reader, inputs, batch or 1)):
            raise errors[min(errors)]
        # The usual piece is like the one before it, and leaves the stream's form as it is.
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
                        vectors = {name: HOST.adopt(inputs[name]) for name in names}
                        piece = _Piece(given, subject, block, arrays, batch, vectors)
                    form = _form_with(each, piece, index * (batch or 1))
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


def _form_with(each: Utterance, piece: _Piece, row: int) -> Form:
    """The form that a piece gives the stream. It raises if the piece does not fit those before it."""
    given, reader, rows = piece.given, each.planner.reader, slice(row, row + (piece.batch or 1))
    vectors = {name: values[rows].tobytes() for name, values in piece.vectors.items()}
    if (form := each.form) is None:
        if missing := [name for name in reader.vectors if name not in vectors]:
            raise InputError(f"{piece.subject} lacks {missing[0]!r}, which a stream takes with its first piece.")
        options = read_options(piece.batch or 1, *each.options)
        context = each.planner.context_for(each.blank.context, max(own.denoise for own in options))
        make = shared_kind if len(options) == 1 else Kind
        form = Form(make(given.owner, piece.arrays, piece.batch, context, each.blank.format), options, vectors)
        each.began = time.monotonic()
    elif given.owner is not form.kind.owner or piece.batch != form.kind.batch:
        raise InputError(
            f"{piece.subject} is {_described(given.owner, piece.batch)}, and those before it were "
            f"{_described(form.kind.owner, form.kind.batch)}. Keep to one kind of array and one batch size."
        )
    elif changed := [name for name, values in vectors.items() if values != form.vectors[name]]:
        raise InputError(f"{piece.subject} changes {changed[0]!r}, which holds for a whole utterance.")
    if each.frames + given.frames > each.planner.longest:
        each.planner.check_length(each.frames + given.frames, each.subject())
    transposed = given.transposed if given.frames else None
    if given.square and form.transposed is None:
        transposed = reader.judge(piece.block.inputs[reader.lead.name][rows])
        form = form._replace(undecided=True)
    if transposed is None or transposed is form.transposed:
        return form
    if form.transposed is not None:
        lies, lay = ("transposed", "upright") if transposed else ("upright", "transposed")
        raise InputError(f"{piece.subject} is {lies}, and those before it were {lay}. Pass them all one way.")
    return Form(form.kind, form.options, form.vectors, transposed)


def _described(owner: Arrays, batch: int | None) -> str:
    return f"{'one utterance' if batch is None else f'a batch of {batch}'} in {owner}"
