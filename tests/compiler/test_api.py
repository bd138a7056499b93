"""What `trtwave.build` and `trtwave.compile` take."""

import pytest
import torch

import trtwave
from tests.compiler.live.modules import Hub
from tests.compiler.live.test_compile import MEL, MODEL, PROFILE, seeded
from tests.support import snr
from trtwave.bundle.bundle import Bundle
from trtwave.errors import InputError


@pytest.mark.parametrize(
    ("source", "arch"),
    [(Hub, None), (lambda model: {"model": Hub(model).state_dict()}, "cpu")],
    ids=["module", "state dict"],
)
def test_build_takes_what_is_in_memory(source, arch):
    module = Hub(MODEL)
    bundle = trtwave.build(source(MODEL), arch=arch, profile=PROFILE)
    assert Bundle.open(bundle).manifest.profile.max == PROFILE[2]
    z = seeded(lambda: torch.cat([torch.randn(2, rows, 9 * 32) for rows in (4, 2, 2)], 1))
    with trtwave.load(bundle, device="cpu") as vocoder:
        assert snr(seeded(module.infer, MEL), vocoder(MEL, z=z)) > 50


WRONG = {
    "source": [3, b"voice.pt", [1], torch.zeros(1)],
    "out": [3, b"out", ["out"]],
    "arch": [object()],
    "backends": [3],
    "precision": [torch.float16],
    "profile": [3, "1x1"],
    "glow_old": ["no"],
    "example": [torch.zeros(1, 80, 3)],
    "sample_rate": [22050.5],
    "hop": ["200", 200.5],
    "dilations": ["1,2", [1, 2.5], 4],
    "weights_key": [1],
    "config": [{"hop": 200}],
    "mel": [torch.zeros(80, 3), [24000]],
    "min_snr": ["35"],
    "options": [["no_plugin"]],
    "progress": [True, None],
}


@pytest.mark.parametrize(("name", "value"), [(name, value) for name in WRONG for value in WRONG[name]])
def test_build_names_an_argument_of_the_wrong_type(tmp_path, name, value):
    with pytest.raises(InputError, match=name):
        trtwave.build(**{"source": None, "out": tmp_path / "out"} | {name: value})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("module", "waveglow.pt"),
        ("module", {}),
        ("module", Hub),
        ("backend", ["cuda"]),
        ("device", 0.5),
        ("min_snr", ""),
    ],
)
def test_compile_names_an_argument_of_the_wrong_type(name, value):
    with pytest.raises(InputError, match=name):
        trtwave.compile(**{"module": Hub(MODEL), name: value})


@pytest.mark.parametrize("entry", ["build", "compile"])
def test_a_module_that_is_no_vocoder_is_refused(entry):
    with pytest.raises(InputError, match="no convolution"):
        getattr(trtwave, entry)(torch.nn.Linear(2, 2))
