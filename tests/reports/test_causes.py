"""Each sentence that gives a cause, against the lines of the log that support it."""

import re
from itertools import permutations

import pytest

from trtwave.reports import verdicts, words
from trtwave.reports.diff import compare
from trtwave.reports.findings import findings
from trtwave.reports.sources import read_sources

HALF, PACKED, FLOAT = "Half(8,1)", "Half(4,1:2)", "Float(8,1)"
WINNER, OTHER = "0x1111111111111111", "0x2222222222222222"


def search(tensor, *lines):
    head = [f"*** Autotuning format combination: {tensor} -> {tensor} ***", "--- Timing Runner: conv (CaskConvolution)"]
    return [*head, *lines]


def timed(tactic, ms):
    return f"Tactic: {tactic} Time: {ms}"


def starved(tactic):
    return f"Tactic: {tactic} skipped. Scratch requested: 4096, available: 1024"


def engine(tactic, tensor):
    return f"Layer(CaskConvolution): conv, Tactic: {tactic}, x ({tensor}) -> y ({tensor})"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (search(HALF, timed(OTHER, 2), timed(WINNER, 3)), "B timed it at 3 ms (line 4)."),
        (search(HALF, timed(OTHER, 2), starved(WINNER)), "B skipped it (line 4): needs more workspace than the limit."),
        (search(HALF, timed(OTHER, 2)), "B never tried it."),
        (search(PACKED, timed(OTHER, 2)), "B runs this layer in another format, in which it did not try it."),
        (search(FLOAT, timed(OTHER, 2)), "B runs this layer in Float, not Half."),
        (
            [f"conv [{HALF} -> {HALF}] got cached result: CaskConvolution, tactic {OTHER}, 2 ms"],
            "B took its own choice from a timing cache.",
        ),
        (
            search(FLOAT, timed(OTHER, 2)) + search(PACKED, timed(WINNER, 2.5)) + search(HALF, timed(WINNER, 3)),
            "B timed it at 3 ms, in a format that it did not use (line 9).",
        ),
        (
            search(FLOAT, timed(OTHER, 2)) + search(HALF, starved(WINNER)),
            "B skipped it, in a format that it did not use (line 6): needs more workspace than the limit.",
        ),
        (
            search(FLOAT, timed(OTHER, 2)) + search(HALF, starved("7")),
            "B runs this layer in Float, having lacked the workspace for Half.",
        ),
        (
            search(FLOAT, timed(OTHER, 2)) + search(HALF, starved("7")) + search(PACKED, timed("8", 5)),
            "B runs this layer in Float, not Half.",
        ),
    ],
)
def test_why_the_slower_build_did_not_choose_the_faster_tactic(tactics, tmp_path, lines, cause):
    for name, log in (
        ("a", [*search(HALF, timed(WINNER, 1)), engine(WINNER, HALF)]),
        ("b", [*lines, engine(OTHER, FLOAT)]),
    ):
        (tmp_path / name).write_text("".join(f"[TRT] {line}\n" for line in log))
    assert f"CaskConvolution tactic {OTHER}. {cause}\n" in tactics("diff", tmp_path / "a", tmp_path / "b").out


@pytest.fixture(scope="module")
def logs(shared):
    """Each public TensorRT log's last build, with the log's lines."""
    paths = sorted((shared / "logs").glob("trt*.log"))
    return {path.name: (read_sources(str(path))[-1], path.read_text(errors="replace").split("\n")) for path in paths}


def test_a_timing_that_a_finding_quotes_stands_in_the_line_that_it_cites(logs, monkeypatch):
    monkeypatch.setattr(verdicts, "_MAX_REPEATS", 100)
    cited = 0
    for sides in permutations(logs.values(), 2):
        comparison = compare(sides[0][0], sides[1][0])
        pairs = {pair.name: pair for pair in comparison.pairs}
        for finding in verdicts.verdicts(comparison):
            if claim := re.search(r"\. ([AB]) timed it at ([\d.]+ .s).*?\(line (\d+)\)", finding.text):
                pair, cited = pairs[finding.about[0]], cited + 1
                winner, line = (
                    (pair.b if claim[1] == "A" else pair.a).choice,
                    sides[claim[1] == "B"][1][int(claim[3]) - 1],
                )
                assert (winner.kernel or winner.tactic) in line or winner.tactic in line
                assert claim[2] in [words.duration(float(number)) for number in re.findall(r"\d+\.\d+", line)]
    assert cited >= 10


def test_the_upgrade_timed_the_half_convolution_and_did_not_lack_workspace_for_it(logs):
    (a, _), (b, lines) = logs["trt10.14.1_trtexec.log"], logs["trt10.16.1_trtexec_h100.log"]
    comparison = compare(a, b)
    [pair] = (pair for pair in comparison.pairs if pair.name == "node_conv2d + node_relu")
    [finding] = (finding.text for finding in verdicts.verdicts(comparison) if finding.about == [pair.name])
    assert finding.endswith("B timed it at 5.568 us, in a format that it did not use (line 682).")
    assert all(f"Tactic: {pair.a.choice.tactic} Time: 0.00556765" in lines[number - 1] for number in (682, 748))
    searched = "\n".join(lines[560:1140])
    assert all(candidate.kernel not in searched for candidate in pair.only_a)


@pytest.mark.parametrize("name", ["trt10.14.1_trtexec.log", "trt10.16.1_trtexec_h100.log", "trt8.0.3_trtexec_fp16.log"])
def test_the_lack_of_workspace_is_counted_from_the_logs_own_lines(logs, name):
    source, lines = logs[name]
    needs = [
        int(need) for need in re.findall(r"(?:Scratch requested:|mem budget of \d+\. Need) (\d+)", "\n".join(lines))
    ]
    text = findings(source.record)[0].text
    assert f"{len(needs)} tactics could not be tried" in text
    assert f"The largest need was {words.size(max(needs))}" in text


def test_a_warm_cache_is_blamed_only_in_the_logs_that_loaded_one(logs):
    for name, (source, lines) in logs.items():
        blamed = any("as happens with a warm" in finding.text for finding in findings(source.record))
        assert blamed == (name in ("trt8.x_python_cache_load.log", "trt10.x_pluginv3_tactics.log"))
        assert not blamed or any(re.search(r"Loaded [1-9]\d* (bytes of )?timing cache", line) for line in lines)
    timings = [
        sum("Time: " in line for line in logs[f"trt8.x_python_cache_{use}.log"][1]) for use in ("load", "create")
    ]
    assert timings[0] < timings[1] / 4


def test_no_cause_is_given_for_a_time_that_changed_under_one_tactic(tactics, tmp_path):
    for name, ms in ("a", 1), ("b", 2):
        (tmp_path / name).write_text("\n".join([*search(HALF, timed(WINNER, ms)), engine(WINNER, HALF)]))
    out = tactics("diff", tmp_path / "a", tmp_path / "b").out
    assert "- The tactic is the same but its time differs in conv: 1 ms in A and 2 ms in B.\n" in out
