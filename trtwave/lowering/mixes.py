"""What a mix can absorb. Whatever it cannot is applied to the mix's value once a pointwise step has stored that."""

from dataclasses import replace

import numpy as np

from trtwave.graph.graph import Signal
from trtwave.graph.ops import Activation, Floats
from trtwave.lowering.steps import CELL, Kind, Mix, Norm, Step, planes, result_of

_KEEP_ZERO = {"leaky_relu", "elu", "snake", "tanh", "sin"}
_NORM_PLANES, _MAX_NORM_PARTS = 384, 32
"""A norm is cut up until it has about this many planes' parts, which fill a GPU. One warp adds a channel's."""


def readable(mix: Mix, name: str) -> Mix:
    """The mix, with a step to compute its norm if it has one."""
    if not isinstance(mix.norm, Norm):
        return mix
    epsilon, factor, shift = mix.norm
    channels = CELL * planes(mix.signal.channels)
    parts = max(min(mix.signal.rate // 2, _NORM_PLANES * CELL // channels, _MAX_NORM_PARTS), 1)
    # A cell holds one channel's coefficients, or its sums over two parts.
    result, signal = Signal(CELL * (channels + channels * parts // 2), 0, 1), Mix(mix.signal, mix.terms)
    step = Step(
        Kind.NORMALISE, f"{name}/norm", result, signal, factor, shift, epilogue=mix, epsilon=epsilon, parts=parts
    )
    return replace(mix, norm=step)


def stored(mix: Mix, name: str, *, rounded: bool = False) -> Mix:
    """The same value, as the result of a step of its own."""
    signal = mix.signal._replace(extra=mix.signal.extra + sum(mix.padding))
    return result_of(Step(Kind.POINTWISE, name, signal, readable(mix, name), split=mix.is_split and not rounded))


def unpadded(mix: Mix, name: str) -> Mix:
    return stored(mix, name) if mix.is_padded else mix


def padded(mix: Mix, padding: tuple[int, int], mode: str, name: str) -> Mix:
    """Zeros may follow zeros, and a crop may follow anything, but nothing may be added to what was cropped."""
    crops = max(padding) <= 0
    extends = mode == mix.mode == "constant" and all(
        a >= 0 or b <= 0 for a, b in zip(mix.padding, padding, strict=True)
    )
    if mix.is_padded and not (crops or extends):
        mix = stored(mix, name)
    total = mix.padding[0] + padding[0], mix.padding[1] + padding[1]
    return replace(mix, padding=total, mode=mix.mode if crops else mode)


def scaled(mix: Mix, scale: Floats, shift: Floats, name: str) -> Mix:
    styled = isinstance(mix.norm, Norm) and (mix.norm.factor or mix.norm.shift)
    if mix.function or styled or (_has_zeros(mix) and shift.any()):
        mix = stored(mix, name)
    first_scale, first_shift = mix.scale_and_shift()
    return replace(mix, affine=(scale * first_scale, scale * first_shift + shift))


def activated(mix: Mix, op: Activation, name: str) -> Mix:
    if mix.function or (_has_zeros(mix) and op.function not in _KEEP_ZERO):
        mix = stored(mix, name)
    term = mix.terms[0]
    if len(mix.terms) == 1 and not (mix.norm or mix.affine) and term.slope == slope_of(op):
        return replace(mix, terms=(term._replace(slope=1.0),))
    is_own = mix.whole and not (mix.norm or mix.affine) and term.slope == term.step.slope
    if is_own and op.function == "snake" and term.step.snake is op.parameters:
        return replace(mix, terms=(term._replace(slope=1.0, snaked=True),))
    return replace(mix, function=op.function, parameters=op.parameters)


def slope_of(op: object) -> float | None:
    """That of a leaky ReLU which has one slope for all channels."""
    if isinstance(op, Activation) and op.function == "leaky_relu" and np.ptp(op.parameters[0]) == 0:
        return float(op.parameters[0][0])
    return None


def repeated(mix: Mix, factor: int, name: str) -> Mix:
    if mix.is_padded or mix.norm:
        mix = stored(mix, name)
    channels, rate, extra = mix.signal
    terms = tuple(term._replace(repeat=term.repeat * factor) for term in mix.terms)
    return replace(mix, signal=Signal(channels, rate * factor, extra * factor), terms=terms)


def sliced(mix: Mix, first: int, count: int, name: str) -> Mix:
    """Some channels, of which the first starts a plane."""
    if mix.norm:
        mix = stored(mix, name)
    terms = tuple(term._replace(first_plane=term.first_plane + first // CELL) for term in mix.terms)
    return _with_channels(replace(mix, terms=terms), np.arange(first, first + count))


def broadcast(mix: Mix, signal: Signal, name: str) -> Mix:
    """A vector or a single channel, as a signal of this size."""
    if mix.is_padded or (mix.norm and mix.signal != signal):
        mix = stored(mix, name)
    if mix.signal.channels != signal.channels:
        terms = tuple(term._replace(broadcast=True) for term in mix.terms)
        mix = _with_channels(replace(mix, terms=terms), np.zeros(signal.channels, np.intp))
    if mix.signal.rate != signal.rate:
        mix = replace(mix, signal=signal, terms=tuple(term._replace(repeat=0) for term in mix.terms))
    return mix


def _with_channels(mix: Mix, channels: np.typing.NDArray[np.intp]) -> Mix:
    return replace(
        mix,
        signal=mix.signal._replace(channels=len(channels)),
        affine=mix.affine and (mix.affine[0][channels], mix.affine[1][channels]),
        parameters=tuple(each[channels] for each in mix.parameters),
    )


def _has_zeros(mix: Mix) -> bool:
    return mix.mode == "constant" and max(mix.padding) > 0
