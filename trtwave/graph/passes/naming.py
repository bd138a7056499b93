"""Names each operation for the module that it comes from: `ups0`, `resblocks2/convs1_0`, `resblocks2/leaky_relu_1`."""

import re
from dataclasses import replace
from itertools import count

from trtwave.bundle.cases import AUDIO
from trtwave.graph import ops
from trtwave.graph.graph import Graph
from trtwave.graph.names import kind_of, layer_name


def renamed(graph: Graph) -> Graph:
    """A layer with weights has its module's name. Any other operation adds its kind to that, and a number if needed."""
    names = {each.name: each.name for each in graph.inputs}
    taken, renamed = {*names, AUDIO}, []
    for op in graph.ops:
        module = re.sub(r"[^\w/]", "_", layer_name(op.name.partition("#")[0]), flags=re.ASCII)
        is_layer = module and isinstance(op, ops.Conv | ops.TransposedConv | ops.Embedding)
        stem = module if is_layer else f"{module}/{kind_of(op)}".lstrip("/")
        names[op.name] = next(name for n in count() if (name := f"{stem}_{n}" if n else stem) not in taken)
        taken.add(names[op.name])
        renamed.append(replace(op, name=names[op.name], inputs=tuple(names[each] for each in op.inputs)))
    return replace(graph, ops=renamed)
