import json

import pytest

from tests.reports.support import DATA, save, table, tuned
from trtwave.tuning.record import Layer


@pytest.fixture
def diff(tactics, tmp_path):
    def run(a, b, *flags, status=0):
        return tactics("diff", save(tmp_path / "a.json", *a), save(tmp_path / "b.json", *b), *flags, status=status)

    return run


def comparison(printed):
    [only] = json.loads(printed.out)["comparisons"]
    return only


def test_two_builds_differ_in_speed_so_changed_tactics_are_ranked_and_near_ties_are_noise(diff):
    a = [
        tuned("steady", {"x": 1.0, "y": 2.0}),
        tuned("coin toss", {"x": 5.0, "y": 5.05}),
        tuned("small loss", {"x": 1.0, "y": 1.5}),
        tuned("great loss", {"x": 2.0, "y": 6.0}),
    ]
    b = [
        a[0],
        tuned("coin toss", {"x": 5.1, "y": 5.04}),
        tuned("small loss", {"x": 1.6, "y": 1.5}),
        tuned("great loss", {"y": 6.0}),
    ]
    operations = comparison(diff(a, b, "--json"))["operations"]
    assert [(op["op"], op["verdict"], round(op["lost_ms"], 6)) for op in operations] == [
        ("great loss", "changed", 4),
        ("small loss", "changed", 0.5),
        ("coin toss", "noise", 0.04),
        ("steady", "same", 0),
    ]
    assert [candidate["tactic"] for candidate in operations[0]["tried_only_by_a"]] == ["x"]
    out = diff(a, b).out
    assert "A's x, at 2 ms, is 3.0 times as fast as B's choice at 6 ms, y. B never tried it." in out
    assert "B timed it at 1.6 ms" in out
    assert "coin toss: changed, but a near tie: noise" in out
    assert "outputs may differ" in out


@pytest.mark.parametrize(
    ("b", "verdict"),
    [
        (tuned("a", {"y": 1.2}, spread=0.3), "noise"),
        (tuned("a", {"y": 1.2}, spread=0.1), "changed"),
        (tuned("a", {"x": 2.02, "y": 2.0}), "noise"),
        (tuned("a", {"x": 3.0, "y": 2.0}), "changed"),
    ],
)
def test_noise_is_judged_by_the_spread_and_within_each_build(diff, b, verdict):
    assert comparison(diff([tuned("a", {"x": 1.0, "y": 1.01})], [b], "--json"))["operations"][0]["verdict"] == verdict


def test_operations_align_by_name_and_else_by_signature(diff):
    a = [
        tuned(name, {"x": 1.0}, signature=shape) for name, shape in [("conv + relu", "1"), ("old", "2"), ("gone", "3")]
    ]
    b = [
        tuned(name, {"x": 1.0}, signature=shape) for name, shape in [("new", "2"), ("{ForeignNode[conv...relu]}", "4")]
    ]
    found = comparison(diff(a, b, "--json"))
    assert [(op["b"]["op"], op["matched_by"]) for op in found["operations"]] == [
        (b[1].name, "layers"),
        ("new", "signature"),
    ]
    assert ([step["op"] for step in found["only_a"]], found["only_b"]) == (["gone"], [])


def test_different_conditions_draw_warnings(tactics, tmp_path):
    a = save(tmp_path / "a.json", gpu="L4", version="1", workspace_limit_bytes=1024)
    b = save(tmp_path / "b.json", gpu="A10", version="2", workspace_limit_bytes=2**30)
    assert comparison(tactics("diff", a, b, "--json"))["warnings"] == [
        "The GPUs differ: L4 in A, A10 in B.",
        "The trtwave versions differ: 1 in A, 2 in B.",
        "The workspace limits differ: 1 KiB in A, 1 GiB in B.",
    ]
    assert "warning" not in tactics("diff", a, a).out


def test_the_gate(diff):
    fast, slow = [tuned("a", {"x": 10.0})], [tuned("a", {"x": 11.0})]
    assert "B is 10.0% slower than A, above the limit of 5%" in diff(fast, slow, "--fail-above", "5", status=1).err
    diff(fast, slow, "--fail-above", "11%")
    diff(slow, fast, "--fail-above", "0")
    assert "expected a percentage" in diff(fast, slow, "--fail-above", "nan", status=2).err
    assert "nothing to judge" in diff(fast, [tuned("b", {"x": 1.0})], "--fail-above", "5", status=2).err


def test_the_gate_counts_a_layer_that_only_one_side_has(diff):
    a = [tuned("a", {"x": 10.0})]
    diff(a, [*a, tuned("reformat", {"x": 2.0})], "--fail-above", "10", status=1)


def test_the_gate_judges_each_shape_alone_and_beyond_its_spread(diff):
    def shapes(short, spread):
        return [tuned("v", {"x": time}, spread=spread, batch=1, frames=n) for n, time in [(88, short), (862, 100.0)]]

    assert "v at 1 x 88 is 1.5 ms" in diff(shapes(1.0, 0.1), shapes(1.5, 0.1), "--fail-above", "5", status=1).err
    diff(shapes(1.0, 0.6), shapes(1.5, 0.6), "--fail-above", "5")


def test_cudnn_against_tensorrt(tactics):
    found = comparison(tactics("diff", DATA / "tensorrt7.log", DATA / "cudnn.log", "--json"))
    assert found["findings"] == [
        "In stem, cuDNN's non-fused Winograd (WINOGRAD_NONFUSED), at 4 ms, is 2.5 times as fast as TensorRT's choice "
        "at 10 ms, implicit precomputed GEMM. It needs 250.0 MB of workspace. TensorRT never tried it."
    ]
    assert [c["name"] for c in found["operations"][0]["tried_only_by_b"]] == ["non-fused Winograd"]


