"""What carries every model's segments within a memory limit, and keeps its kernels from hanging."""

import subprocess
from pathlib import Path

import pytest

from trtwave.core.gpu import find_gpu
from trtwave.core.toolchain import PLUGINS, find_toolchain

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def staged(launcher, tmp_path_factory):
    """Makes calls, each of a room and some lengths, and gives the figures of each. AddressSanitizer watches."""
    program = tmp_path_factory.mktemp("staging") / "program"
    command = [
        find_toolchain().nvcc,
        "-std=c++17",
        "--cudart=none",
        "-Xcompiler=-fsanitize=address,-fsanitize=alignment",
    ]
    command += [f"-I{PLUGINS}", f"-I{PLUGINS / 'include'}", HERE / "staging_on_the_host.cpp", "-o", program]
    subprocess.run(command, check=True)

    def run(calls):
        lines = "".join(f"{room} {len(lengths)} {' '.join(map(str, lengths))}\n" for room, lengths in calls)
        done = subprocess.run(
            program, input=lines, capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"}
        )
        assert (done.returncode, done.stderr) == (0, "")
        return [list(map(int, line.split())) for line in done.stdout.splitlines()]

    return run


def test_staging_never_outgrows_the_bytes_that_a_memory_limit_counts(staged):
    """Neither by growing ahead of need, nor with many short segments, nor in several parcels."""
    calls = [(1024, [900]), (1024, [1000]), (1024, [1024]), (1024, [1] * 512), (2048, [1] * 1024), (2048, [2048])]
    calls += [(120_000, [29_999] * 4)]
    for (room, _), (rows, allocated, counted, wrong, *_) in zip(calls, staged(calls), strict=True):
        assert rows <= room
        assert 0 < allocated <= counted
        assert not wrong


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([999] * 50, [50]),
        ([999] * 60, [30, 30]),
        ([999] * 240, [60] * 4),
        ([200_000], [1]),
        ([200_000, 5, 5, 5], [4]),
        ([5, 5, 200_000], [3]),
        ([100_001, 50_001, 25_001, 25_001, 3], [1, 1, 3]),
    ],
)
def test_many_bytes_go_in_parcels_of_which_none_is_small(staged, lengths, expected):
    """A frame has 148 bytes, so 28,000 make a parcel."""
    ((_, _, _, wrong, *parcels),) = staged([(1 << 18, lengths)])
    assert (wrong, parcels) == (0, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("wait", ["counter", "barrier"])
def test_a_wait_that_would_never_end_traps(wait):
    if find_gpu().arch != 90:
        pytest.skip("needs sm_90")
    flags = ["-DTRTWAVE_TICK_BITS=26"]
    program = find_toolchain(90).build([HERE / "endless_wait.cu"], 90, flags=flags, executable=True).path
    done = subprocess.run([program, wait], capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout.strip() == "cudaErrorLaunchFailure"
