"""The toolkits whose checkpoints trtwave reads. Each declares only how it differs from HiFi-GAN's authors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from trtwave.audio.settings import FrontEnd, MelSettings
from trtwave.checkpoints import front_ends

if TYPE_CHECKING:
    from trtwave.checkpoints.config import Source

Padding = Literal["zeros", "reflect", "causal"]

KEYS = {
    "sample_rate": "sample_rate sampling_rate audio_sample_rate samplerate sample_frequency sr fs",
    "hop": "n_window_stride hop_length hop_size hop_samples hop_len n_shift hop frame_shift_ms hop_length_ms",
    "window": "n_window_size win_length win_size win_len window_length frame_length_ms win_length_ms",
    "n_fft": "n_fft filter_length fft_size fft_length nfft num_freq",
    "fmin": "lowfreq mel_fmin fmin f_min low_freq min_frequency",
    "fmax": "highfreq mel_fmax fmax f_max high_freq max_frequency",
    "bands": "n_mel_channels n_mels n_mel num_mels mel_channels num_mel_bins audio_num_mel_bins nfilt",
    "strides": "upsample_rates upsample_factors upsample_scales",
    "dilations": "resblock_dilation_sizes resblock_dilations",
    "upsampler_kernels": "upsample_kernel_sizes",
    "block_kernels": "resblock_kernel_sizes",
    "channels": "upsample_initial_channel",
    "slope": "leaky_relu_slope lrelu_slope",
}
"""For each setting, in order of preference, the names that mean it in every toolkit."""


@dataclass(frozen=True)
class Toolkit:
    name: str
    marks: str = ""
    """Names of settings, any of which shows that a config is this toolkit's."""
    section: str = ""
    """Where its config describes the audio."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Its own names for the settings in `KEYS`."""
    defaults: Mapping[str, float | None] = field(default_factory=dict)
    """Its values for the settings that a config leaves out."""
    front_end: Callable[["Source", MelSettings, Path | None], FrontEnd] = front_ends.stock
    tensor: str = ""
    """How the name of a tensor begins that only this toolkit's generator has."""
    layers: tuple[str, str, str, str] = "conv_pre", "ups", "resblocks", "conv_post"
    wrapper: str = ""
    """A regular expression for what stands between the path of a layer and its `.weight`."""
    padding: Padding = "zeros"
    trims_odd_strides: bool = True
    """Whether an upsampler of odd stride u and 2u taps drops the extra sample that the authors' padding leaves."""
    upsamples_by_nearest: bool = False
    has_statistics: bool = False
    """Whether its generators take mels that are normalised by statistics, which are kept apart from their tensors."""
    published_at_one_rate: bool = True

    def names(self, setting: str) -> list[str]:
        return f"{KEYS.get(setting, '')} {self.keys.get(setting, '')}".split()


AUTHORS = Toolkit("HiFi-GAN", keys={"window": "window_size"})
MOCKINGBIRD = replace(AUTHORS, name="MockingBird", tensor="ups.0.1.", wrapper=r"(\.1)?", upsamples_by_nearest=True)
NEMO = Toolkit(
    "NeMo",
    marks="n_window_stride window_stride exact_pad stft_exact_pad",
    section="preprocessor",
    keys={"hop": "window_stride", "window": "window_size"},
    defaults={"fmax": None},
    front_end=front_ends.nemo,
    trims_odd_strides=False,
)
COQUI = Toolkit(
    "Coqui",
    marks="generator_model log_func spec_gain symmetric_norm upsample_rates_decoder",
    section="audio",
    keys={"strides": "upsample_rates_decoder", "dilations": "resblock_dilation_sizes_decoder"},
    defaults={"fmax": None},
    front_end=front_ends.coqui,
    trims_odd_strides=False,
)
PARALLEL_WAVEGAN = Toolkit(
    "ParallelWaveGAN",
    keys={"slope": "negative_slope"},
    defaults={"fmin": 80, "fmax": 7600},
    front_end=front_ends.parallel_wavegan,
    tensor="input_conv.",
    layers=("input_conv", "upsamples", "blocks", "output_conv"),
    wrapper=r"(\.1)?",
    has_statistics=True,
    published_at_one_rate=False,
)
CAUSAL = replace(PARALLEL_WAVEGAN, tensor="input_conv.conv.", wrapper=r"(\.1)?\.(de)?conv", padding="causal")
ESPNET = replace(
    PARALLEL_WAVEGAN,
    name="ESPnet",
    marks="feats_extract vocoder_type",
    section="feats_extract_conf",
    keys={
        "strides": "decoder_upsample_scales generator_upsample_scales",
        "dilations": "decoder_resblock_dilations generator_resblock_dilations",
        **PARALLEL_WAVEGAN.keys,
    },
    front_end=front_ends.espnet,
    tensor="",
)
SPEECHBRAIN = Toolkit(
    "SpeechBrain",
    front_end=front_ends.speechbrain,
    tensor="conv_pre.conv.",
    wrapper=r"\.conv",
    padding="reflect",
    trims_odd_strides=False,
    published_at_one_rate=False,
)
TRANSFORMERS = Toolkit(
    "transformers",
    defaults={"fmin": 80, "fmax": 7600},
    front_end=front_ends.transformers,
    tensor="upsampler.",
    layers=("conv_pre", "upsampler", "resblocks", "conv_post"),
    trims_odd_strides=False,
)

TOOLKITS = ESPNET, NEMO, COQUI, CAUSAL, PARALLEL_WAVEGAN, SPEECHBRAIN, TRANSFORMERS, MOCKINGBIRD
"""The first whose `tensor` is there names the tensors, and the first whose mark is in a config reads that."""
