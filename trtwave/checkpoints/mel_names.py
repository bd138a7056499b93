"""What the common speech toolkits call the settings of a mel."""

import re

from trtwave.checkpoints.config import NULLS

NAMES = {
    "sample_rate": ("sample_rate", "sampling_rate", "audio_sample_rate", "samplerate", "sample_frequency", "sr", "fs"),
    "hop": (
        *("n_window_stride", "hop_length", "hop_size", "hop_samples", "hop_len", "n_shift", "hop"),
        *("frame_shift_ms", "hop_length_ms", "window_stride"),
    ),
    "window": (
        *("n_window_size", "win_length", "win_size", "win_len", "window_length"),
        *("frame_length_ms", "win_length_ms", "window_size"),
    ),
    "n_fft": ("n_fft", "filter_length", "fft_size", "fft_length", "nfft", "num_freq"),
    "fmin": ("lowfreq", "mel_fmin", "fmin", "f_min", "low_freq", "min_frequency"),
    "fmax": ("highfreq", "mel_fmax", "fmax", "f_max", "high_freq", "max_frequency"),
    "bands": (
        "n_mel_channels",
        "n_mels",
        "n_mel",
        "num_mels",
        "mel_channels",
        "num_mel_bins",
        "audio_num_mel_bins",
        "nfilt",
    ),
}
"""For each field of `MelSettings`, in order of preference."""

DERIVED = "num_freq", "window_stride", "window_size", "frame_shift_ms", "frame_length_ms"
"""These stay in configs at stale defaults, beside the setting that the toolkit really uses."""

FRONT_END = {
    "mag_power": ("1", "1.0"),
    "normalize": (*NULLS, "false"),
    "preemph": (*NULLS, "0", "0.0"),
    "window": ("hann", "hann_window"),
    "log": ("true",),
    "log_zero_guard_type": ("clamp",),
    "preemphasis": (*NULLS, "0", "0.0"),
    "signal_norm": ("false",),
    "htk": ("false",),
}
"""Other settings, and the values at which its mels are ours."""

AUDIO_WORDS = re.compile(r"sampl\w*(rate|freq)|(^|_)(sr|hop|win|window|fft|stft|mel|f_?min|f_?max)(_|$)|hz|shift")
"""Marks an unknown key that is probably a setting of the mel."""

OTHER_WORDS = re.compile(
    r"lr$|^lr|learn|decay|beta|adam|eps|batch|epoch|iter|step|seed|worker|gpu|rank|world|port|save|log|interval|loss"
    r"|drop|clip|sigma|segment|wav_value|channel|dim|layer|flow|group|early|kernel|resblock|slope|size$|version"
    r"|dither|pad|db$|power|features|speaker|symbols|ratio|threshold|weight|scale|init|upsample|head|token|_id$"
)
"""Marks a key that is about training or the network, which a config of mel settings may well hold too."""
