"""Calls a private copy of a user's module with named tensors, and traces that call to ONNX."""

import copy
import inspect
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from itertools import islice
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from trtwave.errors import InputError
from trtwave.graph.importer.signature import Declared, readings
from trtwave.graph.importer.source import Source, nodes_of
from trtwave.models.copies import module_copy
from trtwave.models.decoder.spectra import RealSpectra
from trtwave.models.decoder.symbolics import OPSET, own_symbolics
from trtwave.models.deployable import tracing
from trtwave.models.reference import without_onednn

_TRACED_FRAMES = 32
"""A longer example is cut to this, since a trace runs the module on the CPU."""


class Call(nn.Module):
    """One method of a module, as a function from tensors to audio. Its other arguments stay as in the example."""

    def __init__(
        self,
        module: nn.Module,
        method: str,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        names: Sequence[str] | None,
    ) -> None:
        super().__init__()
        self.module, self.method = module_copy(module), method
        leaves, self._structure = pytree.tree_flatten((tuple(args), dict(keywords)))
        self._leaves = [on_cpu(each) if isinstance(each, Tensor | np.ndarray) else each for each in leaves]
        places = [index for index, each in enumerate(self._leaves) if isinstance(each, Tensor)]
        self._places = dict(zip(names or _names(self._function, args, keywords), places, strict=True))
        self.eval()

    @property
    def example(self) -> dict[str, Tensor]:
        return {name: self._leaves[place] for name, place in self._places.items()}

    @property
    def _function(self) -> Callable[..., Any]:
        if not callable(function := getattr(self.module, self.method, None)):
            raise InputError(f"{type(self.module).__name__} has no method {self.method!r}")
        return function  # type: ignore[no-any-return]

    def placed(self, device: torch.device | str, dtype: torch.dtype) -> "Call":
        """A copy on another device, or in another type."""
        other = copy.copy(self)
        other._modules = {"module": module_copy(self.module, device, dtype)}
        other._leaves = [_moved(each, device, dtype) if isinstance(each, Tensor) else each for each in self._leaves]
        return other

    def forward(self, *tensors: Tensor) -> Tensor:
        """What the exporter traces."""
        with RealSpectra():
            return self.named(dict(zip(self._places, tensors, strict=True)))

    def named(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """A module may write to its arguments, so it gets copies."""
        leaves = list(self._leaves)
        for name, tensor in tensors.items():
            place = self._places[name]
            leaves[place] = tensor.to(leaves[place].dtype).clone()
        args, keywords = pytree.tree_unflatten(leaves, self._structure)
        return _audio_in((self.module if self.method == "forward" else self._function)(*args, **keywords))


def _tensors_of(module: nn.Module) -> Iterator[Tensor]:
    yield from (*module.parameters(), *module.buffers())
    yield from (value for each in module.modules() for value in vars(each).values() if isinstance(value, Tensor))


def on_cpu(array: Any) -> Tensor:
    """A copy, whose floats are fp32."""
    return _moved(array if isinstance(array, Tensor) else torch.tensor(array), "cpu", torch.float32)


def _moved(tensor: Tensor, device: torch.device | str, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return tensor.detach().to(device, dtype if tensor.is_floating_point() else tensor.dtype, copy=True)


def _names(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> list[str]:
    """A tensor is named for its parameter. A list `codes` gives `codes0` and so on, and a dict its keys."""
    parameters: list[str] = []
    with suppress(ValueError):  # A scripted method has no signature.
        for each in inspect.signature(function).parameters.values():
            if each.kind == each.VAR_POSITIONAL:
                parameters += (f"{each.name}{index}" for index in range(len(args)))
            parameters.append(each.name)
    parameters += (f"input{index}" for index in range(len(parameters), len(args)))
    names = []
    for path, leaf in pytree.tree_leaves_with_path(dict(zip(parameters, args, strict=False)) | dict(keywords)):
        if isinstance(leaf, Tensor | np.ndarray):
            words = re.findall(r"\w+", pytree.keystr(path))
            last = max(index for index, word in enumerate(words) if not word.isdigit())
            name = words[last] + "_".join(words[last + 1 :])
            names.append("_".join(words) if name in names else name)
    return names


def _audio_in(result: object) -> Tensor:
    """The result, or its first part that could be a waveform."""
    parts = result.values() if isinstance(result, Mapping) else getattr(result, "__dict__", {}).values() or [result]
    tensors = [
        each for each in pytree.tree_leaves([result, *parts]) if isinstance(each, Tensor) and each.is_floating_point()
    ]
    if not tensors:
        found = result.dtype if isinstance(result, Tensor) else type(result).__name__
        raise InputError(f"the module returns {found}, expected audio as a tensor of floats")
    with warnings.catch_warnings(action="ignore"):
        waveforms = [each for each in tensors if sum(int(size) > 1 for size in each.shape[1:]) <= 1]
        return max(waveforms, key=lambda each: int(each.numel()), default=tensors[0])


def traced(call: Call) -> Source:
    """The call as an ONNX model. Every axis of an input is dynamic there, unless it has size one."""
    return tracing(_trace, call)


def _trace(call: Call) -> Source:
    """TorchScript's exporter takes a twentieth of the time of the one on `torch.export`, which knows more operators."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), torch.random.fork_rng([]), without_onednn():
        example = _short_example(call)
        dynamic = {name: [axis for axis, size in enumerate(x.shape) if size > 1] for name, x in example.items()}
        try:
            return _by_torchscript(call, example, dynamic)
        except RuntimeError as error:
            with suppress(torch.onnx.OnnxExporterError), _silenced():
                return _by_export(call, example, dynamic)
            reason = str(error).partition("[Caused by")[0].strip()[:300]
            raise InputError(f"torch cannot export it to ONNX: {reason}") from error


def _by_torchscript(call: Call, example: dict[str, Tensor], dynamic: dict[str, list[int]]) -> Source:
    """The weights are left out of the export, since torch would copy them in each of its passes."""
    file = io.BytesIO()
    with own_symbolics():
        torch.onnx.export(
            call,
            tuple(example.values()),
            file,  # type: ignore[arg-type]
            dynamo=False,
            export_params=False,
            keep_initializers_as_inputs=True,
            do_constant_folding=False,
            opset_version=OPSET,
            input_names=list(example),
            dynamic_axes={name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in dynamic.items()},
        )
    proto = onnx.load_from_string(file.getvalue())
    for node in nodes_of(proto.graph):
        node.name = node.name.removeprefix("/module") if node.name.startswith("/module/") else node.name.lstrip("/")
    used = {each.name for each in proto.graph.input}
    return Source.of(proto, {name: tensor.numpy() for name, tensor in call.state_dict().items() if name in used})


def _by_export(call: Call, example: dict[str, Tensor], dynamic: dict[str, list[int]]) -> Source:
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in dynamic.values())
    arguments, names = tuple(example.values()), list(example)
    program = torch.onnx.export(
        call, arguments, dynamo=True, dynamic_shapes=(shapes,), input_names=names, verbose=False
    )
    assert program is not None, "it is None only with a file"
    for node in program.model.graph:
        scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes", "")
        node.metadata_props["pkg.torch.onnx.name_scopes"] = re.sub(r"'module\b\.?", "'", scopes)
    return Source.of(program.model_proto)


@contextmanager
def _silenced() -> Iterator[None]:
    """`torch.export` logs and prints its whole graph when it fails."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def _short_example(call: Call) -> dict[str, Tensor]:
    """The example, cut in time if the module can be seen to take that. It is run once, and watched."""
    example = call.example
    declared = [Declared(name, tuple(x.shape), frozenset(range(x.ndim)), False) for name, x in example.items()]
    for given, frames, _ in islice(readings(declared), 8):
        if frames and frames > _TRACED_FRAMES:
            cut = {
                each.name: x if each.time is None else x.narrow(each.time, 0, each.rate * _TRACED_FRAMES)
                for each, x in zip(given, example.values(), strict=True)
            }
            with suppress(InputError):
                return _watched(call, cut)
    return _watched(call, example)


def _watched(call: Call, example: dict[str, Tensor]) -> dict[str, Tensor]:
    try:
        with _ValueWatch(call):
            call.named(example)
    except InputError:
        raise
    except Exception as error:  # It is the user's code.
        raise InputError(f"the module fails on the example: {type(error).__name__}: {error}") from error
    return example


class _ValueWatch(TorchFunctionMode):
    """Refuses a module that reads its inputs' values into Python, since a trace keeps only what the example gave."""

    _READS = frozenset(
        {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "equal", "allclose"}
    )

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._constants = WeakIdKeyDictionary()
        self._constants.update(dict.fromkeys(_tensors_of(module)))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, result = getattr(func, "__name__", ""), func(*args, **kwargs or {})
        operands = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        constant = (
            name.startswith("new_") or name.endswith("_like") or all(each in self._constants for each in operands)
        )
        if name in self._READS and not constant:
            raise InputError(
                f"the module reads the values of a signal in Python ({name.strip('_')}), and a trace would keep "
                "only what the example gave; write that step with tensor operations"
            )
        for each in pytree.tree_leaves(args[:1] if name == "__setitem__" else result):
            if isinstance(each, Tensor):
                if constant:
                    self._constants[each] = None
                elif each in self._constants:
                    del self._constants[each]
        return result
