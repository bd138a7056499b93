import json
from dataclasses import replace
from functools import partial

import msgspec
import pytest
import torch

from tests.bundle.doubles import build_small
from tests.support import random_inputs, snr
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.compiler import build
from trtwave.compiler.measure import golden_cases
from trtwave.errors import BuildError
from trtwave.verify.fp16 import HalfModel, Headroom, check_fp16

pytest_plugins = ["tests.bundle.fixtures"]


def with_large_stream(model, gain):
    """The same function, with flow 1's residual stream `gain` times as large after its first layer."""
    weights, channels = {name: weight.copy() for name, weight in model.weights.items()}, model.spec.channels
    for kind in ("weight", "bias"):
        weights[f"WN.1.start.{kind}"] *= gain
        weights[f"WN.1.res_skip_layers.0.{kind}"][:channels] *= gain
    for layer in range(2):
        weights[f"WN.1.in_layers.{layer}.weight"] /= gain
    return replace(model, weights=weights)


def test_the_arithmetic_is_that_of_torchs_own_fp16(tiny_model):
    mel, z = random_inputs(tiny_model.spec, 6)
    audio, headroom = HalfModel(tiny_model)({"mel": mel, "z": z})
    exact, native = tiny_model.reference().infer(mel, z), tiny_model.deployable("fp16").infer(mel, z)
    assert snr(exact, audio) == pytest.approx(snr(exact, native), abs=2)
    assert snr(exact, audio) < 85
    assert headroom == (abs(mel).max(), "mel/cast")
    assert headroom.db == pytest.approx(20 * torch.tensor(65504 / headroom.peak).log10().item())


def test_headroom_falls_as_the_activations_grow_and_then_the_layer_is_named(tiny_model):
    golden = golden_cases(tiny_model)
    small, large = (check_fp16(with_large_stream(tiny_model, gain), golden, 35) for gain in (100, 1000))
    assert small.db - large.db == pytest.approx(20, abs=0.1)
    assert large.layer.startswith("flow1/")
    with pytest.raises(BuildError, match=r"layer flow1/start overflows fp16: it reaches [\d,]+, .* --precision fp32"):
        check_fp16(with_large_stream(tiny_model, 40_000), golden, 35)


def test_the_check_leaves_the_users_tf32_setting_alone(tiny_model, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    assert check_fp16(tiny_model, golden_cases(tiny_model), 35).db > 0
    assert matmul.fp32_precision == "tf32"


def test_a_model_that_loses_too_much_to_fp16_fails(tiny_model):
    with pytest.raises(BuildError, match=r"in fp16 arithmetic: the SNR is .* expected at least 90"):
        check_fp16(tiny_model, golden_cases(tiny_model), 90)


def test_an_fp16_build_of_a_model_that_overflows_fails_on_any_machine(machine, shared, tmp_path, capsys):
    command = [
        "build",
        str(shared / "cases/checkpoints/overflows_fp16.pt"),
        "--hop",
        "256",
        "-o",
        str(tmp_path / "out"),
    ]
    assert main([*command, "--precision", "fp16"]) == 1
    error = capsys.readouterr().err
    assert "layer flow" in error
    assert "--precision fp32" in error
    assert not (tmp_path / "out").exists()
    assert main([*command, "--precision", "fp32"]) == 0


def test_verify_reports_the_headroom_and_measures_it_if_the_build_did_not(tiny_bundle, capsys):
    manifest = Bundle.open(tiny_bundle).manifest
    for recorded in (manifest.headroom_db, None):
        (tiny_bundle / "manifest.json").write_bytes(
            msgspec.json.encode(msgspec.structs.replace(manifest, headroom_db=recorded))
        )
        assert main(["verify", str(tiny_bundle), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["headroom_db"] == pytest.approx(manifest.headroom_db)


def test_verify_fails_an_earlier_bundle_that_overflows(machine, tiny_model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(build, "check_fp16", lambda *_: Headroom(1, "unchecked"))
    bundle = build_small(with_large_stream(tiny_model, 40_000), tmp_path / "out").bundle
    unrecorded = msgspec.structs.replace(bundle.manifest, headroom_db=None)
    (bundle.root / "manifest.json").write_bytes(msgspec.json.encode(unrecorded))
    assert main(["verify", str(bundle.root)]) == 1
    assert "layer flow1/start overflows fp16" in capsys.readouterr().out
