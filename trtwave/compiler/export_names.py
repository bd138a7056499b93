"""Names a traced graph's nodes and values for the modules that they come from, the same under every release of torch.

The last node that a module computes itself takes the module's name, as in `flow3/layer2/dilated`, and its result takes
that name too. Any node before it gets its operator's name added. A constant is named for the first node to read it.
"""

from collections import Counter
from collections.abc import Container

import onnx

from trtwave.graph.names import layer_name


def name_for_modules(graph: onnx.GraphProto, weights: Container[str]) -> dict[str, str]:
    """Renames everything but the inputs and outputs, and returns the new name of each weight that the graph reads."""
    constants = _take_constants(graph)
    _name_nodes(graph)
    names = {output.name: output.name for output in graph.output}
    for node in graph.node:
        for i, value in enumerate(node.input):
            if value in constants or value in weights:
                names.setdefault(value, f"{node.name}/input{i}")
            node.input[i] = names.get(value, value)
        for i, value in enumerate(node.output):
            part = "" if len(node.output) == 1 else f"/{('first', 'second')[i] if len(node.output) == 2 else i}"
            node.output[i] = names.setdefault(value, node.name + part)
    for old, new in names.items():
        if old in constants:
            constants[old].name = new
            graph.initializer.append(constants[old])
    return {old: new for old, new in names.items() if old in weights}


def _take_constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Takes the `Constant` nodes out, to become initializers, so that logs and profiles list only real work."""
    constants = {}
    for index in reversed(range(len(graph.node))):
        if (node := graph.node[index]).op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
            del graph.node[index]
    return constants


def _name_nodes(graph: onnx.GraphProto) -> None:
    """torch has named each `/flow.3/layer.2/dilated/Conv`."""
    modules = [layer_name(node.name.rpartition("/")[0].strip("/").replace("/", ".")) for node in graph.node]
    last = {module: index for index, module in enumerate(modules)}
    seen: Counter[str] = Counter()
    for index, (node, module) in enumerate(zip(graph.node, modules, strict=True)):
        if index == last[module]:
            node.name = module or graph.output[0].name
        else:
            name = f"{module}/{node.op_type}".lstrip("/")
            node.name = f"{name}{seen[name] or ''}"
            seen[name] += 1
