"""Writes the launch table of `plugins/decoder/decoder.h`, and lays out the weights as `layout.h` there describes."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.graph.graph import Graph, Signal
from trtwave.graph.ops import Floats
from trtwave.lowering.steps import AUDIO_TAPS, CELL, MAX_TERMS, Kind, Mix, Step, Term, planes

TABLE_VERSION = 1
GROUP = 32
"""The channels that one step of a product reads."""
FUNCTIONS = None, "leaky_relu", "snake", "elu", "clamp", "tanh", "sigmoid", "exp", "sin", "reciprocal"
MODES = "constant", "reflect", "replicate"
NONE = -1

_NARROW_TILES = 16, 24, 32, 48
_WIDE_TILES = (256, GROUP), (768, 2 * GROUP), (math.inf, 4 * GROUP)
"""Up to so many columns, the multiple that they are padded to. Wider tiles are quicker, if little of them is wasted."""
_TOP_EXPONENT = 14
_ALL_PLANES = range(2**15 - 1)
_NO_MIX = Mix(Signal(0, 0), ())


def pack(graph: Graph, steps: Sequence[Step]) -> dict[str, NDArray[Any]]:
    """The table as bytes, the fp16 matrices and the fp32 constants. A weight beyond fp16 is an `OverflowError`."""
    packer = _Packer(steps)
    records = [packer.step(step) for step in steps]
    matrices = np.concatenate([np.empty(0, np.float16), *packer.matrices])
    constants = np.concatenate([*packer.constants, np.zeros(GROUP, np.float32)])  # A depthwise tile may read on.
    inputs = [
        _words(each.channels, int(each.rate), each.limit or 0, max(index - len(graph.given), NONE))
        for index, each in enumerate(graph.inputs)
    ]
    lead = graph.inputs.index(min((each for each in graph.given if each.rate), key=lambda each: each.rate))
    _, hop, overhang = steps[-1].result
    header = _words(TABLE_VERSION, len(inputs), len(steps), lead, hop, overhang, len(matrices) // CELL, len(constants))
    table = np.frombuffer(b"".join([header, *inputs, *records]), np.uint8)
    return {"table": table, "matrices": matrices, "constants": constants}


def columns_of(step: Step) -> int:
    """A convolution's columns, padded to the narrowest tile that holds them, or else to whole tiles."""
    columns = len(step.weight) if step.kind in (Kind.DENSE, Kind.DEPTHWISE) else 0
    whole = columns + -columns % next(multiple for most, multiple in _WIDE_TILES if columns <= most)
    return columns and next((tile for tile in _NARROW_TILES if columns <= tile), whole)


class _Packer:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._index = {step: index for index, step in enumerate(steps)}
        self.matrices: list[NDArray[np.float16]] = []
        self.constants: list[Floats] = []
        self._halves = self._floats = 0

    def step(self, step: Step) -> bytes:
        """A `trtwave_step`."""
        function = FUNCTIONS.index(step.epilogue.function if step.epilogue else None)
        snake = self._add_constants([_snakes(*step.snake)]) if step.snake else NONE
        place = _words(step.kind, step.group, step.lane)
        result = _words(*_size(step.result), float(step.slope), step.split, snake, *step.rows[1:], *step.margins)
        operands = self._mix(step.mix or _NO_MIX) + self._mix(step.factor or _NO_MIX) + self._term(step.residual)
        settings = step.taps, step.dilation, step.stride, step.crop, columns_of(step), step.parts, step.input, function
        weights = self._add_matrices(step), self._add_constants(_constants_of(step))
        return place + result + operands + _words(*settings, *weights)

    def _mix(self, mix: Mix) -> bytes:
        """A `trtwave_mix`."""
        norm = 2 * self._index[mix.norm] if isinstance(mix.norm, Step) else NONE
        leak = (1.0, 1.0) if mix.norm or not mix.terms else mix.leak
        coefficients = NONE if leak else self._add_constants([_coefficients(mix, GROUP)])
        terms = [*mix.terms, *[None] * (MAX_TERMS - len(mix.terms))]
        ending = _words(
            *leak or (1.0, 1.0),
            FUNCTIONS.index(mix.function),
            coefficients,
            norm,
            MODES.index(mix.mode),
            mix.padding[0],
        )
        return b"".join([_words(*_size(mix.signal), len(mix.terms)), *map(self._term, terms), ending])

    def _term(self, term: Term | None) -> bytes:
        """A `trtwave_term`."""
        if term is None:
            return _words(NONE, 0, 0, 0, 1, 0, 1.0)
        result, place = 2 * self._index[term.step] + term.snaked, term.planes or _ALL_PLANES
        return _words(result, term.first_plane, place.start, place.stop, term.repeat, term.broadcast, float(term.slope))

    def _add_matrices(self, step: Step) -> int:
        first = self._halves // CELL
        if step.kind in (Kind.DENSE, Kind.EMBED):
            weight = _in_fp16(step)
            self.matrices.append(
                _by_step(weight, columns_of(step)) if step.kind == Kind.DENSE else _padded(weight, 2, CELL).ravel()
            )
            self._halves += len(self.matrices[-1])
        return first

    def _add_constants(self, arrays: Sequence[Floats]) -> int:
        """Kernels read them four at a time."""
        first = self._floats
        words = np.concatenate([np.empty(0, np.float32), *arrays], axis=None, dtype=np.float32)
        self.constants.append(_padded(words, 0, 4))
        self._floats += len(self.constants[-1])
        return first


