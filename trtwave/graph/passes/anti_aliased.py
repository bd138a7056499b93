"""Recognises BigVGAN's activation from its five steps, and spells it in them again for an exported model."""

from dataclasses import replace

import numpy as np

from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op
from trtwave.graph.passes.rewrite import Edit

_TAPS = 12


def steps(op: ops.AntiAliased) -> list[Op]:
    """The last has the operation's name."""
    up, down = (np.tile(taps, (len(op.gain), 1, 1)) for taps in (op.up, op.down))
    names, bias = [f"{op.name}/{step}" for step in ("up_pad", "up", "snake", "down_pad")], np.zeros_like(op.gain)
    return [
        ops.Pad(names[0], op.inputs, (5, 5), "replicate"),
        ops.TransposedConv(names[1], (names[0],), up, bias, 2, (15, 15), depthwise=True),
        ops.Activation(names[2], (names[1],), "snake", (op.frequency, op.gain)),
        ops.Pad(names[3], (names[2],), (5, 6), "replicate"),
        ops.Conv(op.name, (names[3],), down, bias, stride=2, depthwise=True),
    ]


def recognise(edit: Edit, op: Op) -> str | None:
    chain = [op]
    while len(chain) < 5 and (source := edit.source(chain[0].inputs[0])):
        chain.insert(0, source)
    match chain:
        case [ops.Pad() as pad, ops.TransposedConv() as up, ops.Activation() as snake, ops.Pad(), ops.Conv() as down]:
            if snake.function == "snake" and up.weight.shape[2] == down.weight.shape[2] == _TAPS:
                module = snake.name.partition("#")[0].rpartition(".")[0]
                found = ops.AntiAliased(module, pad.inputs, up.weight[0, 0], down.weight[0, 0], *snake.parameters)
                return edit.add(found) if all(map(_equal, chain, steps(found))) else None
    return None


def _equal(first: Op, second: Op) -> bool:
    return first.settings == second.settings and all(
        map(np.array_equal, first.weights.values(), second.weights.values())
    )


def spelt_out(graph: Graph) -> Graph:
    """The graph with the steps of each such activation in its place."""
    return replace(graph, ops=[s for op in graph.ops for s in (steps(op) if isinstance(op, ops.AntiAliased) else [op])])
