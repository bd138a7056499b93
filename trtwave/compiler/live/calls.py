"""The arguments and the result of a module's method, whose tensors may lie in tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from inspect import BoundArguments, Signature
from typing import Any, Self

from torch import Tensor


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around the function's results."""
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, each) for each in tree]
        return getattr(tree, "_make", type(tree))(items)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        names = (each.name for each in dataclasses.fields(tree) if each.init)
        return dataclasses.replace(tree, **{name: map_leaves(function, getattr(tree, name)) for name in names})
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        mapped.update((key, map_leaves(function, each)) for key, each in tree.items())
        return mapped
    return function(tree)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(lambda leaf: leaves.append(leaf) or leaf, tree)  # type: ignore[func-returns-value]
    return leaves


def tensors_of(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, Tensor)]


def with_tensors(tree: Any, tensors: Iterable[Any]) -> Any:
    """The tree with these in the places of its tensors."""
    remaining = iter(tensors)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Tensor) else leaf, tree)


class Call:
    """One call of a method, in the same form whether an argument was given by position, by name or not at all."""

    def __init__(self, signature: Signature, arguments: dict[str, Any]) -> None:
        self.signature, self.arguments = signature, arguments
        self.tensors: list[Tensor] = []
        for value in arguments.values():
            self.tensors += (value,) if isinstance(value, Tensor) else tensors_of(value)

    @classmethod
    def of(cls, signature: Signature, /, *args: Any, **kwargs: Any) -> Self:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return cls(signature, bound.arguments)

    @property
    def bound(self) -> BoundArguments:
        return BoundArguments(self.signature, self.arguments)

    def with_tensors(self, tensors: Iterable[Tensor]) -> Self:
        return type(self)(self.signature, with_tensors(self.arguments, tensors))

    def made_to(self, method: Callable[..., Any]) -> Any:
        return method(*self.bound.args, **self.bound.kwargs)


class Binder:
    """`Call.of` for one signature. `Signature.bind` is slow, so it checks each pattern of arguments only once."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._defaults = signature, {name: each.default for name, each in signature.parameters.items()}
        self._is_fixed = all(
            each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in signature.parameters.values()
        )
        self._valid: set[tuple[object, ...]] = set()

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        if (pattern := (len(args), *kwargs)) in self._valid:
            return Call(self._signature, self._defaults | dict(zip(self._defaults, args, strict=False)) | kwargs)
        call = Call.of(self._signature, *args, **kwargs)
        if self._is_fixed:
            self._valid.add(pattern)
        return call
