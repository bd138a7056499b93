"""Fuses a graph's operations into steps.

Each value is held as a mix, which absorbs pointwise operations until a step reads it. A step that can absorb a later
operation is copied with that operation added, and the copy's readers never see the original, which is then dropped.
"""

from dataclasses import replace
from functools import singledispatchmethod

import numpy as np

from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op, Signal
from trtwave.graph.precision import in_flow
from trtwave.lowering import mixes
from trtwave.lowering.convolutions import lower_conv, lower_transposed, product, with_exact_weights
from trtwave.lowering.lookups import lower_after_lookup
from trtwave.lowering.steps import (
    AUDIO_TAPS,
    CELL,
    MAX_TERMS,
    Kind,
    Mix,
    Norm,
    Step,
    Term,
    needed_by,
    planes,
    result_of,
)

_MIN_INVERTIBLE_SLOPE = 0.05
"""Below it, too many negative values would be stored as fp16's subnormals."""
_MAX_AUDIO_SPAN = 32


def fuse(graph: Graph) -> list[Step]:
    """The steps, each after those that it reads."""
    fuser = _Fuser(graph)
    for op in graph.ops:
        value = fuser.lower(op)
        fuser.values[op.name] = fuser.finished(value, op.name) if isinstance(value, Step) else value
    return needed_by(_audio(fuser.values[graph.output], graph.output))


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.values, self._precise = graph, dict[str, Mix](), in_flow(graph)
        for index, each in enumerate(graph.inputs):
            signal = graph.signals[each.name]
            identity = Mix(signal, ()).scale_and_shift()
            split = any(reader.name in self._precise for reader in graph.readers[each.name])
            read = Step(Kind.READ, each.name, signal, constants=identity, input=index, split=split)
            self.values[each.name] = result_of(read)

    def finished(self, step: Step, name: str) -> Mix:
        """Has a step store the leaky ReLU that its readers want, unless one could not undo it, and their Snake."""
        if name in self._precise and step.kind != Kind.ANTIALIAS:
            return result_of(replace(with_exact_weights(step), split=True, slope=1.0, snake=()))
        readers = self.graph.readers[name]
        slopes = [mixes.slope_of(reader) for reader in readers]
        wanted = {slope for slope in slopes if slope is not None}
        snakes = (each.parameters for each in readers if isinstance(each, ops.Activation) and each.function == "snake")
        step.slope, step.snake = 1.0, () if step.kind == Kind.ANTIALIAS else next(snakes, ())
        if len(wanted) == 1 and step.kind != Kind.ANTIALIAS:
            (slope,) = wanted
            if None not in slopes or _MIN_INVERTIBLE_SLOPE <= slope <= 1:
                step.slope = slope
        return result_of(step)

    @singledispatchmethod
    def lower(self, op: Op) -> Mix | Step:
        raise NotImplementedError(f"The engine has no step for {type(op).__name__}.")

    @lower.register
    def _conv(self, op: ops.Conv) -> Mix | Step:
        if _is_linear_layer(op, self.graph):
            return self.values.get(op.name) or self._linear_layers(op.inputs[0])[op.name]
        signal, lookup = self.graph.signals[op.name], self._private_step(op.inputs[0], Kind.EMBED)
        if lookup and signal.rate and not op.depthwise:
            return lower_after_lookup(op, lookup, signal)
        return lower_conv(op, self._input(op), signal)

    @lower.register
    def _transposed_conv(self, op: ops.TransposedConv) -> Step:
        return lower_transposed(op, self._input(op), self.graph.signals[op.name])

    @lower.register
    def _pad(self, op: ops.Pad) -> Mix:
        return mixes.padded(self._input(op), op.padding, op.mode, op.inputs[0])

    @lower.register
    def _repeat(self, op: ops.Repeat) -> Mix:
        return mixes.repeated(self._input(op), op.factor, op.inputs[0])

    @lower.register
    def _activation(self, op: ops.Activation) -> Mix:
        return mixes.activated(self._input(op), op, op.inputs[0])

    @lower.register
    def _affine(self, op: ops.Affine) -> Mix:
        return mixes.scaled(self._input(op), op.scale, op.shift, op.inputs[0])

    @lower.register
    def _anti_aliased(self, op: ops.AntiAliased) -> Step:
        mix = self._single(op.inputs[0], must_be_as_stored=True)
        constants, padded = (op.up, op.down, op.frequency, op.gain), replace(mix, padding=(5, 5), mode="replicate")
        return Step(Kind.ANTIALIAS, op.name, mix.signal, padded, constants=constants)

    @lower.register
    def _instance_norm(self, op: ops.InstanceNorm) -> Mix:
        return replace(self._single(op.inputs[0]), norm=Norm(op.epsilon))

    @lower.register
    def _embedding(self, op: ops.Embedding) -> Step:
        index, source = next((i, each) for i, each in enumerate(self.graph.inputs) if each.name == op.inputs[0])
        assert source.limit
        tables = np.zeros((source.channels, source.limit, op.table.shape[1]), np.float32)
        tables[op.channel] = op.table[: source.limit]
        return Step(Kind.EMBED, op.name, self.graph.signals[op.name], weight=tables, input=index)

    @lower.register
    def _select(self, op: ops.Select) -> Mix | Step:
        mix, first, count = self._input(op), op.channels[0], len(op.channels)
        if first % CELL == 0 and op.channels == tuple(range(first, first + count)):
            return mixes.sliced(mix, first, count, op.inputs[0])
        return product(op.name, np.eye(mix.signal.channels, dtype=np.float32)[list(op.channels)], mix)

    @lower.register
    def _join(self, op: ops.Join) -> Step:
        """Parts that start a plane are copied there. The others are first moved in behind them, by products."""
        signal, runs = self.graph.signals[op.name], list[list[Mix]]()
        for name in op.inputs:
            if not runs or _channels(runs[-1]) % CELL == 0:
                runs.append([])
            channels = self.graph.signals[name].channels
            runs[-1].append(mixes.broadcast(self.values[name], signal._replace(channels=channels), name))
        terms, first = list[Term](), 0
        for parts in runs:
            part = parts[0] if len(parts) == 1 else _packed(parts, op.name)
            part = part if part.is_sum and len(part.terms) <= 2 else mixes.stored(part, f"{op.name}/part")
            if len(terms) + len(part.terms) > MAX_TERMS:
                terms = list(mixes.stored(Mix(signal, tuple(terms)), f"{op.name}/start").terms)
            place = range(first, first + planes(part.signal.channels))
            terms, first = [*terms, *(term._replace(planes=place) for term in part.terms)], place.stop
        return Step(Kind.POINTWISE, op.name, signal, Mix(signal, tuple(terms)))

    @lower.register
    def _multiply(self, op: ops.Multiply) -> Mix | Step:
        if styled := self._norm_and_vector(op):
            mix, norm, vector = styled
            if not (norm.factor or norm.shift):
                return replace(mix, norm=norm._replace(factor=self.values[vector]))
        signal = self.graph.signals[op.name]
        for name, other in op.inputs, op.inputs[::-1]:
            step, is_gain = (
                self._private_step(name, Kind.DENSE),
                self.graph.signals[other] == signal._replace(channels=1),
            )
            if step and is_gain and (step.result, step.stride) == (signal, 1) and not (step.factor or step.residual):
                return replace(step, factor=self._single(other, must_be_as_stored=True))
        first, second = (mixes.readable(mixes.broadcast(self.values[name], signal, name), name) for name in op.inputs)
        return Step(Kind.POINTWISE, op.name, signal, first, second)

    @lower.register
    def _add(self, op: ops.Add) -> Mix | Step:
        if styled := self._norm_and_vector(op):
            mix, norm, vector = styled
            if not norm.shift:
                return replace(mix, norm=norm._replace(shift=self._single(vector).terms[0]))
        signal = self.graph.signals[op.name]
        first, second = (self._private_step(name, Kind.EMBED) for name in op.inputs)
        if first and second and (first.input, first.result) == (second.input, second.result):
            return replace(first, name=op.name, weight=first.weight + second.weight)

        for name in op.inputs:
            if not self.values[name].is_sum:
                self._store(name)
        for name in sorted(op.inputs, key=lambda name: -len(self.values[name].terms)):
            if sum(len(self.values[each].terms) for each in op.inputs) > MAX_TERMS:
                self._store(name)
        terms = [mixes.broadcast(self.values[name], signal, name).terms for name in op.inputs]
        with_residual = [
            replace(step, residual=other[0])
            for name, other in zip(op.inputs, terms[::-1], strict=True)
            if (step := self._private_step(name, Kind.DENSE, Kind.DEPTHWISE, Kind.POINTWISE))
            and (step.result, step.stride, step.residual, len(other)) == (signal, 1, None, 1)
            and (step.kind == Kind.POINTWISE or (other[0].repeat <= 1 and not other[0].broadcast))
        ]
        if with_residual:
            return with_residual[-1]
        total = Mix(signal, terms[0] + terms[1])
        return Step(Kind.POINTWISE, op.name, signal, total) if len(self.graph.readers[op.name]) > 1 else total

    def _input(self, op: Op) -> Mix:
        return self.values[op.inputs[0]]

    def _linear_layers(self, vector: str) -> dict[str, Mix]:
        """Lowers all the linear layers of one vector as one step, since each is too small to be worth a launch."""
        layers = [
            op for op in self.graph.readers[vector] if isinstance(op, ops.Conv) and _is_linear_layer(op, self.graph)
        ]
        weights = [np.pad(op.weight, [(0, -len(op.bias) % CELL), (0, 0), (0, 0)]) for op in layers]
        bias = np.concatenate([np.pad(op.bias, (0, -len(op.bias) % CELL)) for op in layers])
        merged = ops.Conv(f"{vector}/linear", (vector,), np.concatenate(weights), bias)
        result, first = result_of(lower_conv(merged, self.values[vector], Signal(len(bias), 0, 1))), 0
        for op, weight in zip(layers, weights, strict=True):
            self.values[op.name], first = mixes.sliced(result, first, len(op.bias), op.name), first + len(weight)
        return self.values

    def _store(self, name: str) -> Mix:
        """Later readers get the stored value too."""
        self.values[name] = mixes.stored(self.values[name], name)
        return self.values[name]

    def _single(self, name: str, must_be_as_stored: bool = False) -> Mix:
        """A value as one term, row for row."""
        mix = self.values[name]
        term = mix.terms[0]
        is_single = mix.is_sum and len(mix.terms) == 1 and term.repeat == 1 and not term.broadcast
        return (
            mix if is_single and (mix.is_as_stored or not must_be_as_stored) else mixes.stored(mix, name, rounded=True)
        )

    def _private_step(self, name: str, *kinds: Kind) -> Step | None:
        """The step of one of these kinds whose result is a value that only one operation reads."""
        mix = self.values[name]
        step = mix.whole
        is_private = step and mix.is_sum and len(self.graph.readers[name]) == 1 and mix.terms[0].slope == step.slope
        return step if is_private and step and step.kind in kinds else None

    def _norm_and_vector(self, op: Op) -> tuple[Mix, Norm, str] | None:
        """The operands, if one is an instance norm's result and the other a vector of its channels."""
        for name, vector in op.inputs, op.inputs[::-1]:
            mix = self.values[name]
            is_vector = self.graph.signals[vector] == Signal(mix.signal.channels, 0, 1)
            if isinstance(mix.norm, Norm) and not (mix.function or mix.is_padded) and is_vector:
                return mix, mix.norm, vector
        return None


