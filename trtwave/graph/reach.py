"""How far a graph's audio reaches into its inputs, and how short an utterance may be."""

from trtwave.bundle.shapes import Context
from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op, Rows, Signal


def min_frames(graph: Graph) -> int:
    """The shortest utterance for which every signal has the rows that its readers need."""
    frames = 1
    for name, signal in graph.signals.items():
        if signal.rate:
            rows = max((op.min_rows for op in graph.readers[name]), default=1)
            frames = max(frames, -((signal.extra - rows) // signal.rate))
    return frames


def streamable(graph: Graph) -> bool:
    return all(op.needs(Rows(0, 1)) is not None for op in graph.ops)


def needed_rows(graph: Graph) -> dict[str, Rows]:
    """For each signal, the rows on which one frame of audio can depend, counted from that frame's first row.

    An operation that needs its whole input counts as pointwise here. `streamable` says whether there is one.
    """
    signals = graph.signals
    needed = {graph.output: Rows(0, signals[graph.output].rate)}
    for op in reversed(graph.ops):
        for name in op.inputs if op.name in needed else ():
            if signals[name].rate:
                rows = _with_ends(op, signals[name], op.needs(needed[op.name]) or needed[op.name])
                earlier = needed.get(name, rows)
                needed[name] = Rows(min(rows.start, earlier.start), max(rows.stop, earlier.stop))
    return needed


def _with_ends(op: Op, signal: Signal, rows: Rows) -> Rows:
    """Reflection makes the first frame read later rows, even in a causal model, and the last earlier ones."""
    if not isinstance(op, ops.Pad) or op.mode == "constant":
        return rows
    before, after = op.padding if op.mode == "reflect" else (0, 0)
    start = min(rows.start, signal.length(1) - 1 - after) if op.padding[1] else rows.start
    return Rows(start, max(rows.stop, before + 1) if op.padding[0] else rows.stop)


def context_of(signal: Signal, rows: Rows) -> Context:
    """The frames on each side of one frame that a segment must have, for a signal of it to hold these rows."""
    return Context(max(0, -(rows.start // signal.rate)), max(0, -((signal.length(1) - rows.stop) // signal.rate)))


def receptive_field(graph: Graph) -> Context:
    """With this much context, no row that a frame depends on is padding that a cut has put in."""
    contexts = [context_of(graph.signals[name], rows) for name, rows in needed_rows(graph).items()]
    return Context(max(each.left for each in contexts), max(each.right for each in contexts))
