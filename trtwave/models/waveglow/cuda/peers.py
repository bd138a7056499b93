"""One WaveGlow layer as cuDNN and cuBLAS would compute it, for `bench --libraries`."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from trtwave.bundle.shapes import Shape
from trtwave.models.native.kernels import LayerPeers
from trtwave.models.waveglow.spec import WaveGlowSpec
from trtwave.tuning.record import Candidate


def layer_peers(spec: WaveGlowSpec, shape: Shape) -> LayerPeers:
    """The last layer that has a residual, which also has nearly the widest dilation."""
    layer = spec.layers - 2
    return LayerPeers(f"layer {layer} of {spec.channels} channels", layer, _libraries(spec, shape, 2**layer))


def _libraries(spec: WaveGlowSpec, shape: Shape, dilation: int) -> Iterator[tuple[Candidate, Callable[[], Tensor]]]:
    channels, columns, features = spec.channels, shape.frames * spec.phases, spec.bands * spec.group
    random = partial(torch.randn, device="cuda", dtype=torch.half)

    def convolutions(layout: torch.memory_format) -> Callable[[], Tensor]:
        sizes = [(shape.batch, channels, 1, columns), (shape.batch, features, 1, columns)]
        sizes += [(2 * channels, channels, 1, spec.kernel), (2 * channels, features, 1, 1), (channels, channels, 1, 1)]
        x, mel, taps, cond, mix = (random(size).to(memory_format=layout) for size in sizes)
        return lambda: (conv2d(x, taps, None, 1, (0, dilation), dilation), conv2d(mel, cond), conv2d(x, mix))[-1]

    def products(planes: int, conditioning: int) -> Callable[[], Tensor]:
        inner = spec.kernel * channels + conditioning
        rows, weights = random(planes, shape.batch * columns // planes, inner), random(planes, 2 * channels, inner)
        gated, mix = random(shape.batch * columns, channels), random(channels, channels)
        return lambda: (rows @ weights.mT, gated @ mix.T)[-1]

    yield Candidate("nchw", "cuDNN", "three convolutions, channels first"), convolutions(torch.contiguous_format)
    yield Candidate("nhwc", "cuDNN", "three convolutions, channels last"), convolutions(torch.channels_last)
    yield Candidate("gemm", "cuBLAS", "two products, taps already gathered"), products(1, features)
    folded = products(spec.phases, spec.bands * spec.window)
    yield Candidate("folded", "cuBLAS", "two products, taps gathered and upsampler folded"), folded