def _constants_of(step: Step) -> list[Floats]:
    match step.kind, step.constants, step.epilogue:
        case Kind.READ, (scale, shift), _:
            return [np.stack([scale, shift], 1)]
        case Kind.DENSE, (bias,), _:
            return [_padded(bias, 0, columns_of(step))]
        case Kind.DEPTHWISE, (bias,), _:
            return [_padded(bias, 0, columns_of(step)), _by_cell(_in_fp16(step), columns_of(step))]
        case Kind.ANTIALIAS, (up, down, frequency, gain), _:
            return [up, down, _snakes(frequency, gain)]
        case Kind.NORMALISE, _, Mix() as after:
            return [_coefficients(after, CELL), np.array([step.epsilon], np.float32)]
        case Kind.AUDIO, (bias,), Mix() as after:
            coefficients = _coefficients(after, 1)[0]
            coefficients[1] += coefficients[0] * bias[0]
            # The kernel splits each weight into two fp16 numbers, and near the top of their range neither underflows.
            exponent = _TOP_EXPONENT - np.frexp(np.abs(step.weight).max())[1]
            coefficients[0] = np.ldexp(coefficients[0], -exponent)
            return [coefficients, _padded(_padded(np.ldexp(step.weight[0], exponent), 0, CELL), 1, AUDIO_TAPS)]
    return []


def _coefficients(mix: Mix, multiple: int) -> Floats:
    """Each channel's (scale, shift, a, b). Those of padding give a finite value under any function."""
    columns = [*mix.scale_and_shift(), *mix.parameters]
    if mix.function == "snake":
        columns[2] = _in_turns(columns[2])
    table = _padded(_padded(np.stack(columns, 1, dtype=np.float32), 1, 4), 0, multiple)
    table[mix.signal.channels :, 1] = 1
    return table


def _snakes(frequency: Floats, gain: Floats) -> Floats:
    """Each channel's (a, b)."""
    return _padded(np.stack([_in_turns(frequency), gain], 1), 0, GROUP)


def _in_fp16(step: Step) -> NDArray[np.float16]:
    with np.errstate(over="ignore"):
        weight = step.weight.astype(np.float16)
    if not np.isfinite(weight).all():
        raise OverflowError(f"a weight of {step.name} is beyond fp16's range")
    return weight


def _by_cell(weight: NDArray[np.float16], columns: int) -> Floats:
    """From [channels, 1, taps] to [taps / 8, columns, 8 taps], where each word of the constants holds two taps."""
    return (
        _padded(_padded(weight[:, 0], 0, columns), 1, CELL)
        .reshape(columns, -1, CELL)
        .swapaxes(0, 1)
        .copy()
        .view(np.float32)
    )


def _in_turns(frequency: Floats) -> Floats:
    return (frequency.astype(np.float64) / (2 * np.pi)).astype(np.float32)


def _by_step(weight: NDArray[np.float16], columns: int) -> NDArray[np.float16]:
    """From [columns, inputs, taps] to [groups, taps, columns / 8, planes, 8 columns, 8 channels], flattened."""
    weight = _padded(_padded(weight, 0, columns), 1, GROUP)
    split = weight.reshape(columns // CELL, CELL, -1, GROUP // CELL, CELL, weight.shape[2])
    return split.transpose(2, 5, 0, 3, 1, 4).ravel()


def _padded(array: NDArray[Any], axis: int, multiple: int) -> NDArray[Any]:
    return np.pad(array, [(0, -size % multiple * (index == axis)) for index, size in enumerate(array.shape)])


def _size(signal: Signal) -> tuple[int, int, int]:
    return planes(signal.channels), signal.rate, signal.extra


def _words(*values: float) -> bytes:
    return b"".join(struct.pack("=f" if isinstance(value, float) else "=i", value) for value in values)
