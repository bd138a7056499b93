import pytest

from tests.reports.support import DATA, read
from trtwave.errors import InputError
from trtwave.reports.findings import findings
from trtwave.reports.sources import read_sources
from trtwave.reports.steps import engine_steps, engine_time
from trtwave.tuning.logs.tensorrt import read_log
from trtwave.tuning.record import NO_WORKSPACE, Layer

LOG_10 = (DATA / "tensorrt10.log").read_text()


def timings(record):
    return [
        (op.name, c.runner, c.tactic, c.kernel, c.time_ms)
        for op in record.operations
        for c in op.candidates
        if c.time_ms is not None
    ]


def engine(record):
    return {op.name: (op.choice.tactic, op.choice.time_ms) for op in record.operations if op.used}


def skips(record):
    return [(c.tactic, c.skipped, c.workspace_bytes) for op in record.operations for c in op.candidates if c.skipped]


@pytest.fixture
def parse(tmp_path):
    def run(text):
        (tmp_path / "build.log").write_text(text)
        return read(tmp_path / "build.log")

    return run


def test_version_5_has_numbered_runners_and_no_engine_list():
    record = read(DATA / "tensorrt5.log")
    assert len(timings(record)) == 6
    assert engine(record) == {"stem + relu": ("-4611686018427387905", 2.5), "head": ("1", 60.25), "scores": ("0", None)}
    assert skips(record) == [("2", NO_WORKSPACE, 5_000_000)]
    assert record.workspace_limit_bytes == 2**21
    assert "does not list the finished engine" in record.notes[0]


def test_version_7_names_a_kernel_on_the_line_before_its_time():
    record = read(DATA / "tensorrt7.log")
    assert timings(record)[2:] == [
        ("stem", "CaskConvolution", "-4611686018427387905", "tile_wide", 12),
        ("stem", "CaskConvolution", "4611686018427387905", "tile_narrow", 14),
        ("stem", "CudaConvolution", "1", None, 10),
        ("stem", "CudaConvolution", "62", None, 11),
    ]
    assert engine(record) == {"stem": ("1", 10)}
    assert [reason for _, reason, _ in skips(record)] == ["not valid", NO_WORKSPACE, "no valid tactics"]


def test_version_8_with_trtexecs_summary():
    record = read(DATA / "tensorrt8.log")
    assert [kernel for *_, kernel, _ in timings(record)] == ["tile_wide", "tile_narrow"]
    assert (record.version, record.workspace_limit_bytes, record.runs_ms) == ("8.0.3", 2**29, [0.32])
    assert record.layers == [Layer("stem + relu", 0.31)]
    assert skips(record) == [("9", "ran out of GPU memory", 700_000_000)]


def test_the_final_choice_is_the_engines_format_and_not_the_fastest():
    record = read(DATA / "tensorrt10.log")
    assert engine(record) == {
        "stem + relu": ("0xbfffffffffffffff", 0.025),
        "{ForeignNode[mix...gate]}": ("0x0000000000000000", 0),
        "mix_1": ("12", 0.01),
        "gate": ("5", 0.004),
        "Optimizer Reformat(x -> <out>)": ("0x00000000000003e8", 0.002),
    }
    assert engine_time(engine_steps(record)) == pytest.approx(0.041)
    assert (record.version, record.gpu, record.arch) == ("10.14.1", "NVIDIA L4", "sm_89")
    assert record.layers == [Layer("stem + relu", 0.02625), Layer("mix_myl0_1", 0.014)]


def test_tables_are_read_by_their_headers():
    rows = [timing for timing in timings(read(DATA / "tensorrt10.log")) if timing[0] in ("mix_1", "gate")]
    assert [row[2:] for row in rows] == [
        ("12", "gemm<64, 32>", 0.01),
        ("3", "gemm_small", 0.0101),
        ("5", "gate_fused", 0.004),
    ]


def test_tables_need_no_foreign_node_mark(parse):
    assert parse(LOG_10.replace("(foreignNode)", "")) == read(DATA / "tensorrt10.log")


def test_a_cached_result_gets_the_kernel_that_its_hash_had():
    cached = read(DATA / "tensorrt10.log").operations[-1]
    assert (cached.name, cached.signature) == ("stem + relu", "Half(64,1:8,8,1) -> Half(128,1:8,16,2)")
    assert (cached.choice.origin, cached.choice.kernel, cached.used) == ("cached", "tile_wide", False)


def test_a_starved_build_is_a_finding():
    record = read(DATA / "tensorrt10.log")
    assert [need for _, reason, need in skips(record) if reason == NO_WORKSPACE] == [3_000_000, 80_000]
    assert "The limit is 1 KiB, which looks like a mistake" in findings(record)[0].text
    assert "--memPoolSize=workspace:3," in findings(record)[0].text


def test_what_a_logger_appends_is_not_part_of_a_name(parse):
    record = parse(LOG_10.replace("\n", " [provider.h:88 Logger::log]\n"))
    assert timings(record) == timings(read(DATA / "tensorrt10.log"))
    assert engine(record) == engine(read(DATA / "tensorrt10.log"))


