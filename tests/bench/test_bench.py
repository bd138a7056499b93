"""What `bench` reports. No test here judges a speed."""

import json

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import trtwave
from tests.support import STOCK_WIDTHS, random_inputs, random_model
from trtwave.bench.rows import BASELINE
from trtwave.cli.main import main
from trtwave.core.gpu import find_gpu
from trtwave.models.waveglow.spec import Flow, WaveGlowSpec
from trtwave.tuning.record import read_record
from trtwave.tuning.timer import sample

pytest_plugins = ["tests.bundle.fixtures"]


def bench(capsys, *words):
    capsys.readouterr()
    assert main(["bench", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["bundles"]


def test_the_count_of_arithmetic_is_pytorchs_own():
    model = random_model()
    with FlopCounterMode(display=False) as counter:
        model.reference()(*map(torch.from_numpy, random_inputs(model.spec, 7, 1)))
    assert 7 * model.spec.flops("reference") == counter.get_total_flops()


def test_the_rewrites_remove_a_third_of_the_stock_models_work():
    spec = WaveGlowSpec(80, 256, 1024, 8, 256, 8, 3, tuple(map(Flow, STOCK_WIDTHS)))
    stock, folded = (spec.flops(each) / spec.phases for each in ("reference", "kernels"))
    assert (stock, folded) == pytest.approx((163e6, 109e6), rel=0.005)


def test_timers_take_turns_after_warming_up_and_slow_ones_run_less():
    clock = iter(range(10_000))
    first, second = sample(lambda: next(clock) / 1e3, lambda: next(clock) / 1e3)
    assert (first[:2], second[:2], len(first)) == ([0.004, 0.006], [0.005, 0.007], 50)
    assert len(sample(lambda: 1e4)[0]) == 5


def test_on_the_cpu_it_times_what_runs_and_says_what_did_not(tiny_bundle, capsys):
    (report,) = bench(capsys, tiny_bundle, "--shape", "2x3")
    engine, eager = report["rows"]
    assert (engine["runner"], eager["runner"]) == ("onnxruntime fp16, on the CPU", "PyTorch eager, on the CPU")
    assert engine["khz"] == pytest.approx(2 * 3 * 256 / engine["median_ms"])
    assert engine["real_time"] == pytest.approx(engine["khz"] / 22.05)
    assert engine["p95_ms"] >= engine["median_ms"]
    assert engine["snr_db"] > 35
    assert (engine["speedup"], engine["gpu_bytes"], engine["transfers"]) == (None, None, False)
    assert report["not_run"].keys() == {"cuda sm_86 fp16", "The baseline"}


def test_the_table_takes_a_mel_file(tiny_bundle, tiny_model, tmp_path, capsys):
    np.save(tmp_path / "mel.npy", random_inputs(tiny_model.spec, 9, 2)[0])
    assert main(["bench", str(tiny_bundle), "--shape=1x4", "--no-peers", "--mel", str(tmp_path / "mel.npy")]) == 0
    assert "1x4  onnxruntime fp16, on the CPU" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--shape=0x5", 2, "is empty"),
        ("--shape=9999x999999", 2, "frames"),
        ("--profile", 2, "time a cuda engine"),
        ("--backend=cuda", 1, "sm_86 GPU"),
    ],
)
def test_what_cannot_be_timed_gets_the_reason(tiny_bundle, capsys, option, status, message):
    assert main(["bench", str(tiny_bundle), option]) == status
    assert message in capsys.readouterr().err


@pytest.mark.gpu
def test_on_a_gpu_it_times_the_baseline_the_layers_and_the_libraries(tmp_path, capsys):
    if not torch.cuda.is_available():
        pytest.skip("needs a build of torch for CUDA")
    random_model(widths=(8, 8)).save(tmp_path / "m.safetensors")
    root = trtwave.build(
        tmp_path / "m.safetensors", tmp_path / "b", backends="cuda", profile=[(1, 1), (1, 40), (1, 64)]
    )
    options = "--shape=1x40", "--backend=cuda", "--no-scenarios", "--profile", "--libraries", tmp_path / "layer.json"
    (report,) = bench(capsys, root, *options)
    rows = {row["runner"].split("(")[0].strip(): row for row in report["rows"]}
    assert {"kernels alone", "portable kernels", "low-memory kernels", "PyTorch eager, fp16"} < rows.keys()
    assert rows[BASELINE]["speedup"] == 1
    assert all(row["snr_db"] > 40 for row in rows.values())
    assert np.shape(report["profile"][0]["ms"]) == (2, 3)
    assert report["profile"][0]["names"][1][2] == "flow1/layer2"
    (operation,) = read_record(tmp_path / "layer.json").operations
    assert {each.runner for each in operation.candidates if each.time_ms} == {"trtwave", "cuDNN", "cuBLAS"}


@pytest.mark.gpu
def test_a_tactic_for_short_input_gets_no_time_on_long_input(tmp_path, capsys):
    if not torch.cuda.is_available() or find_gpu().arch != 90:
        pytest.skip("needs an sm_90 GPU, and a build of torch for CUDA")
    random_model(widths=(8, 8)).save(tmp_path / "m.safetensors")
    root = trtwave.build(tmp_path / "m.safetensors", tmp_path / "b", backends="cuda", options={"no_tune": True})
    shapes = "--shape=1x160", "--shape=1x161", "--shape=2x80"
    bench(capsys, root, *shapes, "--backend=cuda", "--no-peers", "--no-scenarios", "--libraries", tmp_path / "l.json")
    found = [
        (each.skipped, each.time_ms is None)
        for operation in read_record(tmp_path / "l.json").operations
        for each in operation.candidates
        if each.kernel == "wgmma_low_latency"
    ]
    assert found == [(None, False), *2 * [("is for up to 160 frames", True)]]
