"""Checks what a caller gives for a model's inputs, and converts it to the engine form."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtwave.audio.orientation import consensus, is_symmetric, judge_square
from trtwave.bundle.cases import MEL
from trtwave.bundle.inputs import Input
from trtwave.core import limits
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of, as_array
from trtwave.errors import InputError
from trtwave.models.interface import Spec

_REMEMBERED = 4096
"""The most signatures for which a reader keeps what it found."""


class EngineForm(dict[str, Array]):
    """Inputs as [channels, length] or [batch, channels, length], whatever the source takes. Codes may be floats."""


def cut(spec: Spec, inputs: Mapping[str, Array], start: int, stop: int) -> EngineForm:
    """Frames `start` to `stop` of inputs in the engine form. Vectors stay whole."""
    return EngineForm(
        (each.name, inputs[each.name][..., each.length(start) : each.length(stop)] if each.rate else inputs[each.name])
        for each in spec.inputs
        if each.name in inputs
    )


def signature(value: Any) -> tuple[object, ...] | None:
    """Equal for arrays, or dicts of them, that differ only in their values and strides. None for anything else."""
    try:
        if not isinstance(value, dict):
            return arrays_of(value), value.dtype, tuple(value.shape), type(value)
        found: list[object] = [type(value)]
        for name, array in value.items():
            found += name, arrays_of(array), array.dtype, tuple(array.shape), type(array)
        return tuple(found)
    except (AttributeError, TypeError, InputError):
        return None


@dataclass(slots=True)
class Given:
    """One utterance or one batch, whose names, types and shapes have been checked."""

    inputs: dict[str, Array]
    """The caller's arrays, or views of them in which channels come before time."""
    owner: Arrays
    """The library and device of the lead input, and so of the audio."""
    batch: int | None
    """None if the arrays have no batch axis."""
    frames: int
    transposed: bool | None = None
    """Whether the lead input came with its two axes exchanged, where that is allowed and its shape shows it."""
    square: bool = False
    """It could have come either way, since it has as many frames as channels. `inputs` holds it as it came."""
    shapes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each input's channels and length."""
    mixed: bool = False
    """Whether some input is not of `owner`."""


