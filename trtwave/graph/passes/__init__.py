"""The passes that turn an imported graph into its simplest form. Each keeps the audio, up to rounding."""

from trtwave.graph.graph import Graph
from trtwave.graph.passes import affines, anti_aliased, naming, padding, selects, snake
from trtwave.graph.passes.rewrite import Rule, rewritten

PASSES: tuple[Rule, ...] = (
    selects.share,  # First, so that the patterns below can compare signals by name.
    selects.merge,
    snake.recognise,  # Before affines merge, which could hide that both of its terms read one signal.
    affines.merge,
    affines.distribute,
    affines.fold_into_producer,
    padding.merge,
    padding.fold_into_producer,
    anti_aliased.recognise,  # After its gain and its crop have been folded into its transposed convolution.
    padding.fold_into_reader,
    affines.fold_into_reader,
    selects.fold_into_producer,
    selects.fold_into_reader,
)


def simplified(graph: Graph) -> Graph:
    """Runs the passes until none changes anything, and then gives the operations readable names."""
    while True:
        before = graph
        for rule in PASSES:
            graph = rewritten(graph, rule)
        if graph is before:
            return naming.renamed(graph)
