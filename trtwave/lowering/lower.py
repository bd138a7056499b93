"""The passes from a graph to a launch table, in order."""

from collections.abc import Sequence
from itertools import groupby

from trtwave.graph.graph import Graph
from trtwave.lowering.fuse import fuse
from trtwave.lowering.schedule import schedule
from trtwave.lowering.steps import Kind, Mix, Step
from trtwave.lowering.trim import trim


def lower(graph: Graph) -> list[Step]:
    """The steps of the table. Tiles, chains and buffers depend on the GPU, so the engine chooses those."""
    steps = fuse(graph)
    trim(steps)  # It counts the taps that the kernels read, so it must follow the rewriting of convolutions.
    return schedule(steps)


def group_names(steps: Sequence[Step]) -> list[str]:
    """How a tactic record names each group."""
    groups = (list(group) for _, group in groupby(steps, lambda step: step.group))
    return [first.name + (f" to {others[-1].name}" if others else "") for first, *others in groups]


def listing(steps: Sequence[Step]) -> list[str]:
    """A line for each step: its group and lane, its name, its size, and all that is fused into it."""
    return [
        f"{step.group}.{step.lane} {step.name}: {step.rows.channels} x {step.result.rate}, {_formula(step)}"
        for step in steps
    ]


def _formula(step: Step) -> str:
    formula = step.kind.name.lower()
    if step.kind in (Kind.DENSE, Kind.DEPTHWISE, Kind.AUDIO):
        formula += f"[{step.taps} taps{f', dilation {step.dilation}' * (step.dilation > 1)}]"
    if step.stride > 1:
        formula += f"[stride {step.stride}]"
    if step.mix:
        formula += f"({_mixed(step.mix)})"
    formula += (f" * {_mixed(step.factor)}" if step.factor else "") + " + residual" * bool(step.residual)
    function = step.epilogue.function if step.epilogue and step.kind == Kind.AUDIO else None
    function = "leaky_relu" if step.slope != 1 else function
    return (f"{function}({formula})" if function else formula) + ", then snake" * bool(step.snake)


def _mixed(mix: Mix) -> str:
    text = "x" if len(mix.terms) == 1 else f"sum of {len(mix.terms)}"
    for function in mix.norm and "norm", mix.affine and "affine", mix.function, mix.mode != "constant" and mix.mode:
        text = f"{function}({text})" if function else text
    return text
