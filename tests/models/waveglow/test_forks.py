"""Other dilations and hops, aliased tensors, compiled and live modules, and several sets of weights."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.models.waveglow.forms import foreign_classes, module_tree, state_dict
from tests.support import random_inputs, random_model, snr
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error::trtwave.errors.TrtwaveWarning")

MODEL, AVERAGE = (random_model(4, 2, 3, (8, 4), seed) for seed in (0, 1))
CYCLED = replace(MODEL, spec=replace(MODEL.spec, custom_dilations=(1, 3, 1)))


@pytest.fixture
def reload(tmp_path):
    def save_and_load(value, **hints):
        torch.save(value, tmp_path / "x.pt")
        return load_checkpoint(tmp_path / "x.pt", **hints)

    return save_and_load


def fact(model, name):
    return next((each.value, each.source) for each in model.facts if each.name == name)


def named_as_in_nemo(module):
    module.wavenet = module._modules.pop("WN")
    return torch.nn.ModuleDict({"waveglow": module})


def test_another_models_convolution_is_no_config(reload):
    assert reload({"model": state_dict(MODEL), "postnet": torch.nn.Conv1d(1, 1, 3, dilation=5)}).spec == MODEL.spec


def test_dilations_are_read_given_or_assumed(reload):
    for model, source in [
        (reload(module_tree(CYCLED)), "read"),
        (load_checkpoint(module_tree(CYCLED)), "read"),
        (load_checkpoint(named_as_in_nemo(module_tree(CYCLED))), "read"),
        (reload({"model": state_dict(CYCLED), "config": {"dilations": [1, 3, 1]}}), "read"),
        (reload(state_dict(CYCLED), dilations=[1, 3, 1]), "given"),
    ]:
        assert (model.spec, model.weight_hash) == (CYCLED.spec, CYCLED.weight_hash)
        assert fact(model, "dilations") == ("1,3,1", source)
    assert fact(reload(state_dict(CYCLED)), "dilations") == ("1,2,4", "assumed")
    assert reload(state_dict(MODEL), dilations=(1, 2, 4)).weight_hash == MODEL.weight_hash != CYCLED.weight_hash


@pytest.mark.parametrize("dilations", [[1, 2], [1, 0, 4], [1, 2.5, 4], [], 3, [1, 2, 70_000]])
def test_dilations_that_cannot_be_the_models(reload, dilations):
    with pytest.raises(InputError, match="--dilations"):
        reload(state_dict(MODEL), dilations=dilations)


def test_the_option_cannot_contradict_the_modules_dilations(reload):
    with pytest.raises(InputError, match="records the dilations 1,3,1; leave --dilations out"):
        reload(module_tree(CYCLED), dilations=[1, 2, 4])


def test_doubtful_dilations_are_a_warning(reload):
    with pytest.warns(TrtwaveWarning, match="12 layers often repeats.*--dilations"):
        reload(state_dict(random_model(2, 2, 12, (8,))))


def test_a_config_that_sets_dilations_in_a_way_of_its_own_needs_the_flag(reload):
    checkpoint = {"model": state_dict(CYCLED), "config": {"dilation_cycle": 2}}
    with pytest.raises(InputError, match=r"config.dilation_cycle may set its dilations.*--dilations, which is 1,2,4"):
        reload(checkpoint)
    assert reload(checkpoint, dilations=[1, 3, 1]).spec == CYCLED.spec


def test_only_a_model_with_other_dilations_is_saved_in_the_format_that_the_first_release_refuses(tmp_path):
    recorded = []
    for model in MODEL, CYCLED:
        model.save(tmp_path / "x")
        assert load_checkpoint(tmp_path / "x").spec == model.spec
        with safetensors.safe_open(tmp_path / "x", "numpy") as file:
            recorded.append(json.loads(file.metadata()["trtwave"]))
    stock = {"hop": 256, "glow_old": False, "mel": None, "version": 1}
    assert recorded == [stock, stock | {"version": 2, "dilations": [1, 3, 1]}]


@pytest.mark.parametrize(
    "sizes", [{"hop": 275}, {"hop": 12, "upsample_kernel": 30}, {"dilations": (9, 1, 30)}], ids=str
)
def test_nothing_beyond_the_receptive_field_changes_a_frame(sizes):
    model = random_model(4, 2, 3, (8, 4), **sizes)
    spec, reference = model.spec, model.reference(dtype=torch.double)
    field, (mel, z), (noise,) = spec.receptive_field, random_inputs(spec, 60), spec.noise
    whole = reference.infer(mel, z)
    for frame in range(24, 24 + spec.period):
        start, stop = spec.aligned(frame - field.left), frame + 1 + field.right
        part = reference.infer(mel[:, start:stop], z[:, noise.length(start) : noise.length(stop)])
        assert snr(whole.reshape(-1, spec.hop)[frame], part.reshape(-1, spec.hop)[frame - start]) > 140


def test_noise_follows_the_position_when_the_group_does_not_divide_the_hop():
    spec = random_model(2, 2, 1, (8,), hop=275).spec
    assert (spec.period, spec.aligned(15), spec.noise[0].shape(9)) == (8, 8, (8, 309))
    np.testing.assert_array_equal(spec.draw(1, 1.0, 3, position=8)["z"], spec.draw(1, 1.0, 11)["z"][:, 275:])


@pytest.mark.parametrize("form", [lambda module: module, torch.nn.Module.state_dict], ids=["module", "state dict"])
def test_aliased_tensors_load_and_a_changed_copy_does_not(reload, form):
    module = module_tree(MODEL)
    module.WN_rev = torch.nn.ModuleList(list(module.WN.children())[::-1])
    assert reload(form(module)).weight_hash == load_checkpoint(form(module)).weight_hash == MODEL.weight_hash
    module.WN_rev[0] = module_tree(AVERAGE).WN.get_submodule("1")
    with pytest.raises(InputError, match=r"WN_rev.0.*another architecture"):
        reload(form(module))


def test_compiled_modules_at_any_depth(reload):
    importable, cls = foreign_classes("glow_old", "WaveGlow", base=torch.nn.Module)
    original = random_model(4, 2, 3, (8, 4), glow_old=True, hop=128, dilations=(1, 3, 1))
    module = module_tree(original)
    module.__class__ = cls
    module.WN.add_module("1", torch.compile(module.WN.get_submodule("1"), backend="eager"))
    compiled = torch.compile(module, backend="eager")
    with importable:
        assert reload(compiled).weight_hash == reload({"model": compiled}).weight_hash == original.weight_hash
    assert load_checkpoint(compiled).weight_hash == original.weight_hash
    assert reload(compiled.state_dict(), glow_old=True, hop=128, dilations=(1, 3, 1)).spec == original.spec


@pytest.mark.parametrize(
    ("trained", "averaged"),
    [("model.", "ema."), ("", "ema."), ("state_dict.net.", "state_dict.ema_net."), ("online.", "swa_model.module.")],
)
def test_several_sets_of_weights_are_named_and_one_can_be_chosen(reload, trained, averaged):
    saved = state_dict(AVERAGE, averaged) | state_dict(MODEL, trained)
    keys = [prefix[:-1] or "." for prefix in (trained, averaged)]
    with pytest.warns(TrtwaveWarning, match=f"Taking '{keys[0]}'; --weights-key") as caught:
        assert reload(saved).weight_hash == MODEL.weight_hash
    assert repr(keys[1]) in str(caught[0].message)
    for key, expected in zip(keys, (MODEL, AVERAGE), strict=True):
        model = reload(saved, weights_key=key)
        assert (model.weight_hash, fact(model, "weights")) == (expected.weight_hash, (key, "given"))


def test_a_key_may_be_part_of_the_prefix_if_it_is_unambiguous(reload):
    saved = {"state": {"ema": state_dict(AVERAGE, "module."), "net": state_dict(MODEL, "module.")}}
    assert reload(saved, weights_key="ema").weight_hash == AVERAGE.weight_hash
    for key, reason in ("module", "fits the weights under"), ("em", "no weights under 'em', only under"):
        with pytest.raises(InputError, match=f"{reason} 'state.ema.module' and 'state.net.module'"):
            reload(saved, weights_key=key)


def test_equal_sets_are_no_choice(reload):
    assert reload({"a": state_dict(MODEL), "b": state_dict(MODEL)}).weight_hash == MODEL.weight_hash


def test_numpy_arrays_beside_a_bare_state_dict_are_ignored(reload):
    saved = state_dict(MODEL) | {"history": {"loss": np.ones(9)}, "sample_rate": np.int64(16000)}
    for model in reload(saved), load_checkpoint(saved):
        assert (model.weight_hash, model.mel.sample_rate) == (MODEL.weight_hash, 16000)


def test_a_live_modules_weights_are_copied_and_its_config_is_read():
    module, settings = module_tree(MODEL), type("Settings", (dict,), {"__getattr__": dict.__getitem__})
    module._cfg = settings(preprocessor={"sample_rate": 44100, "n_window_stride": 256})
    model = load_checkpoint(module)
    for parameter in module.parameters():
        parameter.data.zero_()
    assert (model.weight_hash, model.mel.sample_rate, model.mel.fmax) == (MODEL.weight_hash, 44100, 22050)
    assert model.layout.startswith("in memory, live torch.nn.modules.module.Module, float32")


@pytest.mark.parametrize(("source", "reason"), [(3, "of type int"), (module_tree(MODEL).to("meta"), "meta device")])
def test_what_is_no_live_model(source, reason):
    with pytest.raises(InputError, match=reason):
        load_checkpoint(source)
