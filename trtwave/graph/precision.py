"""Which operations an exported fp16 model runs in fp16. The others run in fp32, and readers cast what they need."""

from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op

_CONVOLUTIONS = ops.Conv, ops.TransposedConv
_LINEAR = ops.Select, ops.Join, ops.Add, ops.Affine, ops.Pad, ops.Repeat


def halved(graph: Graph) -> set[str]:
    """The convolutions of signals, and the plain steps between them. Vectors, the start and the end stay in fp32."""
    feeding = _upstream(graph, {op.name for op in graph.ops if isinstance(op, _CONVOLUTIONS)})
    names, unrounded, flow = set[str](), _unrounded(graph), in_flow(graph)
    for op in graph.ops:
        between = op.name in feeding and op.name not in unrounded and _is_plain(op) and not names.isdisjoint(op.inputs)
        if graph.signals[op.name].rate and op.name not in flow and (isinstance(op, _CONVOLUTIONS) or between):
            names.add(op.name)
    return names


def split(graph: Graph) -> set[str]:
    """The fp16 convolutions that take their input and weights as a high and a low half each, which is about fp32.

    They read a caller's input. Some decoders amplify its rounding far more than any other: by 24 dB in one Piper
    voice. An fp32 convolution would not do, since ONNX Runtime rounds those to TF32 if it may use tensor cores at all.
    """
    unrounded = _unrounded(graph)
    return {op.name for op in graph.ops if isinstance(op, ops.Conv) and not op.depthwise and op.inputs[0] in unrounded}


def in_flow(graph: Graph) -> set[str]:
    """What changes a caller's input at the frame rate before a convolution reads it, as the flow of a VITS does.

    Its errors are amplified as the input's rounding is: in fp16, it costs Piper's voices 10 to 14 dB. A path
    through an instance norm is no flow, but a branch that only joins the input later, as Kokoro's energy does.
    """
    path = _upstream(graph, split(graph))
    if any(isinstance(op, ops.InstanceNorm) and op.name in path for op in graph.ops):
        return set()
    return {name for name in path if graph.signals[name].rate == 1}


def _upstream(graph: Graph, readers: set[str]) -> set[str]:
    """The signals on which some operations depend."""
    names: set[str] = set()
    for op in reversed(graph.ops):
        if op.name in readers or op.name in names:
            names.update(op.inputs)
    return names


def _unrounded(graph: Graph) -> set[str]:
    """The signals that a caller's floats reach through no convolution or activation, as through a flow's couplings."""
    names = {each.name for each in graph.given if each.rate and each.limit is None}
    for op in graph.ops:
        # A product with a mask of one channel passes on its other input.
        wide = [name for name in op.inputs if graph.signals[name].channels > 1] if isinstance(op, ops.Multiply) else []
        if not names.isdisjoint(op.inputs if isinstance(op, _LINEAR) else wide):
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
