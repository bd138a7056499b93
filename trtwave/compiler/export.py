"""Writes any model as ONNX: its named inputs in, and `audio` [B, samples] out, all float32.

Precision is written into the graph, for a strongly typed build. A decoder's graph is written node by node. WaveGlow's
deployable module is traced, by TorchScript: the tracer that is built on `torch.export` took 40 times as long on a
model of 12 layers, and a stock WaveGlow has 96.
"""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.numpy_helper import from_array

from trtwave import __version__
from trtwave.bundle.cases import AUDIO
from trtwave.compiler.export_names import name_for_modules
from trtwave.core.files import atomic
from trtwave.core.precision import Precision
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import InputError
from trtwave.graph.to_onnx import to_onnx
from trtwave.models.decoder.deployable import exported
from trtwave.models.decoder.model import Decoder
from trtwave.models.deployable import Deployable, Plugin, layers, tracing
from trtwave.models.interface import Model, Spec
from trtwave.models.registry import format_for, why_no_plugin

OPSET, IR_VERSION = 17, 8
"""Old enough for every supported TensorRT and ONNX Runtime."""

MAX_WEIGHT_BYTES = (2 << 30) - (8 << 20)
"""Protobuf stops at 2 GiB, and the nodes need room too."""


def export_onnx(model: Model[Spec], path: Path, precision: Precision = "fp16", progress: Progress = SILENT) -> None:
    """Writes the model in standard operators."""
    with progress.step("Exporting to ONNX"):
        if isinstance(model, Decoder):
            graph, half = exported(model.graph, precision)
            _check_size(weight for op in graph.ops for weight in op.weights.values())
            proto = onnx.helper.make_model(
                to_onnx(graph, half, AUDIO), opset_imports=[onnx.helper.make_opsetid("", OPSET)]
            )
            _write(proto, model.spec, path)
        else:
            export_module(model.deployable(precision), model.spec, path)


def export_with_plugin(model: Model[Spec], path: Path, portable: bool = False, progress: Progress = SILENT) -> None:
    """Writes the model with the TensorRT plugin. If `portable`, that offers only the kernels that run on every GPU."""
    if reason := why_no_plugin(model.spec):
        raise InputError(f"The plugin cannot run this model: {reason}. Export it without --plugin.")
    with progress.step("Exporting to ONNX"):
        export_module(model.with_plugin(portable), model.spec, path)


def export_module(module: Deployable, spec: Spec, path: Path) -> None:
    """Writes one self-contained file, or leaves `path` as it was."""
    weights = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    fields = {name: layer.fields for name, layer in layers(module) if isinstance(layer, Plugin)}
    _check_size([*weights.values(), *(value for each in fields.values() for value in each.values())])
    proto = tracing(_trace, module, spec)
    graph = proto.graph
    if folded := {each.name for each in graph.input} - {each.name for each in spec.inputs} - weights.keys():
        raise NotImplementedError(f"The module computes {min(folded)} from weights alone. Do that in its constructor.")
    names = name_for_modules(graph, weights)
    for name, renamed in names.items():
        graph.initializer.append(from_array(weights[name], renamed))
    for node in graph.node:
        for key, value in sorted(fields.get(node.name, {}).items()):
            attribute = from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(onnx.helper.make_attribute(key, attribute))
    _write(proto, spec, path)


def _check_size(values: Iterable[object]) -> None:
    if sum(value.nbytes for value in values if isinstance(value, np.ndarray)) > MAX_WEIGHT_BYTES:
        raise InputError("The weights do not fit in an ONNX file's 2 GiB. Use --precision fp16 or a smaller model.")


def _trace(module: Deployable, spec: Spec) -> onnx.ModelProto:
    """The graph alone, with an input for each weight. torch would copy the weights in each of its passes."""
    examples = tuple(torch.zeros(1, *each.shape(1), dtype=torch.float32, device="cpu") for each in spec.inputs)
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            examples,
            file,  # type: ignore[arg-type]
            dynamo=False,
            export_params=False,
            keep_initializers_as_inputs=True,  # Or weights of equal values are merged, through nodes of no module.
            opset_version=OPSET,
            input_names=[each.name for each in spec.inputs],
            output_names=[AUDIO],
            dynamic_axes={each.name: {0: "batch", 2: each.axis} for each in spec.inputs},
        )
    return onnx.load_from_string(file.getvalue())


def _write(proto: onnx.ModelProto, spec: Spec, path: Path) -> None:
    """Declares the inputs, the output and the producer, in the same way under every release of torch."""
    graph, declare, float32 = proto.graph, onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.extend(
        declare(each.name, float32, ["batch", each.channels, each.axis if each.rate else 1]) for each in spec.inputs
    )
    graph.output.append(declare(AUDIO, float32, ["batch", "samples"]))
    graph.name = format_for(spec).name.lower()
    proto.ir_version, proto.producer_name, proto.producer_version = IR_VERSION, "trtwave", __version__
    with atomic(path) as draft:
        draft.write_bytes(proto.SerializeToString())
