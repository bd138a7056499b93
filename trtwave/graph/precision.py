"""Which operations an exported fp16 model runs in fp16. The others run in fp32, and readers cast what they need."""

from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op

_CONVOLUTIONS = ops.Conv, ops.TransposedConv


def halved(graph: Graph) -> set[str]:
    """The convolutions of signals, and the plain steps between them. Vectors, the start and the end stay in fp32."""
    feeding: set[str] = set()
    for op in reversed(graph.ops):
        if isinstance(op, _CONVOLUTIONS) or op.name in feeding:
            feeding.update(op.inputs)
    names: set[str] = set()
    for op in graph.ops:
        between = op.name in feeding and _is_plain(op) and not names.isdisjoint(op.inputs)
        if graph.signals[op.name].rate and (isinstance(op, _CONVOLUTIONS) or between):
            names.add(op.name)
    return names


def _is_plain(op: Op) -> bool:
    """Whether it rounds only once, so that fp32 would add nothing. Snake's phase, for one, needs more bits."""
    match op:
        case ops.Activation():
            return op.function in ("leaky_relu", "elu", "clamp", "tanh", "sigmoid")
        case ops.Affine():
            return not op.shift.any() and bool(((abs(op.scale) > 1e-3) & (abs(op.scale) < 1e3)).all())
    return not isinstance(op, ops.InstanceNorm | ops.AntiAliased)