class InputReader:
    """Reads the inputs of one vocoder.

    Arrays have the source model's layout. A log-mel, or a bare array, may also come with its two axes exchanged,
    unless the layout has been declared.
    """

    def __init__(self, spec: Spec) -> None:
        self.lead, self.inputs = spec.lead, {each.name: each for each in spec.inputs}
        self.frames_first: bool | None = None
        """The declared order of time and channels. None is the source model's."""
        self.may_transpose = True
        self.has_seen_transposed = False
        self.vectors = [each.name for each in spec.given if not each.rate]
        self._spec, self._given, self.takes_log_mel = spec, [each.name for each in spec.given], spec.takes_log_mel
        self._noise = [each.name for each in spec.noise]
        self.noun = "utterance" if len(self._given) > 1 else "mel" if self.lead.name == MEL else "input"
        """What messages call the thing that a caller gives."""
        self.only, self._title = f"The {self.noun}", self.noun.capitalize()
        self._readings: dict[object, tuple[Any, ...]] = {}
        """What `read` found for each signature: the fields of `Given` that follow `inputs`."""

    def declare_layout(self, frames_first: bool | None) -> None:
        """Has inputs come one way only. None is the source model's way."""
        self.frames_first, self.may_transpose, self._readings = frames_first, False, {}

    def subject(self, index: int | None = None) -> str:
        """How a message names one utterance of several, or the only one."""
        return self.only if index is None else f"{self._title} {index}"

    def name(self, name: str, subject: str) -> str:
        """How a message names one input of `subject`."""
        if name in self._noise:
            return f"{name} of {subject[0].lower()}{subject[1:]}"
        return subject if len(self._given) == 1 else f"Input {name!r} of {subject[0].lower()}{subject[1:]}"

    def is_time_first(self, each: Input) -> bool:
        """Whether callers give this input as [time, channels]."""
        if self.frames_first is None or each.layout not in ("ct", "tc") or each.name in self._noise:
            return each.layout == "tc"
        return self.frames_first

    def read(self, value: Any, subject: str, z: Any = None, *, needs_vectors: bool = True) -> Given:
        """Checks a mapping or a bare array, and the noise `z` beside it. It reads no values.

        Checking takes several microseconds for each array, so what it found is reused for the same signature.
        """
        arrays = dict(value) if isinstance(value, dict) else {self.lead.name: value}
        key = signature(value), needs_vectors, z is None or signature(z)
        if z is not None and self._noise:
            arrays |= self._named_noise(z)
        if fields := self._readings.get(key):
            return Given(arrays, *fields)
        given = self._read(value, subject, z, needs_vectors)
        given.shapes = {name: self.inputs[name].shape(given.frames) for name in given.inputs}
        given.mixed = any(arrays_of(array) is not given.owner for array in given.inputs.values())
        # If an array had to be wrapped or transposed, the next call cannot use the caller's arrays as they come.
        if None not in key and all(array is arrays.get(name) for name, array in given.inputs.items()):
            if len(self._readings) == _REMEMBERED:
                self._readings = {}
            self._readings[key] = (
                given.owner,
                given.batch,
                given.frames,
                given.transposed,
                given.square,
                given.shapes,
                given.mixed,
            )
        return given

    def check_whole(self, given: Given, subject: str) -> None:
        """Raises unless the model can take an utterance of this length."""
        if not given.frames or given.batch == 0:
            shape = list(given.inputs[self.lead.name].shape)
            raise InputError(f"{subject} has shape {shape}, and is empty. Pass at least one frame.")
        limits.check(subject, given.frames, limits.MEL_FRAMES, "frames", "Split it, or stream it.")

    def settle_squares(self, givens: Sequence[Given], subjects: Sequence[str]) -> None:
        """Turns each square input of a call upright: as the others lie, else as its content shows."""
        squares = []
        for index, given in enumerate(givens):
            self.has_seen_transposed |= given.transposed is True
            if given.square:
                squares.append((given, subjects[index]))
        others = consensus({given.transposed for given in givens}) if squares else None
        for given, subject in squares:
            lead = given.inputs[self.lead.name]
            if (transposed := self.judge(lead) if others is None else others) is None:
                self.check_unclear([lead], subject)
            elif transposed:
                given.inputs[self.lead.name], self.has_seen_transposed = given.owner.transposed(lead), True

    def judge(self, square: Array) -> bool | None:
        """Whether a square lead input is transposed, or None if its content does not show that."""
        return judge_square(square, self.takes_log_mel)

    def check_unclear(self, squares: Sequence[Array], subject: str) -> None:
        """Squares that nothing decides are taken as upright. This raises if the vocoder's callers make that unsafe."""
        if self.has_seen_transposed and not all(map(is_symmetric, squares)):
            raise InputError(
                f"{subject} has {self.lead.channels} channels and as many frames, so either axis could be time, and "
                "this vocoder has been given transposed input before. Say which comes first, with "
                "`trtwave.load(frames_first=True)` or `trtwave.load(frames_first=False)`."
            )

    def convert(
        self, given: Given, arrays: Arrays = HOST, cast: Callable[[Array], Array] | None = None, *, batched: bool = True
    ) -> EngineForm:
        """The inputs as [batch, channels, length] in `arrays`, each through `cast`, by default `arrays.float32`.

        Unless it is to be `batched`, an utterance that came without a batch axis gets none.
        """
        cast = cast or arrays.float32
        converted, rows = EngineForm(), given.batch or 1
        batch: tuple[int, ...] = (rows,) if batched or given.batch else ()
        for name, array in given.inputs.items():
            owner = arrays_of(array) if given.mixed else given.owner
            array, size = cast(array if owner is arrays else arrays.adopt(array, owner)), given.shapes[name]
            if rows > 1 and name in self.vectors and math.prod(array.shape) == size[0]:
                array = arrays.join([arrays.reshaped(array, (1, size[0]))] * rows, 0)
            converted[name] = array if array.shape == (shape := batch + size) else arrays.reshaped(array, shape)
        return converted

    def _read(self, value: Any, subject: str, z: Any, needs_vectors: bool) -> Given:
        if not isinstance(value, Mapping):
            if len(self._given) > (1 if needs_vectors else 1 + len(self.vectors)):
                raise InputError(
                    f"{subject} is not a dict, and this voice takes several inputs. "
                    f"Pass one with {_listed(self._given)}; `vocoder.inputs` describes them."
                )
            may_transpose = self.may_transpose and (self.takes_log_mel or len(self._given) == 1)
            given, others = self._read_lead(value, subject, False, may_transpose), {}
        else:
            self._check_names(value, subject, needs_vectors)
            engine_form, others = isinstance(value, EngineForm), dict(value)
            may_transpose = self.may_transpose and self.takes_log_mel and not engine_form
            given = self._read_lead(others.pop(self.lead.name), subject, engine_form, may_transpose)
        if z is not None and self._noise:
            others |= self._named_noise(z)
        for name, other in others.items():
            given.inputs[name] = self._read_other(name, other, given, subject, isinstance(value, EngineForm))
        return given

    def _check_names(self, value: Mapping[Any, Any], subject: str, needs_vectors: bool) -> None:
        unknown = [name for name in value if name not in self.inputs]
        missing = [name for name in self._given if name not in value and (needs_vectors or name not in self.vectors)]
        if unknown or missing:
            fault = f"has the unknown input {_listed(unknown)}" if unknown else f"lacks {_listed(missing)}"
            raise InputError(f"{subject} {fault}. This voice takes {_listed(self._given)}; see `vocoder.inputs`.")

    def _named_noise(self, z: Any) -> Mapping[str, Any]:
        if not isinstance(z, Mapping) and len(self._noise) == 1:
            return {self._noise[0]: z}
        if not isinstance(z, Mapping) or z.keys() - self._noise:
            raise InputError(f"z must be a dict of this voice's noise inputs, which are {_listed(self._noise)}.")
        return z

    def _read_array(self, each: Input, value: Any, subject: str, engine_form: bool) -> tuple[Array, Arrays]:
        array = as_array(value, subject if each is self.lead else self.name(each.name, subject))
        owner, codes = arrays_of(array), each.dtype == "int64"
        if not ((codes and owner.is_integer(array)) or ((engine_form or not codes) and owner.is_float(array))):
            found = f"holds {array.dtype}" if array.ndim else f"is a {type(value).__name__}"
            expected = "integer codes" if codes else "floats"
            raise InputError(f"{self.name(each.name, subject)} {found}, and an array of {expected} is expected.")
        return array, owner

    def _read_lead(self, value: Any, subject: str, engine_form: bool, may_transpose: bool) -> Given:
        lead = self.lead
        array, owner = self._read_array(lead, value, subject, engine_form)
        shape, time_first, transposed = array.shape, not engine_form and self.is_time_first(lead), None
        axes = 1 if lead.channels == 1 and (len(shape) == 1 or (lead.layout == "t" and not engine_form)) else 2
        if not axes <= len(shape) <= axes + 1:
            raise self._wrong_lead(array, subject)
        channels, length = (1, shape[-1]) if axes == 1 else (shape[-1], shape[-2]) if time_first else shape[-2:]
        may_transpose = may_transpose and lead.channels > 1 and lead.dtype == "float32"
        if may_transpose and channels != length and (transposed := length == lead.channels):
            channels, length, time_first = length, channels, not time_first
        if channels != lead.channels or length % lead.rate:
            raise self._wrong_lead(array, subject)
        inputs = {lead.name: owner.transposed(array) if time_first and axes == 2 else array}
        batch = shape[0] if len(shape) > axes else None
        return Given(inputs, owner, batch, length // lead.rate, transposed, may_transpose and channels == length)

    def _wrong_lead(self, array: Array, subject: str) -> InputError:
        lead, remedy = self.lead, "See `vocoder.inputs`."
        axes = f"frames, {lead.channels}" if self.is_time_first(lead) else f"{lead.channels}, frames"
        axes = "frames" if lead.layout == "t" else axes
        if self.frames_first is not None and lead.channels in array.shape[-2:]:
            remedy = f"It was loaded with frames_first={self.frames_first}."
        elif self.takes_log_mel:
            remedy = "Compute mels with the voice's own settings, as `vocoder.mel` does."
        return InputError(
            f"{self.name(lead.name, subject)} has shape {list(array.shape)}, and this voice takes {lead.channels} "
            f"{'bands' if lead.name == MEL else 'channels'}: [{axes}] or [batch, {axes}]. {remedy}"
        )

    def _read_other(self, name: str, value: Any, given: Given, subject: str, engine_form: bool) -> Array:
        """Axes of size 1 may come and go, and one vector may serve a whole batch."""
        each = self.inputs[name]
        array, owner = self._read_array(each, value, subject, engine_form)
        channels, length = each.shape(given.frames)
        layout = "ct" if engine_form else "tc" if self.is_time_first(each) else each.layout.replace("tc", "ct")
        own = [{"c": channels, "t": length, "1": 1}[axis] for axis in layout]
        expected, found = own if given.batch is None else [given.batch, *own], _squeezed(array.shape)
        if found != _squeezed(expected) and (each.rate or found != _squeezed(own)):
            frames = f" for {given.frames:,} frames" if each.rate else ""
            raise InputError(
                f"{self.name(name, subject)} has shape {list(array.shape)}, and {expected} is expected{frames}. "
                + ("Or pass a seed instead." if name in self._noise else "See `vocoder.inputs`.")
            )
        if layout == "tc" and min(channels, length) > 1:
            return owner.transposed(owner.reshaped(array, tuple(expected)))
        return array


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _listed(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names))
