"""What an engine spends its time on, and by what margin each choice won."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from trtwave.reports import words
from trtwave.reports.names import operation_name
from trtwave.tuning.logs.notation import COUNTER, is_abridged, is_generated, is_reformat, named_layers, tensor_types
from trtwave.tuning.record import Candidate, Kind, Layer, Operation, Record

NOISE = 0.03
"""Times within this fraction of each other, or within the spread of either, are a tie."""
REST = "the rest of "
"""Before a fused layer's name, it names the time that its parts leave unexplained."""
_UNEXPLAINED = 0.1
"""A fused layer whose parts leave this much of its time unexplained also runs kernels that have no table."""


@dataclass(frozen=True, eq=False)
class Step:
    """Something that runs: an operation of the engine, a row of a profile, or a group of those."""

    name: str
    """No other step of its source has it."""
    time_ms: float | None
    """Its share of the engine's time. That is not its choice's time if the choice is a row of a compiler's table."""
    layers: tuple[str, ...] = ()
    """The layers of the model that it computes. For a reformat, those of the operation that it serves."""
    signature: str = ""
    choice: Candidate | None = None
    candidates: list[Candidate] = field(default_factory=list)
    bucket: bool = False
    """It is one shape among several, which are alternatives and not parts of a sum."""
    fused: str | None = None
    """The fused layer that it is a part of."""
    fused_ms: float | None = None
    """The builder's time for the whole of that layer."""
    borrowed: bool = False
    """Its candidates were timed for another format of that layer."""
    unused: list[Operation] = field(default_factory=list)
    """The build's other searches for this layer: in other formats, or fused in another way."""
    after: str = ""
    """For a generated kernel, the last step before it that is named for a layer."""
    calls: int | None = None
    """For a profile's row, whose time is that of one call."""
    members: tuple["Step", ...] = ()
    """For a group, the steps in it."""

    @property
    def spread_ms(self) -> float:
        return (self.choice and self.choice.spread_ms) or 0

    @property
    def table_ms(self) -> float | None:
        """The time of its kernel alone, from a table of TensorRT's compiler back end."""
        return self.choice.time_ms if self.fused and self.choice and self.choice.origin == "table" else None


def time_of(candidate: Candidate | None) -> float | None:
    """Its time, unless that is 0: TensorRT's compiler back end reports 0 for a subgraph that it did not time whole."""
    return (candidate and candidate.time_ms) or None


def ranked(candidates: list[Candidate]) -> list[tuple[float, Candidate]]:
    """Those that were timed and could have been chosen, fastest first."""
    timed = [(candidate.time_ms, candidate) for candidate in candidates if candidate.time_ms and not candidate.skipped]
    return sorted(timed, key=itemgetter(0))


def tie(a_ms: float, b_ms: float, spread_ms: float = 0) -> bool:
    return abs(a_ms - b_ms) <= max(NOISE * min(a_ms, b_ms), spread_ms)


def is_tie(a: Candidate | Step, b: Candidate | Step) -> bool:
    return bool(a.time_ms and b.time_ms and tie(a.time_ms, b.time_ms, max(a.spread_ms or 0, b.spread_ms or 0)))


class Margin(NamedTuple):
    runner_up: Candidate
    fraction: float
    """How much longer the runner-up takes than the choice. It is negative if the choice is not the fastest."""
    tie: bool


def margin(operation: Operation | Step) -> Margin | None:
    choice = operation.choice
    others = [(time, candidate) for time, candidate in ranked(operation.candidates) if candidate is not choice]
    if choice is None or not choice.time_ms or not others:
        return None
    return Margin(others[0][1], others[0][0] / choice.time_ms - 1, is_tie(choice, others[0][1]))


def engine_steps(record: Record) -> list[Step]:
    """The operations that the engine runs. A fused layer is listed as its parts, since its own tactic is always 0."""
    unused, steps = defaultdict(list), []
    for operation in record.operations:
        if not operation.used and not is_reformat(operation.name):
            unused[_first_layer(operation.name)].append(operation)
    for operation, parts in _with_parts(record):
        whole = _step(operation, unused, signature=operation.signature)
        split = [_step(part, unused, borrowed=not part.used, fused_ms=whole.time_ms) for part in parts]
        steps += _share_time(whole, split) if split else [whole]
    return _in_context(steps)


def _first_layer(name: str) -> str:
    return name if is_reformat(name) else next(iter(named_layers(name)), name)


