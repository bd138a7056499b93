"""Each toolkit's mel, from the options in its config. An `InputError` says why trtwave cannot compute one."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from trtwave.audio.settings import STOCK, FrontEnd, MelSettings, Taper
from trtwave.checkpoints.statistics import coqui_statistics
from trtwave.errors import InputError

if TYPE_CHECKING:
    from trtwave.checkpoints.config import Source

_LOG10 = 1 / math.log(10)


def stock(config: "Source", mel: MelSettings, folder: Path | None) -> FrontEnd:
    """That of the model's authors, unless the config of a toolkit that we do not know departs from it."""
    _expect(config, mag_power=1.0, preemph=0.0, preemphasis=0.0, signal_norm=False, htk=False)
    return mel.front_end


def nemo(config: "Source", mel: MelSettings, folder: Path | None) -> FrontEnd:
    """`FilterbankFeatures`. Its defaults suit speech recognition, and apply only if the config names the class."""
    named, option, version = bool(config.option("_target_", "")), config.option, config.find("nemo_version")
    _expect(config, log=True, frame_splicing=1)
    if option("normalize", "per_feature" if named else "").lower() not in ("", "false"):
        raise InputError("it is normalised over each utterance")
    guard_text = option("log_zero_guard_value", "")
    named_guard = {"tiny": 2.0**-126, "eps": 2.0**-23}.get(guard_text)
    guard = named_guard or option("log_zero_guard_value", 2.0**-24 if named else FrontEnd.floor)
    adds = option("log_zero_guard_type", "add" if named else "clamp") == "add"
    by_convolution = option("stft_conv", False) or option("stft_exact_pad", False)
    # Since 2.5, NeMo pads with zeros, and masks the last frame.
    is_old = by_convolution or not named or (version and [*map(int, re.findall(r"\d+", version.text))] < [2, 5])
    return FrontEnd(
        "NeMo",
        preemphasis=option("preemph", 0.97 if named else 0.0),
        centred=not (option("exact_pad", False) or option("stft_exact_pad", False)),
        reflects=bool(is_old),
        taper=_taper(config),
        periodic=by_convolution or not named,
        power_bias=1e-5 if option("use_grads", False) and not by_convolution else 0.0,
        exponent=option("mag_power", 2.0 if named else 1.0),
        unit_area=_choice(config, "mel_norm", "slaney", "") == "slaney",
        bias=guard if adds else 0.0,
        floor=guard,
        silences_last_frame=not is_old,
    )


def coqui(config: "Source", mel: MelSettings, folder: Path | None) -> FrontEnd:
    """`AudioProcessor.melspectrogram`."""
    _expect(config, do_amp_to_db_mel=True)
    option, reflects = config.option, _choice(config, "stft_pad_mode", "reflect", "constant") == "reflect"
    gain = option("spec_gain", 20.0) * (
        _LOG10 if _choice(config, "log_func", "np.log10", "np.log") == "np.log10" else 1
    )
    plain = FrontEnd("Coqui", option("preemphasis", 0.0), reflects=reflects, floor=1e-8, scale=(gain,))
    if not option("signal_norm", True):
        return plain
    if path := option("stats_path", ""):
        mean, deviation = coqui_statistics(path, folder, mel.bands)
        return replace(plain, scale=tuple((gain / deviation).tolist()), shift=tuple((-mean / deviation).tolist()))
    top, lowest_db = option("max_norm", 4.0) or 1.0, option("min_level_db", -100.0) or -100.0
    bottom = -top if option("symmetric_norm", True) else 0.0
    slope, limits = (bottom - top) / lowest_db, (bottom, top) if option("clip_norm", True) else None
    shift = bottom - slope * (option("ref_level_db", 20.0) + lowest_db)
    return replace(plain, scale=(slope * gain,), shift=(shift,), limits=limits)


def parallel_wavegan(config: "Source", mel: MelSettings, folder: Path | None) -> FrontEnd:
    """`logmelfilterbank`."""
    _expect(config, sampling_rate_for_feats=mel.sample_rate)
    return FrontEnd("ParallelWaveGAN", taper=_taper(config), floor=1e-10, scale=(_LOG10,))


def espnet(config: "Source", mel: MelSettings, folder: Path | None) -> FrontEnd:
    """The `LogMelFbank` of its speech synthesis."""
    _expect(config, center=True, normalized=False)
    base, htk = config.option("log_base", 10.0) or math.e, config.option("htk", False)
    return FrontEnd(
        "ESPnet", taper=_taper(config), power_floor=1e-10, htk=htk, floor=1e-10, scale=(1 / math.log(base),)
    )


def speechbrain(config: "Source", mel: MelSettings, folder: Path | None) -> FrontEnd:
    """`mel_spectogram`, which calls torchaudio. The defaults are those of its recipes."""
    _expect(config, dynamic_range_compression=True)
    return FrontEnd(
        "SpeechBrain",
        gain=(3 * mel.window / 8) ** -0.5 if config.option("mel_normalized", False) else 1.0,
        exponent=config.option("power", 1.0),
        htk=_choice(config, "mel_scale", "slaney", "htk") == "htk",
        unit_area=_choice(config, "norm", "slaney", "") == "slaney",
    )


def transformers(config: "Source", mel: MelSettings, folder: Path | None) -> FrontEnd:
    """`SpeechT5FeatureExtractor`. Other models use the same vocoder class for mels of their own."""
    if (mel.bands, mel.hop) != (80, 256):
        raise InputError("its config does not describe it")
    return replace(STOCK["tacotron2"], name="SpeechT5", floor=1e-10, scale=(_LOG10,))


def _expect(config: "Source", **values: Any) -> None:
    for name, value in values.items():
        if (found := config.option(name, value)) != value:
            raise InputError(f"its config has {name}: {found}")


def _choice(config: "Source", name: str, default: str, *others: str) -> Any:
    if (found := config.option(name, default)) not in (default, *others):
        raise InputError(f"its config has {name}: {found or 'null'}")
    return found


def _taper(config: "Source") -> Any:
    return _choice(config, "window", *get_args(Taper))
