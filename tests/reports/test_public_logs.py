import csv
import json
from collections import Counter

import pytest

from tests.reports.support import read
from trtwave.reports.steps import engine_steps


@pytest.fixture
def logs(shared):
    return shared / "logs"


def test_the_candidates_by_origin_equal_the_counts(tactics, logs):
    expected = list(csv.DictReader((logs / "COUNTS.tsv").read_text().splitlines(), delimiter="\t"))
    assert expected
    for row in expected:
        candidates = json.loads(tactics("show", logs / row["file"], "--json").out)["candidates"]
        counts = Counter({origin: int(row[origin]) for origin in ("timed", "table", "cached")})
        assert Counter(candidate["origin"] for candidate in candidates) == counts, row["file"]
        assert [c["line"] for c in candidates] == sorted(c["line"] for c in candidates), row["file"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_slow_convolution_is_explained(tactics, logs, order):
    out = tactics("diff", *[logs / "conv_tensorrt7.log", logs / "conv_cudnn.log"][::order]).out
    assert "cuDNN's non-fused Winograd (WINOGRAD_NONFUSED), at 74.73 ms, is 2.1 times as fast as TensorRT's" in out
    assert "choice at 154.5 ms" in out
    assert "It needs 3.1 GB of workspace. TensorRT never tried it." in out


@pytest.mark.parametrize("name", ["trt10.14.1_trtexec.log", "trt10.16.1_trtexec_h100.log", "trt8.6.0_trtexec.log"])
def test_an_engines_steps_add_up_to_the_builders_times_for_its_layers(logs, name):
    record = read(logs / name)
    layers_ms = sum(op.choice.time_ms for op in record.operations if op.used and op.parent is None)
    assert sum(step.time_ms for step in engine_steps(record)) == pytest.approx(layers_ms)


def test_builds_of_different_models_are_not_compared(tactics, logs):
    for other in "trtexec_a100_fp16.profile.json", "trtexec_a100_fp16.graph.json":
        paths = logs / other, logs / "trt8.0.3_trtexec_fp16.log"
        [found] = json.loads(tactics("diff", *paths, "--json").out)["comparisons"]
        assert found["findings"] == [
            "The two are not compared: too few of their layers pair, so the models or their names differ."
        ]
        assert found["totals"] == found["operations"] == found["groups"] == []
        tactics("diff", *paths, "--fail-above", 5, status=2)
        tactics("diff", *paths, "--fail-on-change", status=1)


def test_a_part_of_an_engines_time_is_not_taken_for_the_whole(tactics, logs, tmp_path):
    whole = logs / "trt10.14.1_trtexec.log"
    (tmp_path / "cut").write_bytes(b"\n".join(whole.read_bytes().split(b"\n")[:1330]))
    for part in tmp_path / "cut", logs / "trt11.0_b200_EXCERPT.log":  # The second did not time its fused layer whole.
        out = tactics("diff", whole, part).out
        assert "- Judged by only" in out
        assert "the sum of the layers" not in out


def test_the_layers_that_an_upgrade_fused_are_compared(tactics, logs):
    printed = tactics("diff", logs / "trt10.14.1_trtexec.log", logs / "trt10.16.1_trtexec_h100.log", "--json")
    [found] = json.loads(printed.out)["comparisons"]
    assert all(step["op"].startswith("Optimizer Reformat") for step in found["only_a"] + found["only_b"])
    [group], worst = found["groups"], found["operations"][0]
    assert "node_linear" in group["layers"]
    assert (group["a"]["time_ms"], group["b"]["time_ms"]) == pytest.approx((0.02488208, 0.0245402))
    assert found["findings"][2].endswith("24.54 us in B and 24.88 us in A, which is a tie.")
    assert (worst["op"], worst["a"]["time_ms"], worst["b"]["time_ms"]) == ("node_linear", 0.0065536, 0.0094336)
    assert "B's time is of a fused operation that also holds node_relu_2." in found["findings"][3]
    assert found["findings"][0].startswith("B, on another GPU, takes 11.1% more time")


def test_a_claim_about_a_warm_cache_carries_its_caveat(tactics, logs):
    cold, warm = logs / "trt8.x_python_cache_create.log", logs / "trt8.x_python_cache_load.log"
    assert "- Of the 2 that were timed among 10 operations, the slowest is" in tactics("show", warm).out
    assert "- Judged by only 5% of A's time and 2 of B's 10 operations, B takes" in tactics("diff", cold, warm).out


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("trt8.x_python_cache_load.log", "warm timing cache"),
        ("trtrtx_identity.log", "No tactics were timed: TensorRT-RTX"),
        ("ncu_2019_weight_norm.txt", "weight_norm_fwd_first_dim_kernel takes 6.53 us"),
        ("trtexec_a100_fp16.graph.json", "trt_turing_cutlass_image_network_first_layer"),
        ("trtexec_a100_fp16.profile.json", "Conv_0 + Relu_1 takes 0.1116 ms"),
        ("trtexec_a100_fp32.timing.json", "1,600 runs"),
        ("conv_tensorrt7.log", "154.9 ms         1    154.9 ms  (Unnamed Layer* 0) [Convolution]"),
    ],
)
def test_each_kind_of_source_is_read(tactics, logs, name, finding):
    assert finding in tactics("show", logs / name).out


def test_a_log_from_before_memory_pools_is_advised_in_its_own_flags(tactics, shared):
    out = tactics("show", shared / "cases" / "profiles" / "tensorrt_8.2_workspace.log").out
    assert "--workspace=96," in out
    assert "memPoolSize" not in out
