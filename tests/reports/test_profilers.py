import csv
import re

import pytest

from tests.reports.support import DATA, read
from trtwave.reports.findings import findings

GEMM = "void gemm<float, 2>(float*)"
KERNELS = {GEMM: (300, 4), "[CUDA memcpy HtoD]": (0.25, 2)}


def rows(record, kind):
    return {layer.name: (round(layer.time_ms, 9), layer.calls) for layer in record.layers if layer.kind == kind}


@pytest.mark.parametrize("name", ["nvprof.txt", "nvprof.csv", "nsys.txt", "nsys.csv"])
def test_summaries_give_the_gpus_time_and_leave_out_api_calls(name):
    record = read(DATA / name)
    assert rows(record, "kernel") == KERNELS
    assert rows(record, "range") == ({} if name == "nvprof.csv" else {"flow 3": (300, 2)})


@pytest.mark.parametrize("name", ["nvprof.txt", "nsys.txt", "ncu.txt", "torch.txt"])
def test_a_web_page_may_collapse_the_spaces(tmp_path, name):
    (tmp_path / name).write_text(re.sub(" +", " ", (DATA / name).read_text()))
    assert read(tmp_path / name) == read(DATA / name)


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize("name", ["nvprof.csv", "nsys.csv", "ncu.csv", "ncu_raw.csv"])
def test_a_spreadsheet_may_save_the_csv_again(tmp_path, name, delimiter):
    with (tmp_path / name).open("w") as out:
        rows = csv.reader((DATA / name).read_text().splitlines())
        csv.writer(out, delimiter=delimiter, lineterminator="\n\n").writerows([*row, "extra"] for row in rows)
    assert read(tmp_path / name) == read(DATA / name)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("name", ["nvprof.csv", "nsys.csv", "ncu.csv", "ncu_raw.csv"])
def test_a_spreadsheet_may_reorder_the_columns(tmp_path, name, delimiter):
    rows = list(csv.reader((DATA / name).read_text().splitlines()))
    for step in (1, -1):
        for first in range(len(rows[0])):
            with (tmp_path / name).open("w", newline="") as out:
                csv.writer(out, delimiter=delimiter).writerows((row[first:] + row[:first])[::step] for row in rows)
            assert read(tmp_path / name) == read(DATA / name), (step, first)


@pytest.mark.parametrize("case", [str.upper, str.lower, str.title])
@pytest.mark.parametrize(
    "name", ["nvprof.csv", "nvprof.txt", "nsys.csv", "nsys.txt", "ncu.csv", "ncu_raw.csv", "torch.txt"]
)
def test_a_header_may_be_in_any_case(tmp_path, name, case):
    text, count = re.subn(
        r".*(Time ?\(%\)|Process ID|Self CPU %).*", lambda line: case(line[0]), (DATA / name).read_text()
    )
    (tmp_path / name).write_text(text)
    assert count
    assert read(tmp_path / name) == read(DATA / name)


def test_the_upper_case_header_that_a_user_saved(shared):
    found = rows(read(shared / "cases" / "profiles" / "nsys_upper_case.csv"), "kernel")
    assert found == {
        "gemm_kernel<float, 4>(int)": (0.300125, 4),
        "gate kernel": (0.225125, 2),
        "copy_kernel": (0.3001, 1),
    }


def test_a_spreadsheet_may_keep_three_columns_in_any_order(tmp_path):
    (tmp_path / "trace.csv").write_text("Name,Duration (ns),Start (ns)\ncopy,2000,1\n")
    assert rows(read(tmp_path / "trace.csv"), "kernel") == {"copy": (0.002, 1)}


@pytest.mark.parametrize("prefix", ["job\tstep\t", "2026-01-02 03:04:05,678 "])
@pytest.mark.parametrize("name", ["nvprof.csv", "nsys.csv", "nsys.txt", "ncu.csv", "ncu_raw.csv"])
def test_a_loggers_prefix_is_not_taken_for_columns(tmp_path, name, prefix):
    (tmp_path / name).write_text("".join(f"{prefix}{line}\n" for line in (DATA / name).read_text().splitlines()))
    assert read(tmp_path / name) == read(DATA / name)


