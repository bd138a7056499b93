"""The sizes of a WaveGlow, which the compiler reads from the tensors and the runtime from the manifest."""

from dataclasses import dataclass
from fractions import Fraction

from trtwave.bundle.shapes import Context
from trtwave.core.arrays import HOST, Array, Arrays
from trtwave.models.interface import Arithmetic, Input, Spec
from trtwave.models.noise import noise


def stock_dilations(layers: int) -> tuple[int, ...]:
    return tuple(2**i for i in range(layers))


@dataclass(frozen=True)
class Flow:
    """One affine coupling and its 1x1 convolution."""

    width: int
    """Audio channels that pass through it. The first `width // 2` condition the rest."""
    swapped: bool = False
    """The second half conditions the first instead, as on `glow_old`'s odd flows."""


@dataclass(frozen=True)
class WaveGlowSpec(Spec):
    """Every size of a WaveGlow. Flows are in checkpoint order; inference runs from the last to the first."""

    FORMAT = "trtwave-waveglow"

    bands: int
    hop: int
    upsample_kernel: int
    group: int
    channels: int
    layers: int
    kernel: int
    flows: tuple[Flow, ...]
    custom_dilations: tuple[int, ...] = ()
    """Each layer's dilation, unless they double from 1 as in NVIDIA's model."""

    def __post_init__(self) -> None:
        if not 0 < self.group <= self.hop:
            raise ValueError("expected a hop of at least the group")
        if self.custom_dilations and (len(self.custom_dilations) != self.layers or min(self.custom_dilations) < 1):
            raise ValueError("expected a positive dilation for each layer")

    @property
    def dilations(self) -> tuple[int, ...]:
        return self.custom_dilations or stock_dilations(self.layers)

    @property
    def phases(self) -> int:
        """Columns of `group` samples in one mel frame. They are whole only if the `period` is 1."""
        return self.hop // self.group

    @property
    def window(self) -> int:
        """Mel frames that the upsampler reads for one sample: its own and those before it."""
        return -(-self.upsample_kernel // self.hop)

    @property
    def sigma(self) -> float:
        return 0.6

    @property
    def noise(self) -> tuple[Input, ...]:
        steps = Fraction(self.hop, self.group) if self.hop % self.group else self.phases
        return (Input("z", self.group, steps, "columns"),)

    def draw(self, seed: int, sigma: float, frames: int, position: int = 0, arrays: Arrays = HOST) -> dict[str, Array]:
        samples = noise(seed, sigma, position * self.hop, frames * self.hop // self.group * self.group, arrays)
        return {"z": arrays.float32(samples.reshape(-1, self.group).T)}

    @property
    def receptive_field(self) -> Context:
        columns = len(self.flows) * (self.kernel // 2) * sum(self.dilations)
        straddling = self.period > 1  # A column may then lie across two frames.
        frames = -(-(columns + straddling) * self.group // self.hop)
        return Context(frames + self.window - 1, frames)

    def flops(self, arithmetic: Arithmetic) -> int:
        """The export folds `start` and the skips away, and the kernels fold the upsampler too."""
        channels, layers, folded = self.channels, self.layers, arithmetic == "kernels"
        features, window = self.bands * self.group, self.bands * self.window
        column = 0 if folded else window * features
        for flow in self.flows:
            half = flow.width // 2
            column += layers * 2 * channels * (window if folded else features)
            column += (layers - 1) * (2 * self.kernel + 1) * channels**2 + half * channels + flow.width**2
            if arithmetic == "reference":
                column += (2 * self.kernel + layers) * channels**2 + flow.width * channels
            else:
                column += 2 * channels * self.kernel * (half + 1) + layers * flow.width * channels
        return 2 * column * self.hop // self.group

    def describe(self) -> str:
        stack = f"{len(self.flows)} flows of {self.layers} layers, {self.channels} channels, kernel {self.kernel}"
        if self.custom_dilations:
            stack += f", dilations {','.join(map(str, self.dilations))}"
        return f"{stack}, {self.bands} bands, hop {self.hop}, group {self.group}"
