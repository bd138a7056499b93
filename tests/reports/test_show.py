import csv
import io
import json
import sys

from tests.reports.support import DATA, MARKUP, save, table, tuned
from trtwave.cli.main import main
from trtwave.tuning.record import Candidate


def test_show_gives_the_choice_its_margin_and_the_skips(tactics):
    out = tactics("show", DATA / "tensorrt7.log").out
    assert "margin over the runner-up: +10.0%\n" in out
    assert "10 ms    chosen  implicit precomputed GEMM  (CudaConvolution, id 1)" in out
    assert "skipped, needs more workspace than the limit: tiled FFT (90.0 MB)" in out
    assert "<reformat>" not in out
    assert "<reformat> (not in the engine)" in tactics("show", DATA / "tensorrt7.log", "--all").out


def test_json_and_csv_list_the_timings_in_the_order_of_the_source(tactics):
    shown = json.loads(tactics("show", DATA / "tensorrt10.log", "--json").out)
    candidates = shown["candidates"]
    assert [c["time_ms"] for c in candidates] == [0.02, 0.03, 0.025, 0.01, 0.0101, 0.004, 0, 0.002, 0.003, 0.025]
    assert [c["origin"] for c in candidates] == ["timed"] * 3 + ["table"] * 3 + ["timed"] * 3 + ["cached"]
    first = {"op": "stem + relu", "runner": "CaskConvolution", "tactic": "0xbfffffffffffffff", "kernel": "tile_wide"}
    assert first.items() <= candidates[0].items()
    assert (len(shown["skipped"]), shown["operations"][0]["margin_percent"]) == (3, 50)
    rows = list(csv.DictReader(io.StringIO(tactics("show", DATA / "tensorrt10.log", "--csv").out)))
    assert [(row["op"], float(row["time_ms"])) for row in rows] == [(c["op"], c["time_ms"]) for c in candidates]


def test_csv_of_a_profile_has_its_rows_and_an_empty_one_says_why(tactics):
    assert "stem,layer,0.3,1" in tactics("show", DATA / "profile.json", "--csv").out
    assert "No tactics were timed" in tactics("show", DATA / "layers.json", "--csv").err


def test_text_stays_text(tactics, tmp_path):
    names = ["=1+1", "@sum", "-x", "a\x1b]0;title\x07", MARKUP]
    path = save(tmp_path / "a.json", *(tuned(name, {"-12": 1.0}) for name in names))
    rows = list(csv.DictReader(io.StringIO(tactics("show", path, "--csv").out)))
    assert [row["op"] for row in rows] == ["'=1+1", "'@sum", "'-x", r"a\x1b]0;title\x07", MARKUP]
    assert rows[0]["tactic"] == "-12"
    out = tactics("show", path).out
    assert MARKUP in out
    assert "\x1b" not in out


def test_skips_with_one_cause_are_one_finding(tactics, tmp_path):
    operations = [tuned(name, {"x": 1.0, "half": 2.0}) for name in "ab"]
    for snr, operation in zip((31.5, 9.0), operations, strict=True):
        operation.candidates[1].skipped = f"reaches {snr} dB"
    out = tactics("show", save(tmp_path / "a.json", *operations)).out
    assert "- The search skipped half 2 times, for example: reaches 31.5 dB.\n" in out


def test_a_search_is_set_against_the_libraries(tactics, tmp_path):
    out = tactics("show", DATA / "tactics_v1.json").out
    assert "In vocoder at 1 x 862, the choice is 2.5 times as fast as the best library, cuDNN" in out
    assert "(spread 0.8%, workspace 4 KiB, 57.5 dB)" in out
    beaten = save(tmp_path / "a.json", tuned("a", {"ours": 2.0, "theirs": 1.0}, chosen="ours"))
    assert "theirs was faster, at 1 ms, than the choice, ours, at 2 ms" in tactics("show", beaten).out
    untuned = save(tmp_path / "b.json", tuned("a", {"default": None}, chosen="default"))
    assert "Run `trtwave tune`" in tactics("show", untuned).out


def test_json_is_valid_in_any_locale(tmp_path, monkeypatch):
    out = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", out)
    assert main(["tactics", "show", str(save(tmp_path / "a.json", tuned("é卷积🙂", {"x": 1.0}))), "--json"]) == 0
    assert json.loads(out.buffer.getvalue())["candidates"][0]["op"] == "é卷积🙂"


def test_an_id_is_shown_as_the_log_spells_it(tactics):
    assert "-4611686018427387905" in tactics("show", DATA / "tensorrt5.log").out


def test_a_library_timed_beside_our_kernels_is_named_by_what_it_ran(tactics, tmp_path):
    operation = tuned("layer", {"x": 1.0})
    operation.candidates.append(Candidate("nchw", "cuDNN", "three convolutions", time_ms=2.0))
    assert "cuDNN (three convolutions)" in tactics("show", save(tmp_path / "a.json", operation)).out


def test_a_tuned_engine_says_what_choosing_by_shape_gains(tactics, tmp_path):
    shapes = {64: {"narrow": 1.0, "wide": 2.0}, 862: {"narrow": 6.0, "wide": 5.0}}
    path = save(tmp_path / "a.json", *(tuned("v", times, spread=0.02, frames=n) for n, times in shapes.items()))
    out = tactics("show", path).out
    assert "The best single tactic, narrow, would take up to 20% more time, in v at 1 x 862." in out
    assert "narrow  (spread 2.0%)" in out


def test_one_table_gives_each_shapes_choice_runner_up_margin_and_error(tactics):
    assert table(tactics("show", DATA / "tactics_v1.json").out, "Shape") == [
        ["Shape", "Chosen", "Time", "Runner-up", "Margin", "SNR (dB)"],
        ["vocoder at 1 x 862", "wide", "6 ms", "narrow", "+25.0%", "57.5"],
    ]
