"""Moves the work of the convolution after an embedding into the embedding's tables, as far as it will go."""

from dataclasses import replace

import numpy as np

from trtwave.graph.graph import Signal
from trtwave.graph.ops import Conv
from trtwave.lowering.convolutions import lower_conv
from trtwave.lowering.steps import Step, result_of

_ROUNDING = 1e-12
"""A direction with less than this share of one channel's energy holds only the tables' rounding errors, of 1e-14."""


def lower_after_lookup(op: Conv, lookup: Step, result: Signal) -> Step:
    """A dense convolution that is the only reader of an embedding's step."""
    if (op.weight.shape[2], op.stride, op.padding) == (1, 1, (0, 0)):
        tables = lookup.weight @ op.weight[:, :, 0].T
        tables[0] += op.bias
        return replace(lookup, name=op.name, result=result, weight=tables)
    op, lookup = _narrowed(op, lookup)
    return lower_conv(op, result_of(lookup), result)


def _narrowed(op: Conv, lookup: Step) -> tuple[Conv, Step]:
    """The same two in a basis of the space that the tables' rows span, if that has at most half as many channels.

    A codec projects a few narrow codebooks to wide latents, so DAC's 1,024 channels span only 73 dimensions.
    """
    rows = lookup.weight.reshape(-1, lookup.result.channels).astype(np.float64)
    # A quiet channel counts as much as a loud one, since its weights may be large.
    levels = np.sqrt(np.mean(rows**2, 0))
    rows = np.divide(rows, levels, out=np.zeros_like(rows), where=levels > 0)
    energies, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    basis = directions[:, energies > _ROUNDING]
    if not 0 < basis.shape[1] <= len(basis) // 2:
        return op, lookup
    tables = (rows @ basis).reshape(*lookup.weight.shape[:2], -1).astype(np.float32)
    weight = ((levels[:, None] * basis).T @ op.weight).astype(np.float32)
    narrow = lookup.result._replace(channels=basis.shape[1])
    return replace(op, weight=weight), replace(lookup, result=narrow, weight=tables)
