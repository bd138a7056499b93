"""WaveGlow's compiled kernels."""

import ctypes

from trtwave.bundle.shapes import Shape
from trtwave.models.interface import Model
from trtwave.models.native.kernels import LayerPeers, Library, Packed
from trtwave.models.native.launcher import Bytes, check
from trtwave.models.waveglow.cuda import launcher, packing
from trtwave.models.waveglow.spec import WaveGlowSpec

FOLDED, LOW_MEMORY = "folded", "low-memory"
"""The upsampler is multiplied into the conditioning weights, which is faster and larger, or it is not."""


class WaveGlowLibrary(Library[WaveGlowSpec]):
    FOLDER = "waveglow"
    SIGNATURES = launcher.SIGNATURES
    VARIANTS = FOLDED, LOW_MEMORY
    HAS_PLUGIN = True

    @classmethod
    def unsupported(cls, spec: WaveGlowSpec) -> str | None:
        return packing.unsupported(spec)

    @classmethod
    def pack(cls, model: Model[WaveGlowSpec]) -> Packed:
        return packing.pack_model(model)

    @property
    def gap(self) -> int:
        return packing.reach(self.spec)

    @property
    def signature(self) -> str:
        return f"{self.spec.channels} channels, {len(self.spec.flows)} flows"

    @property
    def timing_key(self) -> list[object]:
        return [bytes(launcher.Shape.of(self.spec)), len(self.spec.flows)]

    @property
    def layer_grid(self) -> tuple[int, int]:
        return len(self.spec.flows), self.spec.layers

    def layer_name(self, block: int, layer: int) -> str:
        return f"flow{block}/layer{layer}"

    def bytes_needed(self, variant: str, rows: int) -> int:
        model = self._model(Bytes(), variant)
        return int(self.functions.trtwave_vocoder_bytes(model, len(self.spec.flows), self.denoiser, rows))

    def create(self, weights: Packed, device: int, variant: str, rows: int) -> ctypes.c_void_p:
        flows = (launcher.Flow * len(self.spec.flows))()
        for k, flow in enumerate(self.spec.flows):
            matrices, biases, inverse = (Bytes.of(weights[f"{k}.{name}"]) for name in ("matrices", "biases", "inverse"))
            flows[k] = launcher.Flow(launcher.StackWeights(flow.width // 2, matrices, biases), flow.swapped, inverse)
        model, handle = self._model(Bytes.of(weights["upsampler"]), variant), ctypes.c_void_p()
        status = self.functions.trtwave_vocoder_create(device, model, flows, len(flows), self.denoiser, rows, handle)
        check(self.functions, status)
        return handle

    def layer_peers(self, shape: Shape) -> LayerPeers:
        from trtwave.models.waveglow.cuda.peers import layer_peers

        return layer_peers(self.spec, shape)

    def _model(self, upsampler: Bytes, variant: str) -> launcher.Model:
        return launcher.Model(launcher.Shape.of(self.spec), upsampler, variant == FOLDED)
