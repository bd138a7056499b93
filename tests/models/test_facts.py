"""Which of a flag, an earlier build, a config and the stock value decides a setting, and what is said of it."""

from dataclasses import replace

import pytest

from tests.models.waveglow.forms import module_tree, state_dict
from tests.support import random_model
from trtwave.audio.settings import MelSettings
from trtwave.checkpoints.facts import table
from trtwave.compiler.settings import settled
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error")

WEIGHTS = state_dict(random_model(2, 5, 2, (8,)))
BARE = load_checkpoint(WEIGHTS, hop=256)
CONFIGURED = load_checkpoint({"model": WEIGHTS, "config": {"sampling_rate": 24000, "mel_fmin": 40}}, hop=256)


def rate(model):
    return model.mel.sample_rate, model.facts[0].source


def test_each_fact_is_shown_with_its_source_and_its_flag():
    assert table(settled(CONFIGURED, {"fmin": 55.5}).facts) == [
        "sample rate    24000 Hz      read from the checkpoint: config.sampling_rate (--sampling-rate)",
        "window         1024 samples  assumed (--win-length)",
        "FFT size       1024          assumed (--n-fft)",
        "filters from   55.5 Hz       given (--mel-fmin)",
        "filters up to  8000 Hz       assumed (--mel-fmax)",
        "mel style      tacotron2     assumed (--style)",
        "hop            256 samples   given (--hop)",
        "dilations      1,2           assumed (--dilations)",
        "coupling       stock         assumed (--glow-old)",
    ]


def test_a_later_build_keeps_what_was_given_or_read_and_replaces_what_was_assumed():
    assumed, given, read = settled(BARE, {}), settled(BARE, {"sample_rate": 16000}), settled(CONFIGURED, {})
    assert rate(settled(BARE, {}, assumed)) == (22050, "assumed")
    assert rate(settled(CONFIGURED, {}, assumed)) == rate(settled(BARE, {}, read)) == (24000, "read")
    assert rate(settled(BARE, {}, given)) == (16000, "given")
    assert rate(settled(CONFIGURED, {"sample_rate": 32000}, given)) == (32000, "given")
    with pytest.warns(TrtwaveWarning, match="keeps its --sampling-rate 16000, though .* gives 24000"):
        assert rate(settled(CONFIGURED, {}, given)) == (16000, "given")


def test_assumed_settings_make_way_for_given_ones():
    stock = MelSettings(bands=5)
    assert settled(BARE, {"sample_rate": 8000}).mel == replace(stock, sample_rate=8000, fmax=4000)
    assert settled(BARE, {"window": 1200}).mel == replace(stock, window=1200, n_fft=2048)
    assert settled(BARE, {"n_fft": 512}).mel == replace(stock, window=512, n_fft=512)


@pytest.mark.parametrize("sizes", [{"hop": 200}, {"upsample_kernel": 2048}, {"bands": 20}], ids=str)
def test_a_rate_is_assumed_only_for_nvidias_upsampler(sizes):
    model = load_checkpoint(module_tree(random_model(2, layers=1, widths=(8,), **sizes)))
    with pytest.raises(InputError, match=r"differs from those that were published.*--sampling-rate"):
        settled(model, {"window": 800})
    compiled = settled(model, {}, needs_rate=False)
    assert (compiled.mel, compiled.sample_rate) == (None, None)
    given = settled(model, {"sample_rate": 16000, "window": 800})
    assert given.mel == MelSettings(16000, 1024, model.spec.hop, 800, model.spec.bands)
    assert settled(model, {}, given).mel == given.mel


def test_a_hop_is_assumed_only_for_nvidias_upsampler():
    assert settled(load_checkpoint(state_dict(random_model(2, 80, 1, (8,)))), {}).mel == MelSettings()
    with pytest.raises(InputError, match=r"5 bands and 1024 taps.*--hop"):
        settled(load_checkpoint(WEIGHTS), {"sample_rate": 16000})


def test_an_unusual_upsampler_makes_the_stock_window_doubtful():
    model = load_checkpoint(module_tree(random_model(2, 5, 1, (8,), hop=200, upsample_kernel=800)))
    with pytest.warns(TrtwaveWarning, match="1024 samples is assumed, but the upsampler has 800 taps.*--win-length"):
        settled(model, {"sample_rate": 16000})
