"""Every kind of convolution as the one that the kernels compute: taps down the rows of a window, with stride 1."""

from dataclasses import replace

import numpy as np

from trtwave.graph.graph import Signal
from trtwave.graph.ops import Conv, Floats, TransposedConv
from trtwave.lowering import mixes
from trtwave.lowering.steps import CELL, Kind, Mix, Step, Term, planes, result_of

_TILE_ROWS, _WINDOW_ROWS = 256, 992
"""The tallest tile, and the rows of one group of channels that fit in Turing's shared memory beside its constants."""
_MAX_SPAN = 512
_MAX_MIXED_COLUMNS = 256
"""Each tile of columns works a mix out anew, so for more than two of them it is cheaper to store it first."""


def lower_conv(op: Conv, mix: Mix, result: Signal) -> Step:
    mix = mixes.padded(mix, op.padding, "constant", f"{op.name}/padded")
    if op.stride > 1:
        return _strided(op, mix, result)
    kind = Kind.DEPTHWISE if op.depthwise else Kind.DENSE
    return _fitted(Step(kind, op.name, result, mix, weight=op.weight, constants=(op.bias,), dilation=op.dilation))


def lower_transposed(op: TransposedConv, mix: Mix, result: Signal) -> Step:
    """A plain convolution at the input's rate, with a set of columns for each phase.

    Phase p of the full result's frame t is the sum over m of `x[t - m] * weight[p + m * stride]`.
    """
    weight, stride = _dense(op.weight) if op.depthwise else op.weight, op.stride
    weight = np.pad(weight, [(0, 0), (0, -result.channels % CELL), (0, -weight.shape[2] % stride)])
    inputs, taps = len(weight), weight.shape[2] // stride
    by_phase = weight.reshape(inputs, -1, CELL, taps, stride)[:, :, :, ::-1].transpose(1, 4, 2, 0, 3)
    bias = np.tile(np.pad(op.bias, (0, -result.channels % CELL)).reshape(-1, CELL), stride).ravel()
    skipped, crop = divmod(op.crop[0], stride)
    weight = by_phase.reshape(-1, inputs, taps)
    step = Step(Kind.DENSE, op.name, result, weight=weight, constants=(bias,), stride=stride, crop=crop)
    mix, lead = mixes.unpadded(mix, f"{op.name}/padded"), taps - 1 - skipped
    trail = step.rows.extra + step.span - mix.signal.extra - lead
    return _fitted(replace(step, mix=replace(mix, padding=(lead, trail), mode="constant")))


def product(name: str, matrix: Floats, mix: Mix, residual: Term | None = None) -> Step:
    """A matrix [outputs, inputs] times each row. With zeros and ones, it moves channels without rounding them."""
    result = Signal(len(matrix), mix.signal.rate, mix.signal.extra + sum(mix.padding))
    bias = np.zeros(len(matrix), np.float32)
    return _fitted(Step(Kind.DENSE, name, result, mix, None, residual, weight=matrix[:, :, None], constants=(bias,)))


def _strided(op: Conv, mix: Mix, result: Signal) -> Step:
    """A pointwise step lays each `stride` rows side by side, and a plain convolution follows."""
    weight = _dense(op.weight) if op.depthwise else op.weight
    taps, width = op.span // op.stride + 1, CELL * planes(mix.signal.channels)
    spread = np.zeros((len(weight), width, taps * op.stride), np.float32)
    spread[:, : weight.shape[1], : op.span + 1 : op.dilation] = weight
    weight = spread.reshape(-1, width, taps, op.stride).transpose(0, 3, 1, 2).reshape(len(weight), -1, taps)
    folded = Signal(width * op.stride, result.rate, result.extra + taps - 1)
    fold = Step(Kind.POINTWISE, f"{op.name}/folded", folded, mixes.readable(mix, op.name), stride=op.stride)
    return _fitted(Step(Kind.DENSE, op.name, result, result_of(fold), weight=weight, constants=(op.bias,)))


def _dense(depthwise: Floats) -> Floats:
    return depthwise * np.eye(len(depthwise), dtype=np.float32)[:, :, None]


def _fitted(step: Step) -> Step:
    """The convolution, with a mix that its windows can hold."""
    assert step.mix
    mix, weight = step.mix, step.weight
    too_large = len(mix.terms) > 1 and len(mix.terms) * (_TILE_ROWS + step.span) > _WINDOW_ROWS
    too_wide = step.kind == Kind.DENSE and len(weight) > _MAX_MIXED_COLUMNS and not (mix.is_as_stored or _is_input(mix))
    value = replace(mix, padding=(0, 0))
    if step.kind == Kind.DENSE and _is_input(mix):
        # Rounding the input alone leaves one released Piper decoder 43 dB from its fp32 audio, and its weights 66 dB.
        value = result_of(replace(mix.terms[0].step, split=True, constants=mix.scale_and_shift()))
    elif not _is_result(value) and (mix.is_split or too_large or too_wide or any(term.broadcast for term in mix.terms)):
        value = mixes.stored(value, f"{step.name}/input")
    if value.is_split and step.kind == Kind.DENSE:  # The rounding errors are further channels, with the same weights.
        weight = np.tile(np.pad(weight, [(0, 0), (0, -weight.shape[1] % CELL), (0, 0)]), (1, 2, 1))
        value = Mix(value.signal._replace(channels=weight.shape[1]), value.terms[:1])
    elif value.is_split:
        value = mixes.stored(value, f"{step.name}/rounded", rounded=True)
    mix = mixes.readable(replace(value, padding=mix.padding, mode=mix.mode), step.name)
    return _within_span(replace(step, mix=mix, weight=weight))


def with_exact_weights(step: Step) -> Step:
    """The same convolution, plus that of what fp16 leaves out of its weights."""
    if step.kind != Kind.DENSE or not step.mix or step.stride > 1 or step.factor or step.residual:
        return step
    # The product of the two rounding errors is too small to count.
    channels = step.mix.signal.channels // (2 if step.mix.is_split else 1)
    mix = replace(step.mix, signal=step.mix.signal._replace(channels=channels))
    error = (step.weight - step.weight.astype(np.float16))[:, :channels]
    if not error.any():
        return step
    rest = replace(step, name=f"{step.name}/rest", mix=mix, weight=error, constants=(0 * step.constants[0],))
    return replace(step, residual=Term(rest))


def _is_result(mix: Mix) -> bool:
    """Whether it is a step's result and no more, and is not stored as its leaky ReLU."""
    whole = result_of(mix.terms[0].step)
    return mix.is_sum and (mix.signal, mix.terms, mix.terms[0].slope) == (whole.signal, whole.terms, 1)


def _is_input(mix: Mix) -> bool:
    return mix.whole is not None and mix.whole.kind == Kind.READ and not (mix.function or mix.norm)


def _within_span(step: Step) -> Step:
    """Taps that lie too far apart for one window are summed by several steps."""
    if step.span <= _MAX_SPAN or step.is_transposed:
        return step
    assert step.mix
    first, (lead, trail) = _MAX_SPAN // step.dilation + 1, step.mix.padding
    early_mix = replace(step.mix, padding=(lead, trail - (step.taps - first) * step.dilation))
    early = replace(step, name=f"{step.name}/part", mix=early_mix, weight=step.weight[:, :, :first])
    late_mix, no_bias = replace(step.mix, padding=(lead - first * step.dilation, trail)), (0 * step.constants[0],)
    late = replace(step, mix=late_mix, weight=step.weight[:, :, first:], constants=no_bias, residual=Term(early))
    return _within_span(late)