def _step(operation: Operation, unused: dict[str, list[Operation]], **facts: Any) -> Step:
    bucket, choice = (operation.batch, operation.frames) != (None, None), operation.choice
    layers = tuple(operation.nodes or (() if bucket else named_layers(operation.name)))
    keys = dict.fromkeys(_first_layer(name) for name in (operation.name, operation.parent) if name)
    others = [other for key in keys for other in unused.get(key, ()) if other is not operation]
    facts |= {"bucket": bucket, "fused": operation.parent, "unused": others, "candidates": operation.candidates}
    return Step(operation_name(operation), time_of(choice), layers, choice=choice, **facts)


def families(record: Record) -> Iterator[list[Operation]]:
    """Each search, followed by those of its parts if it is of a fused layer."""
    starts = [index for index, op in enumerate(record.operations) if op.parent is None or not index]
    return (record.operations[start:end] for start, end in pairwise([*starts, len(record.operations)]))


def _with_parts(record: Record) -> list[tuple[Operation, list[Operation]]]:
    """Each operation of the engine, with its parts.

    The compiler back end prints a part's table only for the first of a fused layer's formats that needs it, so a part
    with no table takes the latest one from a format of the same input type.
    """
    found: list[tuple[Operation, list[Operation]]] = []
    tables: dict[tuple[str, ...], dict[str, Operation]] = defaultdict(dict)
    for operation, *parts in families(record):
        earlier = tables[operation.name, *tensor_types(operation.signature)[:1]] if parts or operation.used else {}
        own = {part.name: part for part in parts}
        if operation.used:
            borrowed = [table for name, table in earlier.items() if name not in own]
            found.append((operation, borrowed + [part for part in parts if part.used]))
        else:
            found += [(part, []) for part in parts if part.used]
        earlier |= own
    return found


def _share_time(whole: Step, parts: list[Step]) -> list[Step]:
    """Divides a fused layer's time among its parts, so that an engine's steps add up to its layers' times.

    The builder times the whole layer and the compiler times each kernel, and the two measures differ by 10% or so.
    """
    covered = set(whole.layers) <= {layer for part in parts for layer in part.layers}
    parts_ms = total_ms(parts)
    rest_ms = (whole.time_ms or 0) - parts_ms
    if covered and len(parts) == 1:
        parts = [replace(parts[0], signature=whole.signature)]
    has_rest = rest_ms > (_UNEXPLAINED * (whole.time_ms or 0) if covered else 0)
    if whole.time_ms and not has_rest:
        parts = [replace(part, time_ms=part.time_ms and part.time_ms / parts_ms * whole.time_ms) for part in parts]
    rest = Step(REST + whole.name, whole.time_ms and max(rest_ms, 0), whole.layers, fused=whole.name)
    return [*parts, rest] if has_rest or not covered else parts


def _in_context(steps: list[Step]) -> list[Step]:
    """Numbers steps of one name, and tells each generated kernel which named step it follows."""
    after = ""
    for index, (step, name) in enumerate(zip(steps, words.numbered(step.name for step in steps), strict=True)):
        if not is_generated(step.name):
            after = COUNTER.sub("", step.name)
        steps[index] = replace(step, name=name, after=after)
    return steps


def unlisted(record: Record) -> list[str]:
    """The engine's operations that compute layers which the source does not name."""
    names = (op.name for op in record.operations if op.used and not op.nodes)
    return [name for name in names if is_abridged(name) or is_generated(name)]


def engine_time(steps: list[Step]) -> float | None:
    """The sum of the steps' times, if they are of one shape and all of its layers were timed."""
    return total_ms(steps) if all(step.time_ms is not None and not step.bucket for step in steps) else None


def total_ms(steps: Iterable[Step]) -> float:
    return sum(step.time_ms or 0 for step in steps)


def profile_rows(record: Record, kind: Kind) -> list[Layer]:
    """The rows of one kind, with those of one name numbered."""
    rows = [layer for layer in record.layers if layer.kind == kind]
    names = words.numbered(row.name for row in rows)
    return [msgspec.structs.replace(row, name=name) for row, name in zip(rows, names, strict=True)]


def profile(record: Record, kind: Kind) -> list[tuple[float, Layer]]:
    """The timed rows of one kind with the time of all their calls, slowest first."""
    rows = [(row.time_ms * row.calls, row) for row in profile_rows(record, kind) if row.time_ms]
    return sorted((row for row in rows if row[0] > 0), key=lambda row: -row[0])


def profile_steps(record: Record, kind: Kind) -> list[Step]:
    """Rows by the time of one call, since two profiles may cover different numbers of runs."""
    steps = []
    for row in profile_rows(record, kind):
        layers = named_layers(words.NUMBERING.sub("", row.name)) if kind == "layer" else ()
        if row.time_ms and row.calls > 0:
            steps.append(Step(row.name, row.time_ms, tuple(layers), calls=row.calls))
    return _in_context(steps)


def run_time(record: Record) -> float | None:
    return (statistics.median(record.runs_ms) or None) if record.runs_ms else None