def test_a_decimal_id_and_a_hexadecimal_one_are_the_same_tactic(tactics):
    found = comparison(tactics("diff", DATA / "tensorrt8.log", DATA / "tensorrt10.log", "--json"))
    assert [(op["op"], op["verdict"]) for op in found["operations"]] == [("stem", "faster")]


def test_profiles_and_runs_compare_too(tactics, tmp_path):
    (tmp_path / "profile").write_text((DATA / "profile.json").read_text().replace("0.3", "0.6"))
    assert (
        "differs in stem: 0.3 ms in A and 0.6 ms in B"
        in tactics("diff", DATA / "profile.json", tmp_path / "profile").out
    )
    (tmp_path / "times").write_text((DATA / "times.json").read_text().replace("2.5", "5"))
    assert (
        "median inference" in tactics("diff", DATA / "times.json", tmp_path / "times", "--fail-above", 50, status=1).err
    )


def test_builds_pair_in_order_or_else_the_last_are_compared(tactics, tmp_path):
    both = tmp_path / "both.log"
    both.write_text((DATA / "tensorrt7.log").read_text() + (DATA / "tensorrt10.log").read_text())
    assert len(json.loads(tactics("diff", both, both, "--json").out)["comparisons"]) == 2
    printed = tactics("diff", both, DATA / "tensorrt10.log")
    assert f"A: {both}#2" in printed.out
    assert "SOURCE#N" in printed.err


@pytest.fixture
def diff_profiles(tactics, tmp_path):
    def run(kind, a, b, status):
        paths = [
            save(tmp_path / name, layers=[Layer(row, time, kind=kind) for row, time in times.items()])
            for name, times in [("a.json", a), ("b.json", b)]
        ]
        return comparison(tactics("diff", *paths, "--json", "--fail-above", 5, status=status))

    return run


def test_a_kernel_is_matched_across_its_template_arguments(diff_profiles):
    a = {"void gemm<Tile<4, 2>>(float*)": 9.0, "void mix<1>(int)": 1.0}
    b = {"void gemm<Tile<8, 2>>(float*)": 12.0, "void mix<1>(int)": 1.0}
    assert [op["lost_ms"] for op in diff_profiles("kernel", a, b, status=1)["operations"]] == [3, 0]


def test_the_gate_counts_a_profiled_layer_that_only_one_side_has(diff_profiles):
    [total] = diff_profiles("layer", {"a": 10.0}, {"a": 10.0, "reformat": 2.0}, status=1)["totals"]
    assert (total["of"], total["a_ms"], total["b_ms"]) == ("the sum of the layers", 10, 12)


def test_a_total_that_leaves_out_much_of_a_side_draws_a_warning(diff_profiles):
    a, b = {"copy": 1.0, "winograd": 0.05}, {"copy": 1.0, "fft": 3.0}
    assert diff_profiles("kernel", a, b, status=0)["warnings"] == [
        "The total leaves out 75% of B's time, in operations that A does not have or did not time."
    ]


def test_layers_that_only_start_alike_are_not_matched(diff_profiles):
    found = diff_profiles("layer", {"a": 9.0, "PWN(Add_1)": 1.0}, {"a": 9.0, "PWN(Mul_7)": 1.0}, status=0)
    assert [op["op"] for op in found["operations"]] == ["a"]


def test_a_gain_at_one_shape_does_not_hide_a_loss_at_another(diff):
    def shapes(*times):
        return [tuned("v", {"x": time}, batch=1, frames=n) for n, time in zip((88, 862), times, strict=True)]

    assert comparison(diff(shapes(1.0, 10.0), shapes(1.1, 8.0), "--json"))["findings"][0] == (
        "B takes from 20.0% less to 10.0% more time than A: the widest gap is in v at 1 x 862, 8 ms against 10 ms."
    )


def test_searches_of_different_models_draw_a_warning(diff):
    a, b = ([tuned("v", {"x": 1.0}, signature=f"{width} channels", batch=1)] for width in (256, 512))
    assert comparison(diff(a, b, "--json"))["warnings"] == ["The models differ: 256 channels in A, 512 channels in B."]
    assert not comparison(diff(a, a, "--json"))["warnings"]


def test_a_shape_that_keeps_its_tactic_and_is_slower_is_not_the_same(diff):
    a, b = (
        [tuned("v", {"x": 10.0, "y": 15.0}, batch=1, frames=88), tuned("v", {"x": 20.0, "y": 21.0}, batch=8)]
        for _ in "ab"
    )
    b[0].candidates[0].time_ms, b[0].candidates[0].snr_db = 12.0, 57.5
    assert [op["verdict"] for op in comparison(diff(a, b, "--json"))["operations"]] == ["slower", "same"]
    assert [op["verdict"] for op in comparison(diff(b, a, "--json"))["operations"]] == ["faster", "same"]
    assert table(diff(a, b).out, "Operation")[:2] == [
        [
            "Operation",
            "A",
            "B",
            "Time lost",
            "Change",
            "A's choice",
            "B's choice",
            "B's runner-up",
            "B's margin",
            "SNR in B",
        ],
        ["v at 1 x 88", "10 ms", "12 ms", "2 ms", "same tactic, 20.0% slower", "x", "x", "y", "+25.0%", "57.5"],
    ]


def test_times_that_name_no_layers_do_not_vouch_for_the_model(tactics):
    out = tactics("diff", DATA / "times.json", DATA / "times.json").out
    assert "If both ran one model, which they do not show, B is as fast as A" in out
