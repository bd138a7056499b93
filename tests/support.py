"""Models, inputs and measures that many tests use."""

import numpy as np

from trtwave.models.waveglow.model import WaveGlow
from trtwave.models.waveglow.shapes import tensor_shapes
from trtwave.models.waveglow.spec import Flow, WaveGlowSpec

STOCK_WIDTHS = (8,) * 4 + (6,) * 4 + (4,) * 4


def random_model(
    channels=16,
    bands=5,
    layers=3,
    widths=(8, 8, 6, 4),
    seed=0,
    *,
    hop=256,
    upsample_kernel=1024,
    kernel=3,
    glow_old=False,
    dilations=(),
):
    """A model whose every tensor is dense and random, scaled so that gates stay live and audio stays near 0.1 RMS.

    The stock sizes are `bands=80, layers=8, widths=STOCK_WIDTHS`.
    """
    flows = tuple(Flow(width, glow_old and k % 2 == 1) for k, width in enumerate(widths))
    spec = WaveGlowSpec(bands, hop, upsample_kernel, widths[0], channels, layers, kernel, flows, tuple(dilations))
    rng = np.random.default_rng(seed)
    weights = {}
    for name, shape in tensor_shapes(spec).items():
        if name.startswith("convinv"):
            # Well conditioned but not orthogonal, so that a transpose cannot pass for the inverse.
            matrix = np.linalg.qr(rng.standard_normal(shape[:2]))[0] * rng.uniform(0.8, 1.25, shape[0])
            weights[name] = (matrix[..., None] * (6 if name.startswith("convinv.0.") else 1)).astype(np.float32)
        else:
            weights[name] = rng.random(shape, np.float32)
            weights[name] -= 0.5
            weights[name] *= 12**0.5 * _deviation(name, shape, spec)
    return WaveGlow(spec, weights, "random weights", sample_rate=22050)


def _deviation(name, shape, spec):
    if name.endswith("bias"):
        return 0.03 if ".end." in name else 0.1
    if name.startswith("upsample"):
        return 0.15 / (spec.bands * spec.window) ** 0.5
    gain = 0.3 / spec.layers**0.5 if ".end." in name else 0.7 if "res_skip" in name else 1
    return gain / (shape[1] * shape[2]) ** 0.5


def random_inputs(spec, frames, batch=None, seed=0):
    """A mel in the range of speech, and noise at sigma 0.6, with a batch axis if `batch` is given."""
    rng, lead = np.random.default_rng(seed), () if batch is None else (batch,)
    mel = rng.normal(-5, 2, (*lead, spec.bands, frames)).clip(-11.5, 2)
    z = rng.normal(0, 0.6, (*lead, spec.group, frames * spec.hop // spec.group))
    return mel.astype(np.float32), z.astype(np.float32)


def snr(expected, actual):
    """The signal-to-noise ratio in dB, independent of the product's own. A NaN gives NaN, which fails any check."""
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    assert actual.shape == expected.shape
    with np.errstate(divide="ignore"):
        return float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual - expected)))
