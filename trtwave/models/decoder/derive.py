"""Derives a decoder's spec from its graph."""

from trtwave.bundle.cases import AUDIO
from trtwave.bundle.shapes import Context
from trtwave.errors import InputError
from trtwave.graph import listing, ops, reach
from trtwave.graph.graph import Graph
from trtwave.models.decoder.spec import DecoderSpec, Features, Port


def spec_of(graph: Graph, min_frames: int, title: str, features: Features) -> DecoderSpec:
    """`min_frames` is the source's own limit, of which the passes may have left no trace."""
    signals, audio, field = graph.signals, graph.signals[graph.output], reach.receptive_field(graph)
    convolutions = [op for op in graph.ops if isinstance(op, ops.Conv | ops.TransposedConv)]
    if not convolutions:
        raise InputError("the model has no convolution, expected a convolutional decoder")
    if any(each.name == AUDIO for each in graph.given):
        raise InputError(f"one of the model's inputs is named {AUDIO!r}, as an engine's result is; rename it")
    min_frames = max(min_frames, reach.min_frames(graph))
    return DecoderSpec(
        title=title,
        ports=tuple(map(Port.of, graph.given)),
        noise_ports=tuple(map(Port.of, graph.noise)),
        features=features,
        hop=audio.rate,
        channels=max(signals[op.name].channels for op in convolutions),
        convolutions=len(convolutions),
        frame_flops=sum(op.flops(signals[op.name]) for op in graph.ops),
        structure=listing.structure_digest(graph),
        # One frame with the context of either side alone must be long enough to run.
        receptive_field=Context(max(field.left, min_frames - 1), max(field.right, min_frames - 1)),
        min_frames=min_frames,
        overhang=audio.extra,
        streamable=reach.streamable(graph),
    )