def test_nsys_boxes_and_traces(tmp_path):
    (tmp_path / "stats").write_text(
        "+----------+-----------------+-----------+------+\n"
        "| Time (%) | Total Time (ms) | Instances | Name |\n"
        "+----------+-----------------+-----------+------+\n"
        "|    100.0 |       1,000.500 |         2 | a b  |\n\n"
        "Start (ns),Duration (ns),GrdX,Name\n1,2000,,copy\n9,4000,,copy\n"
    )
    assert rows(read(tmp_path / "stats"), "kernel") == {"a b": (500.25, 2), "copy": (0.003, 2)}


@pytest.mark.parametrize("name", ["ncu.txt", "ncu.csv", "ncu_raw.csv"])
def test_nsight_compute_averages_launches_in_any_unit_and_locale(name):
    record = read(DATA / name)
    assert rows(record, "kernel") == {GEMM: (2.00025, 2)}
    assert (record.arch, record.layers[0].metrics) == ("sm_89", {"Memory": "41.50%", "Compute": "88.25%"})


def test_cudnn_samples_number_their_algorithms(tmp_path):
    listing = (
        "^^^^ CUDNN_STATUS_SUCCESS for Algo 6: 0.5 time requiring 64 memory\n"
        "^^^^ CUDNN_STATUS_SUCCESS for Algo 0: 0.75 time requiring 0 memory\n"
        "^^^^ CUDNN_STATUS_NOT_SUPPORTED for Algo 3: -1.000000 time requiring 0 memory\n"
    )
    guess = "Testing cudnnGetConvolutionForwardAlgorithm_v7 ...\n" + re.sub(r"0\.\d+", "-1.0", listing)
    (tmp_path / "log").write_text(guess + listing + listing.replace("64", "128") + listing)
    operations = read(tmp_path / "log").operations
    assert [(op.name, op.used) for op in operations] == [
        ("convolution 1", False),
        ("convolution 2", True),
        ("convolution 1", True),
    ]
    assert operations[0].choice.kernel == "CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD"
    assert operations[0].candidates[-1].skipped == "not supported"


def test_trtexecs_json():
    assert rows(read(DATA / "profile.json"), "layer") == {"stem": (0.3, 1), "head": (0.1, 1)}
    assert "takes 2.5 ms on the GPU (the median of 3 runs" in findings(read(DATA / "times.json"))[0].text
    [operation] = read(DATA / "layers.json").operations
    assert (operation.name, operation.choice.kernel, operation.used) == ("stem", "tile_narrow", True)


def test_cut_json_gives_its_whole_items_and_says_so(tmp_path):
    (tmp_path / "cut").write_text((DATA / "profile.json").read_text()[:-20])
    record = read(tmp_path / "cut")
    assert rows(record, "layer") == {"stem": (0.3, 1)}
    assert "cut or damaged from line 4" in record.notes[0]


def test_nvprofs_text_may_have_been_turned_into_csv(tmp_path):
    (tmp_path / "table.csv").write_text(
        "Time(%),Time,Calls,Avg,Min,Max,Name\n"
        f'99.96%,1.2000s,4,300.00ms,290.00ms,310.00ms,"{GEMM}"\n'
        "0.04%,500.00us,2,250.00us,250.00us,250.00us,[CUDA memcpy HtoD]\n"
    )
    assert rows(read(tmp_path / "table.csv"), "kernel") == KERNELS


def test_nsight_computes_summary_as_csv_has_no_id_and_counts_invocations(tmp_path):
    (tmp_path / "summary.csv").write_text(
        '"Process ID","Kernel Name","Grid Size","Invocations","Metric Name","Metric Unit","Minimum","Average"\n'
        '"7","gemm","(8, 1, 1)","3","Duration","us","900.00","1,000.00"\n'
        '"7","gemm","(8, 1, 1)","3","Achieved Occupancy","%","40.00","45.00"\n'
        '"7","gemm","(64, 1, 1)","1","Duration","ms","5.00","5.00"\n'
    )
    record = read(tmp_path / "summary.csv")
    assert (rows(record, "kernel"), record.layers[0].metrics) == ({"gemm": (2, 4)}, {"Occupancy": "45.00%"})


def test_nsys_counts_a_kernel_once_though_nested_ranges_each_list_it(tmp_path):
    whole = "Time (%),Total Time (ns),Instances,Name\n100.0,4000000,2,gemm\n\n"
    by_range = "NVTX Range,Kern Inst,Total Time (ns),Kernel Name\n:outer,2,4000000,gemm\n:inner,2,4000000,gemm\n\n"
    for text in whole + by_range, by_range + whole:
        (tmp_path / "stats").write_text(text)
        assert rows(read(tmp_path / "stats"), "kernel") == {"gemm": (2, 2)}