def test_detailed_verbosity_lists_the_engine_in_another_syntax(parse):
    layers = (
        "Name: stem + relu, LayerType: CaskConvolution, TacticName: tile_wide, TacticValue: 0xbfffffffffffffff\n"
        "Name: mix_1_myl0_1, LayerType: gemm, Inputs: [], TacticName: gemm_large, StreamId: 0\n"
        "Name: gate_myl0_2, LayerType: kgen, Inputs: [], TacticName: gate_fused, StreamId: 0\n"
    )
    record = parse(LOG_10.partition("Engine Layer")[0] + layers * 2)
    assert sum(operation.used for operation in record.operations) == 3
    assert engine(record) == {
        "stem + relu": ("0xbfffffffffffffff", 0.02),
        "gate": ("5", 0.004),
        "mix_1_myl0_1": ("", None),
    }


def test_a_time_that_is_cut_short_does_not_win(parse):
    record = parse((DATA / "tensorrt7.log").read_text().partition("Tactic: 62 time 11")[0] + "Tactic: 62 time 1")
    assert record.operations[-1].choice is None
    assert "stops before the build ends" in record.notes[0]
    assert "mix_1" not in {name for name, *_ in timings(parse(LOG_10.partition("00000, 1.00000")[0]))}


def test_each_build_in_a_file_is_a_source(tmp_path):
    parts = ["tensorrt7.log", "tensorrt7.log", "tensorrt5.log", "tensorrt10.log"]
    path = tmp_path / "all.log"
    path.write_text("".join((DATA / part).read_text() for part in parts))
    sources = read_sources(str(path))
    assert [timings(source.record) for source in sources] == [timings(read(DATA / part)) for part in parts]
    assert read_sources(f"{path}#3") == [sources[2]]
    assert read_log(path) == sources[-1].record
    with pytest.raises(InputError, match="no build, engine or run #5: it holds 4"):
        read_sources(f"{path}#5")


@pytest.mark.parametrize(
    ("log", "finding"),
    [
        ("[I] [TRT] Engine generation completed in 9 seconds.", "only in a verbose log"),
        ("Layer(Shuffle): a, Tactic: 0, x[Float(1)] -> y[Float(1)]", "No tactics were timed in this source. A warm"),
        ("[W] In JIT build, strongly typed\nLayer(Myelin): a, Tactic: 0x0, x -> y", "TensorRT-RTX chooses"),
        (
            "a [Half(1) -> Half(1)] got cached result: Scale, tactic 0x0, 1 ms\nLayer(Scale): a, Tactic: 0, ",
            "Nothing was",
        ),
        ("[TRT] [E] Internal Error (Could not find any implementation for node a + b.)", "implementation for a + b."),
        ("[E] Error Code: 9: Skipping tactic 0x1f due to exception no sm_90", "skipped tactic 31: exception no sm_90."),
    ],
)
def test_a_build_that_timed_nothing_says_why(parse, log, finding):
    assert finding in " ".join(each.text for each in findings(parse(log)))


@pytest.mark.parametrize("size", [600, 600 * 2**20])
def test_a_tactic_that_the_gpu_had_no_room_for_is_sized_in_mib_before_version_10(parse, size):
    record = parse(
        "[W] [TRT] Tactic Device request: 600MB Available: 300MB. Device memory is insufficient to use tactic.\n"
        f"[W] [TRT] Skipping tactic 3 due to insufficient memory on requested size of {size} detected for tactic 4.\n"
    )
    assert skips(record) == [("4", "ran out of GPU memory", 600 * 2**20)]


def test_an_engine_with_several_profiles_says_that_its_sums_cover_them_all(parse):
    layer = "Layer(Scale): a{}, Tactic: 0, x[Float(1)] -> y[Float(1)]\n"
    assert not parse(layer.format("")).notes
    [note] = parse(layer.format("") + layer.format(" [profile 1]") + layer.format(" [profile 2]")).notes
    assert "3 optimization profiles" in note


@pytest.mark.parametrize(
    ("version", "advice"),
    [
        ("v8203", "--workspace=96, which is in MiB."),
        ("v8401", "--memPoolSize=workspace:96, which is in MiB."),
        ("v101401", "--memPoolSize=workspace:96, which is in MiB."),
        ("", "--memPoolSize=workspace:96, which is in MiB (--workspace=96 before TensorRT 8.4)."),
    ],
)
def test_advice_on_the_workspace_is_in_the_flags_of_the_logs_version(parse, version, advice):
    record = parse(f"[TensorRT {version}]\nTactic: 4 skipped. Scratch requested: 100000000, available: 16777216\n")
    assert findings(record)[-1].text.endswith(advice)


def test_a_layer_is_traced_to_its_onnx_nodes_and_a_helper_to_the_layer_before_it(parse):
    record = parse(
        "Registering layer: gemm for ONNX node: gemm\nRegistering layer: gemm_1 for ONNX node: gemm\n"
        "Registering layer: gemm_1_2 for ONNX node: gemm_1\nRegistering layer: relu for ONNX node: relu\n"
        "ForeignNode {ForeignNode[w...cast]} metadata: [ONNX Layer: softmax]\x1f[ONNX Layer: argmax]\n"
        "Layer(PointWiseV2): PWN(gemm_1 + relu), Tactic: 0x1, \n"
        "Layer(CaskGemm): gemm_1_2, Tactic: 0x1, \n"
        "Layer(Scale): (Unnamed Layer* 9) [ElementWise], Tactic: 0x1, \n"
        "Layer(Myelin): {ForeignNode[w...cast]}, Tactic: 0x0, \n"
    )
    assert [op.nodes for op in record.operations] == [["gemm", "relu"], ["gemm_1"], ["gemm_1"], ["softmax", "argmax"]]
