"""A pickle reader that builds data and nothing else.

`pickle.Unpickler` with an allow-list still lets a file allocate without bound, set attributes on what the list hands
out, and hash structures of exponential size. This interpreter has no way to import or to call: a name is an `Inert`,
and so is the result of calling it, but for the few calls that `_call` answers itself.
"""

import math
import pickletools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trtwave.errors import InputError
from trtwave.torchfile import arrays

MAX_STEPS = 2_000_000
"""A whole pickled WaveGlow with its optimiser's state takes about a tenth of this."""
MAX_NAME = 256
MAX_AXES = 16


@dataclass(eq=False)
class Inert:
    """Stands in for a class or a function that the file names, or for an object made by one."""

    name: str
    """Such as `glow.WaveGlow`."""
    attributes: dict[Any, Any] = field(default_factory=dict, repr=False)
    """The object's `__dict__`, or its entries if it is a kind of dict."""


_LITERAL_ARGUMENTS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_PARAMETERS = {
    "torch.nn.parameter.Parameter",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
}


def unpickle(stream: IO[bytes], persistent: Callable[[Any], object]) -> Any:
    """The next pickle in `stream`. `persistent` resolves references to data outside it. Sets become lists."""
    return _Machine(persistent).run(stream)


class _Machine:
    def __init__(self, persistent: Callable[[Any], object]) -> None:
        self.persistent = persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.steps = 0
        self.built: dict[Inert, object] = {}
        """What each placeholder became once it had its state. The memo still holds the placeholder."""
        self.encoded: dict[str, bytes] = {}
        """Each text is encoded once, or a short pickle could ask for any number of copies of a long one."""

    def run(self, stream: IO[bytes]) -> Any:
        for opcode, argument, _ in pickletools.genops(stream):
            self._count_step()
            self._execute(opcode.name, argument)
        return self.stack.pop()

    def _count_step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise InputError(f"its pickle takes over {MAX_STEPS:,} steps, past the limit; save the weights alone")

    def _execute(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                value = self.memo[argument]
                stack.append(self.built.get(value, value) if isinstance(value, Inert) else value)
            case "MARK":
                self.marks.append(len(stack))
            case "TUPLE":
                stack.append(tuple(self._pop_marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "FROZENSET":
                stack.append(self._pop_marked())
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_marked()
                self._update(stack[-1], zip(items[::2], items[1::2], strict=True))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_marked()
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case "GLOBAL" | "STACK_GLOBAL":
                module, name = argument.split(" ", 1) if argument else self._pop(2)
                stack.append(Inert(module[:MAX_NAME] + "." + name[:MAX_NAME]))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments, *_ = self._pop(3 if opcode == "NEWOBJ_EX" else 2)
                stack.append(self._call(function, arguments))
            case "OBJ" | "INST":  # Python 2's old-style classes
                items = self._pop_marked()
                stack.append(Inert(argument.replace(" ", ".") if argument else items[0].name))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Inert):
                    stack[-1] = self._build(stack[-1], state)
            case "BINPERSID":
                stack.append(self.persistent(stack.pop()))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_marked()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case _ if any(kind in opcode for kind in _LITERAL_ARGUMENTS):
                stack.append(argument)
            case _:
                raise ValueError(f"unexpected pickle instruction {opcode}")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        return self._pop(len(self.stack) - self.marks.pop())

    def _update(self, target: object, pairs: Iterable[tuple[Any, Any]]) -> None:
        entries = target.attributes if isinstance(target, Inert) else target
        if not isinstance(entries, dict):
            raise ValueError("an entry is set on something that is no dict")
        for key, value in pairs:
            self._count_step()
            # Other keys can be made to collide, or to take for ever to hash.
            plain = isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 60)
            entries[key if plain else Inert(type(key).__name__)] = value

    def _build(self, target: Inert, state: object) -> object:
        match target.name, state:
            case _, dict(entries):
                self._update(target, entries.items())
            case "numpy.dtype", (_, "<" | ">" | "|" | "=" as order, *_):
                if (dtype := arrays.number_type(target.attributes.get("_code"))) is not None:
                    self.built[target] = dtype.newbyteorder(order)
            case name, (_, tuple(shape), np.dtype() as dtype, fortran, str() | bytes() as data):
                if name in arrays.RECONSTRUCT:
                    self.built[target] = arrays.array(self._bytes(data), dtype, shape, bool(fortran))
            case name, (_, tuple(), Inert(), _, list(items)) if name in arrays.RECONSTRUCT:
                target.attributes["_items"] = items  # An array of objects stays inert.
        return self.built.get(target, target)

    def _bytes(self, data: str | bytes) -> bytes:
        """Before protocol 3, a pickle holds bytes as Latin-1 text."""
        if isinstance(data, str) and data not in self.encoded:
            self.encoded[data] = data.encode("latin-1")
        return self.encoded[data] if isinstance(data, str) else data

    def _call(self, function: Inert, arguments: tuple[Any, ...]) -> object:
        match function.name, arguments:
            case "collections.OrderedDict", _:
                entries: dict[Any, Any] = {}
                self._update(entries, arguments[0] if arguments else ())  # Python 2 passes the entries here.
                return entries
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2", (np.ndarray(), *_):
                lazily_negated = len(arguments) > 6 and arguments[6]
                return Inert("torch.Tensor") if lazily_negated else _tensor(*arguments[:4])
            case "torch._tensor._rebuild_from_type_v2", (rebuild, _, inner, _):
                return self._call(rebuild, inner)
            case name, (tensor, *_) if name in _PARAMETERS:
                return tensor
            case "torch._dynamo.eval_frame.OptimizedModule", (module, *_):  # What `torch.compile` returns.
                return Inert(function.name, {"_modules": {"_orig_mod": module}})
            case "_codecs.encode", (str(text), "latin1"):
                return self._bytes(text)
            case "__builtin__.bytes" | "builtins.bytes", ():
                return b""
            case "numpy.dtype", (code, *_):
                return Inert(function.name, {"_code": code})
            case name, (np.dtype() as dtype, str() | bytes() as data) if name in arrays.SCALAR:
                return arrays.array(self._bytes(data), dtype, (), False).item()
            case name, (bytes() | bytearray() as data, np.dtype() as dtype, shape, order) if name in arrays.FROM_BUFFER:
                return arrays.array(data, dtype, shape, order == "F")
        return Inert(function.name)


def _tensor(storage: NDArray[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> object:
    """A view that has been checked to lie inside `storage`."""
    if storage.ndim != 1 or not storage.flags.c_contiguous or not len(shape) == len(strides) <= MAX_AXES:
        raise ValueError("a tensor's description is malformed")
    if not all(isinstance(number, int) and 0 <= number < 2**48 for number in (offset, *shape, *strides)):
        raise ValueError("a tensor has an impossible size, stride or offset")
    if 0 in shape:
        return np.empty(shape, storage.dtype)
    if offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) >= storage.size:
        raise ValueError(f"a tensor of shape {list(shape)} reaches past its {storage.size:,} stored values")
    if math.prod(shape) > storage.size:
        return Inert("torch.Tensor")  # Expanded: a few bytes could otherwise ask a reader for terabytes.
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, byte_strides, writeable=False)
