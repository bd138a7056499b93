"""The compiled launcher and the cuda engine's builder, as far as they go without a GPU."""

import ctypes
import re
import subprocess

import msgspec
import pytest

from tests.support import STOCK_WIDTHS, random_model
from trtwave.backends.cuda.run import CHOICES, LIBRARY, Choice
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.core.gpu import gpus
from trtwave.core.toolchain import PLUGINS
from trtwave.models.native import launcher as declared
from trtwave.models.waveglow.cuda import launcher as own
from trtwave.models.waveglow.cuda.library import WaveGlowLibrary
from trtwave.models.waveglow.spec import Flow, WaveGlowSpec
from trtwave.tuning.record import Candidate, Operation, Record, read_record, write_record

STOCK = WaveGlowSpec(80, 256, 1024, 8, 256, 8, 3, tuple(map(Flow, STOCK_WIDTHS)))
STRUCTS = {
    "shape": own.Shape,
    "bytes": declared.Bytes,
    "model": own.Model,
    "stack_weights": own.StackWeights,
    "tactic": declared.Tactic,
    "flow": own.Flow,
    "denoiser": declared.Denoiser,
    "timing": declared.Timing,
}


@pytest.fixture(scope="module")
def hopper(launcher):
    return launcher(90)


def test_c_reads_a_segment_as_python_packs_it_and_python_reads_an_outcome(tmp_path):
    buffers = ", ".join(
        f".{name} = {{.data = (void*){i}, .row_stride = {i + 1}, .on_host = {i + 2}, .integer_bytes = {i + 3}}}"
        for name, i in (("mel", 1), ("z", 5), ("out", 9))
    )
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "trtwave/launcher.h"
        static const trtwave_segment segment = {{
            {buffers}, .seed = 13, .position = 14, .frames = 15, .skip = 16, .keep = 17, .sigma = 18, .denoise = 19}};
        static const trtwave_outcome outcome = {{.mel_low = -1, .mel_high = 2, .audio_finite = 1}};
        int main(void) {{ fwrite(&segment, sizeof segment, 1, stdout), fwrite(&outcome, sizeof outcome, 1, stdout); }}
    """)
    subprocess.run(["gcc", f"-I{PLUGINS / 'include'}", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    written = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert written == declared.segment_record(2).pack(*range(1, 20), 0) + declared.OUTCOME.pack(-1, 2, True)


def test_ctypes_and_a_c_compiler_agree_on_the_header():
    facts = [
        f"TRTWAVE_{name} == {getattr(declared, name)}"
        for name in ("ABI_VERSION", "FALLBACK_TACTIC", "GROWTH_ROWS", "MAX_TRANSFORM")
    ]
    facts.append(f"TRTWAVE_OUT_OF_MEMORY == {declared.OUT_OF_MEMORY}")
    for name, struct in STRUCTS.items():
        facts.append(f"sizeof(trtwave_{name}) == {ctypes.sizeof(struct)}")
        facts += [
            f"offsetof(trtwave_{name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_
        ]
    source = '#include "trtwave/launcher.h"\n' + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["gcc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", f"-I{PLUGINS / 'include'}", "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_kernels_compile_without_a_warning_or_a_serialised_product(hopper):
    assert "sm_90a" in hopper.log
    assert "code=compute_75" in hopper.log
    assert not re.search("warning|Performance Loss", hopper.log)


def test_no_kernel_spills_registers(launcher):
    """Each of these runs code of its own: wgmma, asynchronous copies, and copies through registers."""
    for arch in (90, 86, 75):
        kernels = re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores", launcher(arch).log)
        assert len(kernels) > 10
        assert [name for name, spilled in kernels if int(spilled)] == []


def test_the_library_needs_nothing_but_libc(hopper):
    needed = subprocess.run(["ldd", hopper.path], capture_output=True, text=True, check=True).stdout
    assert not re.search(r"libcuda|libstdc\+\+", needed)


def test_tactic_ids_are_those_that_records_hold(hopper):
    assert {tactic.id: (tactic.name, tactic.portable) for tactic in WaveGlowLibrary(hopper.path, STOCK).tactics()} == {
        1: ("mma_128x128", True),
        2: ("mma_128x128_two_stages", True),
        3: ("mma_128x256", False),
        4: ("mma_64x128", True),
        5: ("mma_128x128_fp16_partial", True),
        6: ("mma_fused", False),
        10: ("wgmma_fused", False),
        11: ("wgmma_fused_pair", False),
        12: ("wgmma_128x128", False),
        13: ("wgmma_128x128_pair", False),
        14: ("wgmma_128x256", False),
        15: ("wgmma_128x256_pair", False),
        16: ("wgmma_low_latency", False),
        17: ("wgmma_split", False),
    }


def test_the_memory_of_the_stock_model(hopper):
    library = WaveGlowLibrary(hopper.path, STOCK)
    assert 1.0e9 < library.bytes_needed("folded", 2048) < 1.6e9
    assert 0.15e9 < library.bytes_needed("low-memory", 2048) < 0.5e9


@pytest.fixture(scope="module")
def build(hopper, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    random_model(channels=8, layers=2, widths=(8, 6)).save(folder / "model.safetensors")
    command = ["build", folder / "model.safetensors", "--arch=sm_90", "--backend=cuda", "--max-shape=2x300"]
    return lambda *options: main([str(word) for word in (*command, *options)])


def record_choosing(tactic, path, arch="sm_90"):
    operations = [
        Operation("folded", [Candidate("1"), Candidate(tactic, time_ms=2.0, chosen=True)], batch=1, frames=300),
        Operation("low-memory", [Candidate("4", chosen=True)], batch=2, frames=64),
    ]
    write_record(Record("trtwave", gpu="NVIDIA H100", arch=arch, operations=operations), path)
    return path


def test_an_untuned_engine_says_so_and_a_replayed_record_replaces_it(build, tmp_path):
    assert build("-o", tmp_path / "b", "--no-tune") == 0
    bundle = Bundle.open(tmp_path / "b")
    engine = bundle.manifest.engines[-1]
    assert LIBRARY in engine.files
    assert (engine.traits.tuned_on, engine.traits.tactics_timed, engine.traits.native.abi) == (None, 0, 1)
    assert "trtwave tune" in read_record(bundle.path(engine, "tactics.json")).notes[0]

    record = record_choosing("12", tmp_path / "tactics.json")
    assert build("-o", tmp_path / "b", "--tactics", record) == 0
    bundle = Bundle.open(tmp_path / "b")
    (engine,) = (each for each in bundle.manifest.engines if each.backend == "cuda")
    assert (engine.traits.tuned_on, engine.traits.time_ms) == ("NVIDIA H100", 2.0)
    assert bundle.path(engine, "tactics.json").read_bytes() == record.read_bytes()
    choices = msgspec.json.decode(bundle.path(engine, CHOICES).read_bytes(), type=list[Choice])
    assert choices == [Choice(True, 300, 12), Choice(False, 129, 4)]


@pytest.mark.parametrize(("tactics", "mixed"), [(["4", "1"], False), (["4", "5"], True), (["4", "12"], True)])
def test_a_record_that_mixes_families_is_replayed_with_a_warning(build, tmp_path, capsys, tactics, mixed):
    operations = [
        Operation("folded", [Candidate(tactic, chosen=True)], batch=1, frames=frames)
        for tactic, frames in zip(tactics, (64, 300), strict=True)
    ]
    operations.append(Operation("low-memory", [Candidate("10", chosen=True)], batch=1, frames=64))
    write_record(Record("trtwave", arch="sm_90", operations=operations), tmp_path / "t.json")
    assert build("-o", tmp_path / "b", "--tactics", tmp_path / "t.json") == 0
    assert ("more than one family" in capsys.readouterr().err) == mixed


@pytest.mark.parametrize(
    ("tactic", "arch", "message"), [("99", "sm_90", "chooses tactic 99"), ("1", "sm_86", "was made for sm_86")]
)
def test_a_record_that_cannot_be_replayed_is_an_error(build, tmp_path, capsys, tactic, arch, message):
    assert build("-o", tmp_path / "b", "--tactics", record_choosing(tactic, tmp_path / "t.json", arch)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "b").exists()


def test_tuning_without_a_gpu_says_where_to_do_it(build, tmp_path, capsys):
    if gpus():
        pytest.skip("needs a machine without a GPU")
    build("-o", tmp_path / "b")
    assert main(["tune", str(tmp_path / "b")]) == 2
    assert "the machine that will serve" in capsys.readouterr().err
