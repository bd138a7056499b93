"""Passes whose effect no imported model shows by its audio alone."""

import pytest

from tests.plugins.decoder.graphs import Builder
from trtwave.graph import ops
from trtwave.graph.passes import simplified


@pytest.mark.parametrize(("first", "second", "cancels"), [((0, 1), (2, 3), True), ((2, 3), (0, 1), False)])
def test_slices_that_are_joined_again_in_their_order_are_the_whole(first, second, cancels):
    b = Builder()
    x = b.input(4)
    graph = simplified(b.audio(b.op(ops.Join, (b.select(x, first), b.select(x, second)))))
    assert (graph.ops[0].inputs == (x,) and isinstance(graph.ops[0], ops.Conv)) == cancels