def _is_linear_layer(op: ops.Conv, graph: Graph) -> bool:
    return not (graph.signals[op.name].rate or op.depthwise or any(op.padding)) and op.weight.shape[2] == 1


def _channels(parts: list[Mix]) -> int:
    return sum(part.signal.channels for part in parts)


def _packed(parts: list[Mix], name: str) -> Mix:
    """Channels side by side, wherever they fall in their planes."""
    step = None
    for index, part in enumerate(parts):
        placing = np.eye(_channels(parts), part.signal.channels, -_channels(parts[:index]), np.float32)
        step = product(f"{name}/part{index}", placing, part, Term(step) if step else None)
    assert step
    return result_of(step)


def _audio(mix: Mix, name: str) -> Step:
    """The last convolution and what follows it are never stored. Any other ending gets a convolution of one tap."""
    result, last = mix.signal._replace(extra=mix.signal.extra + sum(mix.padding)), mix.whole
    one, zero = np.ones((1, 1, 1), np.float32), np.zeros(1, np.float32)
    one_tap = Step(Kind.AUDIO, name, result, weight=one, constants=(zero,))
    if mix.norm or max(mix.padding) > 0:
        return replace(one_tap, mix=mixes.readable(mix, name), epilogue=Mix(result, ()))
    is_plain = (
        last and (last.kind, last.stride, last.slope) == (Kind.DENSE, 1, 1) and not (last.factor or last.residual)
    )
    if last and last.mix and is_plain and last.span <= _MAX_AUDIO_SPAN and last.taps <= AUDIO_TAPS:
        cropped = mixes.padded(last.mix, mix.padding, "constant", name)
        return replace(
            last, kind=Kind.AUDIO, result=result, mix=cropped, weight=last.weight[:1], snake=(), epilogue=mix
        )
    return replace(one_tap, mix=Mix(mix.signal, mix.terms, padding=mix.padding), epilogue=mix)
