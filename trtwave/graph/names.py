"""Layer names, which build logs, profiles and tactic reports show."""

import re

from trtwave.graph.graph import Op
from trtwave.graph.ops import Activation


def layer_name(path: str) -> str:
    """The name of the submodule at a dotted path: `flow.3.layer.2.dilated` is `flow3/layer2/dilated`."""
    return re.sub(r"\.(?=\d)", "", re.sub(r"(?<=\d)\.(?=\d)", "_", path)).replace(".", "/")


def kind_of(op: Op) -> str:
    """An operation's kind in one lower-case word, such as `transposed_conv` or `tanh`."""
    return op.function if isinstance(op, Activation) else re.sub(r"(?<=.)(?=[A-Z])", "_", type(op).__name__).lower()
