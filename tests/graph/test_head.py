"""The rewrite of a whole model's head."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import snr
from trtwave.graph.importer.head import with_products
from trtwave.graph.importer.source import Session, Source


def head(shape, last="Relu", bias=("b",), opset=15, **settings):
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal(shape, np.float32), "b": random.standard_normal(shape[0], np.float32)}
    nodes = [helper.make_node("Conv", ["x", "w", *bias], ["h"], **settings), helper.make_node(last, ["h"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", None, None]) for name in "xy")
    graph = helper.make_graph(nodes, "head", [x], [y])
    return Source.of(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), weights
    ).part(["y"])


@pytest.mark.parametrize("channels", [(24, 12), (12, 24), (80, 80)])
@pytest.mark.parametrize(
    ("taps", "settings"),
    [
        (1, {}),
        (3, {"bias": ()}),
        (3, {"bias": ("",), "pads": [1, 1], "opset": 11}),
        (4, {"pads": [6, 0], "dilations": [2], "strides": [1]}),
    ],
)
def test_a_dense_or_depthwise_convolution_becomes_a_product_with_the_same_result(channels, taps, settings):
    groups = 80 if channels == (80, 80) else 1
    original = head((channels[0], channels[1] // groups, taps), group=groups, **settings)
    rewritten = with_products(original)
    assert "Conv" not in {node.op_type for node in rewritten.proto.graph.node}
    assert "w" not in rewritten.weights
    for rows in 3, 17:
        feeds = {"x": np.random.default_rng(rows).standard_normal((2, channels[1], rows), np.float32)}
        (expected,), (found,) = Session(original).run(feeds), Session(rewritten).run(feeds)
        assert found.shape == expected.shape
        assert snr(expected.ravel(), found.ravel()) > 120


@pytest.mark.parametrize(
    "settings", [{"group": 2}, {"strides": [2]}, {"auto_pad": "SAME_LOWER"}, {"last": "Sin"}, {"opset": 10}], ids=str
)
def test_any_other_convolution_and_a_head_with_a_phase_are_kept(settings):
    original = head((12, 12, 3), **settings)
    assert with_products(original).whole() == original.whole()
