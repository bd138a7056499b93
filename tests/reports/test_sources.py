"""However a source was saved, it reads the same; however it was damaged, nothing crashes."""

import gzip
import io
import json
import random
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reports.support import DATA, SAMPLES, read, save, tuned
from trtwave.errors import InputError
from trtwave.reports import export, listing
from trtwave.reports.diff import compare
from trtwave.reports.html.charts import comparison_chart, source_charts
from trtwave.reports.html.evidence import Evidence
from trtwave.reports.sources import read_sources
from trtwave.reports.tables import comparison_table

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16, cut": lambda text: gzip.compress(text.encode("utf-16"))[:-4],
    "markdown": lambda text: f"My [log](here):\n\n```text\n{text}```\nAny idea?\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
PREFIXES = [
    "[01/02/2030-10:00:{n}] [V] [TRT] ",
    "[TensorRT] VERBOSE: ",
    "DEBUG: [Torch-TensorRT TorchScript Conversion Context] - ",
    "2030-01-02 10:00:00.{n} [V:onnxruntime:Default, provider.h:84 log] [2030-01-02 10:00:00 VERBOSE] ",
    "I0102 10:00:00.{n} 1 logging.cc:52] ",
    "0:00:01.{n} DEBUG nvinfer gstnvinfer.cpp:640:logger:<primary> NvDsInferContext[UID 1]: ",
    "\x1b[38;5;13m[V] \x1b[0m",
    "#12 {n}.5 ",
    "> ",
]


def content(record):
    """All but the numbers of the lines."""
    for operation in record.operations:
        operation.candidates = [msgspec.structs.replace(candidate, line=None) for candidate in operation.candidates]
    return record


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, form):
    for sample in SAMPLES:
        (tmp_path / "saved").write_bytes(SAVED[form](sample.read_text()))
        assert content(read(tmp_path / "saved")) == content(read(sample)), sample.name


@pytest.mark.parametrize("prefix", PREFIXES)
def test_every_prefix_reads_the_same(tmp_path, prefix):
    for sample in (sample for sample in SAMPLES if sample.suffix != ".json"):
        lines = sample.read_text().splitlines(keepends=True)
        (tmp_path / "log").write_text("".join(prefix.format(n=n) + line for n, line in enumerate(lines)))
        assert read(tmp_path / "log") == read(sample), sample.name


def test_lines_are_whole_and_numbered_across_blocks_and_long_lines(tmp_path):
    padding = "x" * 700_000 + "\n" + "chatter\n" * 7_700
    (tmp_path / "log").write_text(padding + (DATA / "tensorrt10.log").read_text())
    record = read(tmp_path / "log")
    assert record.operations[0].candidates[1].line == 7_701 + 11
    assert content(record) == content(read(DATA / "tensorrt10.log"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"Dear diary, my tactic: time heals.\n", "holds no tactics or timings"),
        (b'{"Layers": 3}', "holds no tactics or timings"),
        (b'[{"a": ' * 20_000 + b'"averageMs":', "holds no tactics or timings"),
        (random.Random(0).randbytes(5000), "is not text"),
        (b"\x1f\x8b not gzip", "is empty"),
        (None, "No such file"),
    ],
    ids=["empty", "prose", "other json", "deep json", "binary", "bad gzip", "missing"],
)
def test_a_file_of_no_known_format_gets_one_line(tactics, tmp_path, data, message):
    if data is not None:
        (tmp_path / "file").write_bytes(data)
    printed = tactics("show", tmp_path / "file", status=2)
    [line] = printed.err.splitlines()
    assert message in line
    assert "Expected a bundle" in line
    assert not printed.out


def test_an_engines_folder_is_a_source_and_an_empty_one_is_not(tactics, tmp_path):
    assert "holds no tactics.json" in tactics("show", tmp_path, status=2).err
    save(tmp_path / "tactics.json", tuned("a", {"x": 1.0}))
    assert read(tmp_path).operations[0].name == "a"


@pytest.mark.parametrize(
    "piece",
    [
        "Tactic Name: ",
        "Timing Runner: (",
        "Layer(a): ",
        "1",
        " ",
        ") from ",
        "(foreignNode) <,",
        "a [",
        "1% ",
        '"',
        "[V]",
    ],
)
def test_no_line_takes_long(tmp_path, piece):
    """With a pattern that backtracks without bound, this would not end."""
    starts = ["", "Adding reformat layer: Reformatted ", "Duration us ", "a, LayerType: b, ", "Autotuning op "]
    opened = "".join((DATA / name).read_text() for name in ("nvprof.txt", "ncu.txt", "ncu.csv", "nsys.csv"))
    (tmp_path / "log").write_text(opened + "".join(start + piece * 20_000 + "\n" for start in starts))
    assert read_sources(str(tmp_path / "log"))[-1].record.layers


SCRAPS = [
    b"",
    b"\n",
    b"0",
    b"-1",
    b"inf",
    b"nan",
    b"1e999",
    b"9" * 30,
    b",",
    b'"',
    b"\0",
    b"\xff",
    b"(",
    b" ",
    b"\xc2\xb2",
]


@st.composite
def damaged(draw):
    data = b"".join(path.read_bytes() for path in draw(st.lists(st.sampled_from(SAMPLES), min_size=1, max_size=2)))
    chance = draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(0, 30))):
        start = chance.randrange(len(data) + 1)
        elsewhere = chance.randrange(len(data) + 1)
        scrap = chance.choice([*SCRAPS, data[elsewhere : elsewhere + 200]])
        data = data[:start] + scrap + data[start + chance.choice([0, 1, 3, 100]) :]
    return data[chance.choice([0, 0, chance.randrange(len(data) + 1)]) : chance.choice([None, chance.randrange(9999)])]


@settings(max_examples=150)
@given(damaged(), st.sampled_from(SAMPLES))
def test_damage_never_crashes(tmp_path_factory, data, other):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data)
    sources = []
    with suppress(InputError):
        sources = read_sources(str(path))
    out = io.StringIO()
    export.write_json(sources, out)
    assert all(0 <= candidate["time_ms"] < 1e30 for candidate in json.loads(out.getvalue())["candidates"])
    export.write_csv(sources, out)
    for source in sources:
        assert list(listing.source_lines(source, everything=True))
        comparison = compare(read_sources(str(other))[0], source)
        assert list(listing.comparison_lines(comparison))
        export.comparison_json(comparison), comparison_chart(comparison), source_charts(source.record)
        evidence = Evidence({"A": comparison.a, "B": source}, [comparison])
        evidence.candidate_table({"B": source}), comparison_table(comparison, evidence.view)
        itself = compare(source, source)
        assert all(pair.verdict == "same" and not pair.lost_ms for pair in itself.pairs)
        assert itself.groups + itself.only_a + itself.only_b == []


def test_a_log_cut_at_any_line_gives_a_prefix_of_its_timings(tmp_path):
    def timings(path):
        return [(row.op, row.tactic, row.time_ms) for row in export.timings(read_sources(str(path))[0])]

    whole, lines = timings(DATA / "tensorrt10.log"), (DATA / "tensorrt10.log").read_text().splitlines(keepends=True)
    for count in range(1, len(lines)):
        (tmp_path / "cut").write_text("".join(lines[:count]))
        found = timings(tmp_path / "cut")
        assert found == whole[: len(found)]
