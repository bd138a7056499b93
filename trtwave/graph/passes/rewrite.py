"""Applies a rule to every operation of a graph, and drops the operations that nothing needs any more."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from trtwave.graph.graph import Graph, Op

O = TypeVar("O", bound=Op)  # noqa: E741

_SERIAL = count()


class Edit:
    """What a rule sees and does. It sees the graph as it was before the pass, and can only add to it."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.signals = graph, graph.signals
        self.added: list[Op] = []
        self._ops = {op.name: op for op in graph.ops}

    def source(self, name: str, *, private: bool = False) -> Op | None:
        """The operation that gives a signal. A private one has a single reader, so a changed copy would replace it."""
        return None if private and len(set(self.graph.readers[name])) > 1 else self._ops.get(name)

    def producer(self, name: str, kind: type[O], *, private: bool = False) -> O | None:
        """The same, if it is of this kind."""
        return op if isinstance(op := self.source(name, private=private), kind) else None

    def add(self, op: Op, **changes: Any) -> str:
        """Adds a copy of an operation under a new name, which it gives. The part before `#` is its module."""
        self.added.append(replace(op, name=f"{op.name.partition('#')[0]}#+{next(_SERIAL)}", **changes))
        return self.added[-1].name


Rule = Callable[[Edit, Op], str | None]
"""Gives the name of a signal that equals the operation's result and should replace it, or None."""


def rewritten(graph: Graph, rule: Rule) -> Graph:
    """The same object if nothing has changed."""
    edit, replaced, ops = Edit(graph), dict[str, str](), []
    for op in graph.ops:
        edit.added.clear()
        if (name := rule(edit, op)) is not None:
            replaced[op.name] = replaced.get(name, name)
        for each in [op] if name is None else edit.added:
            inputs = tuple(replaced.get(name, name) for name in each.inputs)
            ops.append(each if inputs == each.inputs else replace(each, inputs=inputs))
    ops = needed(ops, replaced.get(graph.output, graph.output))
    return replace(graph, ops=ops) if replaced or len(ops) < len(graph.ops) else graph


def needed(ops: Sequence[Op], output: str) -> list[Op]:
    """The operations on which one signal depends, which end with its own."""
    names, kept = {output}, []
    for op in reversed(ops):
        if op.name in names:
            names.update(op.inputs)
            kept.append(op)
    return kept[::-1]
