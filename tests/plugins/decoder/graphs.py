"""Graphs whose operations and sizes lead the engine down every path. They need no importer."""

import numpy as np

from trtwave.bundle.inputs import Input
from trtwave.graph import ops
from trtwave.graph.graph import Graph

MODES = "constant", "reflect", "replicate"


class Builder:
    """Adds operations with random weights that keep a signal near unit size. Each method returns its result's name."""

    def __init__(self, seed=0):
        self.rng, self.given, self.noise, self.ops = np.random.default_rng(seed), [], [], []

    def graph(self):
        """Without the operations and inputs that the audio does not need."""
        needed, kept = {self.ops[-1].name}, []
        for op in reversed(self.ops):
            if op.name in needed:
                needed.update(op.inputs)
                kept.insert(0, op)
        return Graph(self.given, kept, self.noise)

    def signal(self, x):
        return Graph(self.given, self.ops, self.noise).signals[x]

    def normal(self, *shape, scale=1.0, mean=0.0):
        return self.rng.normal(mean, scale, shape).astype(np.float32)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def op(self, kind, inputs, *fields, **named):
        inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        self.ops.append(kind(f"{kind.__name__.lower()}{len(self.ops)}", inputs, *fields, **named))
        return self.ops[-1].name

    def input(self, channels, rate=1, limit=None):
        name = f"input{len(self.given)}"
        self.given.append(Input(name, channels, rate, dtype="int64" if limit else "float32", limit=limit))
        return name

    def drawn(self, channels, rate):
        self.noise.append(Input(f"noise{len(self.noise)}", channels, rate))
        return self.noise[-1].name

    def conv(self, x, outputs=None, taps=1, dilation=1, *, mode="constant", causal=False, depthwise=False, gain=1.0):
        """It keeps the length."""
        inputs, span = self.signal(x).channels, (taps - 1) * dilation
        outputs, padding = outputs or inputs, (span, 0) if causal else (span // 2, span - span // 2)
        if mode != "constant":
            x, padding = self.op(ops.Pad, x, padding, mode), (0, 0)
        fan_in = 1 if depthwise else inputs
        weight = self.normal(outputs, fan_in, taps, scale=gain / (fan_in * taps) ** 0.5)
        return self.op(ops.Conv, x, weight, self.normal(outputs, scale=0.1), padding, dilation, depthwise=depthwise)

    def strided(self, x, outputs, stride):
        inputs = self.signal(x).channels
        weight = self.normal(outputs, inputs, 2 * stride, scale=(2 * inputs * stride) ** -0.5)
        return self.op(
            ops.Conv, x, weight, self.normal(outputs, scale=0.1), (stride // 2, stride - stride // 2), 1, stride
        )

    def transposed(self, x, outputs, stride, taps=None, crop=None, depthwise=False):
        inputs, taps = self.signal(x).channels, taps or 2 * stride
        crop = crop or ((taps - stride) // 2, taps - stride - (taps - stride) // 2)
        weight = self.normal(
            inputs, 1 if depthwise else outputs, taps, scale=(stride / taps / (1 if depthwise else inputs)) ** 0.5
        )
        return self.op(ops.TransposedConv, x, weight, self.normal(outputs, scale=0.1), stride, crop, depthwise)

    def activation(self, x, function="leaky_relu", slope=0.1):
        channels = self.signal(x).channels
        ones, near_one = np.ones(channels, np.float32), self.normal(2, channels, scale=0.2, mean=1)
        parameters = {
            "leaky_relu": (slope * ones,),
            "prelu": (0.2 * near_one[0],),
            "elu": (near_one[0],),
            "snake": (near_one[0], 0.5 * near_one[1]),
            "clamp": (-ones, 1.5 * ones),
        }.get(function, ())
        return self.op(ops.Activation, x, "leaky_relu" if function == "prelu" else function, parameters)

    def anti_aliased(self, x):
        taps = (np.kaiser(12, 4.7) * np.sinc((np.arange(12) - 5.5) / 2)).astype(np.float32)
        up, down = (gain * taps / taps.sum() + self.normal(12, scale=0.02) for gain in (2, 1))
        frequency, gain = self.normal(2, self.signal(x).channels, scale=0.2, mean=1)
        return self.op(ops.AntiAliased, x, up, down, frequency, gain / 2)

    def affine(self, x, scale=None):
        channels = self.signal(x).channels
        if scale:
            return self.op(ops.Affine, x, np.full(channels, scale, np.float32), np.zeros(channels, np.float32))
        return self.op(ops.Affine, x, self.normal(channels, scale=0.2, mean=1), self.normal(channels, scale=0.2))

    def add(self, x, *others):
        for other in others:
            x = self.op(ops.Add, (x, other))
        return x

    def select(self, x, channels):
        return self.op(ops.Select, x, tuple(map(int, channels)))

    def gate(self, x):
        half = self.signal(x).channels // 2
        first, second = self.select(x, range(half)), self.select(x, range(half, 2 * half))
        return self.op(ops.Multiply, (self.activation(first, "tanh"), self.activation(second, "sigmoid")))

    def styled_norm(self, x, style):
        channels = self.signal(x).channels
        scale = self.op(ops.Affine, self.conv(style, channels), *np.float32([[0.2], [1]]).repeat(channels, 1))
        return self.add(
            self.op(ops.Multiply, (scale, self.op(ops.InstanceNorm, x))), self.conv(style, channels, gain=0.2)
        )

    def embedded(self, codes, channels, channel=0):
        limit = next(each.limit for each in self.given if each.name == codes)
        return self.op(ops.Embedding, codes, self.normal(limit, channels), channel)

    def audio(self, x, function="tanh"):
        self.activation(self.conv(x, 1, 7, gain=0.3), function)
        return self.graph()


def hifigan(channels, strides=(2, 2), kernels=(3, 7, 11), dilations=(1, 3, 5), paired=True):
    b = Builder()
    x = b.conv(b.input(20), channels, 7)
    for stride in strides:
        x, results = b.transposed(b.activation(x), channels := channels // 2, stride), []
        for taps in kernels:
            y = x
            for dilation in dilations:
                inner = b.conv(b.activation(y), None, taps, dilation, gain=0.7)
                y = b.add(b.conv(b.activation(inner), None, taps, gain=0.7) if paired else inner, y)
            results.append(y)
        x = b.affine(b.add(*results), 1 / len(kernels))
    return b.audio(b.activation(x, slope=0.01))


def bigvgan(channels, strides=(2, 2)):
    b = Builder()
    x = b.conv(b.input(10), channels, 7)
    for stride in strides:
        x, results = b.transposed(x, channels := channels // 2, stride), []
        for taps in 3, 7:
            y = x
            for dilation in 1, 3:
                y = b.add(
                    b.conv(b.anti_aliased(b.conv(b.anti_aliased(y), None, taps, dilation)), None, taps, gain=0.5), y
                )
            results.append(y)
        x = b.affine(b.add(*results), 0.5)
    return b.audio(b.anti_aliased(x), "clamp")


def codec(channels, strides=(3, 2), depthwise=False):
    """DAC, whose odd stride leaves the audio short, or with depthwise taps, SNAC."""
    b = Builder()
    if depthwise:
        coarse, fine = (b.conv(b.embedded(b.input(1, rate, limit=50), 8), 40) for rate in (1, 2))
        x = b.conv(b.conv(b.add(b.op(ops.Repeat, coarse, 2), fine), None, 7, depthwise=True), channels, gain=0.7)
    else:
        codes = b.input(3, limit=50)
        x = b.conv(b.add(*(b.conv(b.embedded(codes, 8, k), 40) for k in range(3))), channels, 7, gain=0.6)
    for stride in strides:
        crop = None if depthwise else (-(-stride // 2),) * 2
        x = b.transposed(b.activation(x, "snake"), channels := channels // 2, stride, crop=crop)
        b.ops[-1].weight[...] *= 0.7  # Snake adds to a signal, which would otherwise grow with every stage.
        if depthwise:
            x = b.add(x, b.op(ops.Multiply, (b.drawn(1, b.signal(x).rate), b.conv(x, gain=0.3))))
        for dilation in 1, 3, 9:
            y = b.conv(b.activation(x, "snake"), None, 7, dilation, depthwise=depthwise, gain=0.7)
            x = b.add(x, b.conv(b.activation(y, "snake"), gain=0.4))
    return b.audio(b.activation(x, "snake"))


def styled(channels):
    """Kokoro's kind: norms with a style, a source at the sample rate, and a transposed convolution to the audio."""
    b = Builder()
    features, source, style = b.input(12), b.input(3, 8), b.input(9, 0)
    x = b.conv(b.op(ops.Join, (features, b.strided(source, 1, 8))), channels, 3)
    coarse, fine = (
        b.conv(b.activation(b.styled_norm(y, style), "snake"), None, 3)
        for y in (b.strided(source, channels, 2), b.conv(source, channels // 2))
    )
    x = b.add(b.transposed(b.activation(x), channels, 4), coarse, b.strided(fine, channels, 2))
    x = b.op(ops.Pad, x, (1, 0), "reflect")
    results = [b.add(b.conv(b.activation(b.styled_norm(x, style), "snake"), None, taps), x) for taps in (3, 5)]
    x = b.conv(b.activation(b.affine(b.add(*results), 0.5), slope=0.01), 6, 3, gain=0.5)
    spectrum = b.op(
        ops.Multiply, (b.activation(b.select(x, range(3)), "exp"), b.activation(b.select(x, range(3, 6)), "sin"))
    )
    b.transposed(spectrum, 1, 2, 8, (4, 3))
    return b.graph()


def flow(channels):
    """Piper's kind: couplings at the frame rate, with a speaker, and then a convolution that amplifies their errors."""
    b = Builder()
    x, speaker, half = b.input(channels), b.input(5, 0), channels // 2
    for _ in range(2):
        kept, moved = b.select(x, range(half)), b.select(x, range(half, channels))
        hidden = b.conv(kept, 16)
        hidden = b.add(hidden, b.conv(b.gate(b.add(b.conv(hidden, 32, 5), b.conv(speaker, 32, gain=1e-3)))))
        x = b.select(b.op(ops.Join, (kept, b.add(moved, b.conv(hidden, half)))), range(channels)[::-1])
    return b.audio(b.transposed(b.activation(b.conv(x, 16, 7)), 8, 2))


def separable(channels):
    """Depthwise taps before a dense one, through a leaky ReLU or nothing, and with an activation before them."""
    b = Builder()
    x = b.transposed(b.conv(b.input(4), 16), channels, 8)
    x = b.add(x, b.conv(b.activation(b.conv(b.activation(x, "elu"), None, 3, depthwise=True)), gain=0.5))
    x = b.add(x, b.conv(b.conv(b.activation(x, "snake"), None, 8, 2, depthwise=True, causal=True), gain=0.5))
    return b.audio(x)


def far_taps():
    b = Builder()
    x = b.conv(b.transposed(b.conv(b.input(4), 16), 16, 32), None, 19, 2, depthwise=True)
    return b.audio(b.add(b.conv(b.activation(x), None, 5, 300), x))


def random_graph(seed):
    b = Builder(seed)
    x, speaker = (
        b.input(b.pick(1, 5, 16)),
        b.pick(lambda: b.input(6, 0), lambda: b.embedded(b.input(1, 0, limit=7), 6))(),
    )
    x = b.conv(b.affine(x) if b.pick(0, 1) else x, b.pick(8, 20, 32, 48), 3, mode=b.pick(*MODES[::2]))
    functions = "leaky_relu", "leaky_relu", "prelu", "elu", "snake", "clamp", "tanh", "sigmoid", "sin"

    def activated(y):
        return b.activation(y, b.pick(*functions), b.pick(0.0, 0.01, 0.2))

    def taps(y, outputs=None):
        options = {"mode": b.pick("constant", *MODES), "causal": b.pick(False, True), "gain": 0.8}
        return b.conv(y, outputs, b.pick(1, 2, 3), b.pick(1, 2), depthwise=not outputs and b.pick(0, 0, 1), **options)

    for _ in range(b.rng.integers(4, 10)):
        channels, rate, extra = b.signal(x)
        width, stride = b.pick(3, 8, 16, 24, 32, 40, 64), b.pick(1, 2, 3) if rate < 12 else 1
        x = b.pick(
            lambda x=x: b.add(x, taps(activated(taps(activated(x))))),
            lambda x=x: b.add(taps(activated(x)), x),
            lambda x=x: b.affine(b.add(x, *(activated(taps(x)) for _ in range(b.pick(1, 2, 4)))), 0.5),
            lambda x=x: b.affine(b.add(x, *(b.add(taps(x), x) for _ in range(b.pick(1, 2, 4)))), 0.3),
            lambda x=x, width=width, stride=stride: b.transposed(
                activated(x), width, stride, stride + b.pick(2, 3), b.pick(None, (1, 0), (2, 1), (-1, 0))
            ),
            lambda x=x, channels=channels, stride=stride: b.transposed(x, channels, stride, depthwise=True),
            lambda x=x, width=width, stride=stride: taps(b.op(ops.Repeat, activated(x), stride), width),
            lambda x=x, channels=channels: b.add(x, b.conv(speaker, channels, gain=0.5)),
            lambda x=x, channels=channels: b.op(ops.Multiply, (x, b.activation(b.conv(speaker, channels), "sigmoid"))),
            lambda x=x, width=width: b.gate(b.add(taps(x, 2 * width), b.conv(speaker, 2 * width))),
            lambda x=x, channels=channels: b.select(x, b.rng.permutation(channels)),
            lambda x=x, width=width: taps(
                b.op(ops.Join, (x, *(b.pick(speaker, x, activated(x)) for _ in range(b.pick(1, 1, 5))))), width
            ),
            lambda x=x: b.op(
                ops.Pad,
                b.pick(b.affine, activated)(x),
                *b.pick(((1, -1), "constant"), ((1, 1), "replicate"), ((-1, 0), "constant")),
            ),
            lambda x=x: b.anti_aliased(x),
            lambda x=x: b.add(x, b.conv(b.activation(taps(b.activation(x, "snake")), "snake"), gain=0.5)),
            lambda x=x: b.add(x, b.op(ops.Multiply, (b.conv(x, gain=0.5), b.activation(b.conv(x, 1), "tanh")))),
            lambda x=x: activated(x),
            lambda x=x, rate=rate, extra=extra: x if extra else b.add(x, b.affine(b.drawn(1, rate), 0.3)),
            lambda x=x, rate=rate, extra=extra, channels=channels: (
                x if extra else b.add(x, b.strided(b.input(1, 2 * rate), channels, 2))
            ),
        )()
    b.pick(b.audio, lambda y: b.affine(b.audio(y) and b.ops[-1].name), lambda y: b.transposed(y, 1, 2))(x)
    return b.graph()


SMALL = {
    "paired blocks": lambda: hifigan(64, kernels=(3, 5), dilations=(1, 3)),
    "unpaired blocks": lambda: hifigan(20, (3,), (3, 5, 7), (1, 2), paired=False),
    "anti-aliased": lambda: bigvgan(48, (4,)),
    "codes, short audio": lambda: codec(64),
    "depthwise, noise": lambda: codec(96, (2, 2), depthwise=True),
    "norms, long audio": lambda: styled(20),
    "a flow": lambda: flow(16),
    "a flow across planes": lambda: flow(12),
    "separable": lambda: separable(44),
    "far taps": far_taps,
}
WIDE = {
    "HiFi-GAN, 256 to 16 channels": lambda: hifigan(512, (2, 1, 2, 1, 2)),
    "HiFi-GAN, five blocks": lambda: hifigan(190, (5, 2), (1, 3, 5, 7, 3), (2, 20), paired=False),
    "BigVGAN, 384 to 24": lambda: bigvgan(768, (2, 1, 2, 1, 2)),
    "DAC, 384 to 48": lambda: codec(768, (2, 3, 1, 2)),
    "SNAC, 512 to 64": lambda: codec(1024, (2, 2, 1, 2), depthwise=True),
    "norms, 130 channels": lambda: styled(130),
}
"""Between them, they take every tile."""
