"""Write-ups that paste several runs, and a profiler's output that holds no timings."""

import pytest

from tests.reports.support import DATA, read
from trtwave.reports.sources import read_sources

TRTEXEC_PROFILE = "=== Profile (" + (DATA / "tensorrt10.log").read_text().partition("=== Profile (")[2]
CUDNN_SAMPLE = (
    "cudnnGetVersion() : 8902 , CUDNN_VERSION from cudnn.h : 8902 (8.9.2)\n" + (DATA / "cudnn.log").read_text()
)
PROFILES = [path for path in sorted(DATA.iterdir()) if not path.name.startswith(("tensorrt", "cudnn", "tactics"))]


def figures(record):
    return record.layers, record.runs_ms, [[c.time_ms for c in op.candidates] for op in record.operations]


@pytest.mark.parametrize(
    "text",
    [pytest.param(path.read_text(), id=path.name) for path in PROFILES]
    + [pytest.param(TRTEXEC_PROFILE, id="trtexec"), pytest.param(CUDNN_SAMPLE, id="cudnn")],
)
def test_each_run_is_a_source(tmp_path, text):
    (tmp_path / "one").write_text(text)
    (tmp_path / "two").write_text(f"Before\n{text}\nAfter\n{text}")
    runs = [figures(source.record) for source in read_sources(str(tmp_path / "two"))]
    assert runs == [figures(read(tmp_path / "one"))] * 2


def test_two_runs_of_nsys_keep_their_own_kernels(shared):
    runs = read_sources(str(shared / "cases" / "profiles" / "nsys_two_runs.txt"))
    assert [{layer.name: layer.time_ms for layer in run.record.layers} for run in runs] == [
        pytest.approx({"gate(float *)": 0.002, "only_in_run_1(float *)": 0.002}),
        pytest.approx({"gate(float *)": 0.4, "only_in_run_2(float *)": 0.4}),
    ]


@pytest.mark.parametrize(
    ("text", "which", "remedy"),
    [
        ("==PROF== Connected to process 7\n==ERROR== LaunchFailed", "line 2: a launch failed", "compute-sanitizer"),
        ("==7== Error: Application returned non-zero code 1", "a launch failed, or the program", "compute-sanitizer"),
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "no permission", "nsys profile"),
        ("==7== Profiling result:\nNo kernels were profiled.", "saw no kernel", "--target-processes"),
        ("SKIPPED: a.sqlite does not contain CUDA kernel data.", "saw no kernel", "uses the GPU"),
        ('==PROF== Profiling "gate" - 0: 0%....100% - 8 passes', "Nsight Compute's console", "ncu --import"),
        ("==7== NVPROF is profiling process 7, command: ./a", "nvprof's console", "--import-profile"),
        ("Generating '/tmp/nsys-report-1.qdstrm'\nGenerated:\n  a.nsys-rep", "Nsight Systems' console", "nsys stats"),
        ("   Start  Duration  Grid Size  Name\n1.5ms  2.0us  (1 1 1)  gate", "nvprof's trace", "--print-gpu-trace"),
        (
            "Start (ns),Duration (ns),Name,Result,Pid,Tid\n1,20,cudaMalloc,0,7,7",
            "calls on the CPU",
            "cuda_gpu_kern_sum",
        ),
        ("TIME (%),ELAPSED (NS),INSTANCES,NAME\n100,20,1,gate", "missing or renamed", "own output"),
        ("Time (%),Total Time (ns),Num Calls,Name\n100,20,1,cudaMalloc", "calls on the CPU", "cuda_gpu_kern_sum"),
    ],
)
def test_output_with_no_timings_says_what_it_is_and_what_to_run(tactics, tmp_path, text, which, remedy):
    (tmp_path / "out").write_text(text)
    [line] = tactics("show", tmp_path / "out", status=2).err.splitlines()
    assert which in line
    assert remedy in line


def test_a_failure_after_some_kernels_is_a_finding(tactics, tmp_path):
    (tmp_path / "out").write_text("==ERROR== LaunchFailed\n" + (DATA / "ncu.txt").read_text())
    assert "reports a failure in line 1, so kernels may be missing" in tactics("show", tmp_path / "out").out


def test_a_failed_launch_whose_metrics_are_not_numbers_is_an_error(tactics, tmp_path):
    (tmp_path / "out").write_text(
        "==ERROR== LaunchFailed\n  gate (8, 1, 1)x(128, 1, 1), Context 1, Stream 7\n    Duration  usecond  nan\n"
    )
    assert "a launch failed" in tactics("show", tmp_path / "out", status=2).err
