"""WaveGlow's plugin model: one `GatedStack` operator for each flow, and the rest as in the plain model.

TensorRT's parser passes a node's attributes to the plugin as its fields, which `plugins/tensorrt/weights.cpp` lists.
"""

from typing import Any

from torch import Tensor

from trtwave.models.deployable import Deployable, Plugin
from trtwave.models.interface import Model
from trtwave.models.waveglow.cuda import packing
from trtwave.models.waveglow.cuda.launcher import FORMAT_VERSION, NAMESPACE, padded
from trtwave.models.waveglow.deployable.flows import DeployedWaveGlow, Flow
from trtwave.models.waveglow.spec import WaveGlowSpec


def plugin_module(model: Model[WaveGlowSpec], portable: bool) -> Deployable:
    spec = model.spec
    fields = {
        "plugin_namespace": NAMESPACE,
        "plugin_version": "1",
        "format_version": FORMAT_VERSION,
        "bands": spec.bands,
        "window": spec.window,
        "group": spec.group,
        "phases": spec.phases,
        "channels": padded(spec.channels),
        "layers": spec.layers,
        "portable": int(portable),
        "upsampler": packing.pack_upsampler(model),
    }
    return DeployedWaveGlow(spec, [PluginFlow(model, k, fields) for k in range(len(spec.flows))]).eval()


class PluginFlow(Flow):
    def __init__(self, model: Model[WaveGlowSpec], k: int, fields: dict[str, Any]) -> None:
        packed, half_width = packing.pack_flow(model, k), model.spec.flows[k].width // 2
        super().__init__(model.spec, k, packed.inverse)
        own = {"half_width": half_width, "matrices": packed.matrices, "biases": packed.biases}
        self.stack = Plugin(NAMESPACE, "GatedStack", fields | own, 2 * half_width)

    def network(self, kept: Tensor, features: Tensor) -> Tensor:
        out: Tensor = self.stack(features, kept)
        return out
