import subprocess
import sys

import pytest

from tests.reports.support import DATA
from trtwave.errors import InputError
from trtwave.tuning.record import Candidate, Layer, decode_record, encode_record, read_record

VERSION_1 = DATA / "tactics_v1.json"


def test_a_version_1_record_opens():
    record = read_record(VERSION_1)
    assert (record.library, record.gpu, record.arch) == ("trtwave", "NVIDIA L4", "sm_89")
    [operation] = record.operations
    assert (operation.batch, operation.frames) == (1, 862)
    assert operation.choice == Candidate("wide", "trtwave", "layer", 6.0, 0.05, 4096, 57.5, chosen=True)
    assert operation.candidates[-1].skipped == "needs sm_90"
    assert record.layers == [Layer("flow 0", 0.5)]
    assert decode_record(encode_record(record)) == record


def test_the_one_node_of_an_older_record_is_read_and_never_written():
    record = decode_record(VERSION_1.read_text().replace('"batch"', '"node": "conv", "batch"'))
    assert record.operations[0].nodes == ["conv"]
    assert b'"node"' not in encode_record(record)


def test_fields_of_a_later_release_are_ignored():
    text = VERSION_1.read_text().replace('"library"', '"added": 1, "library"')
    assert decode_record(text) == read_record(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "Upgrade trtwave"),
        ("trtwave-tactics", "other", "its format is 'other'"),
        ("6.0", '"fast"', r"time_ms"),
        ("]\n}", "", "not a whole tactic record"),
    ],
)
def test_a_bad_record_is_refused_by_name(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"bad\.json: .*{message}"):
        read_record(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("trtwave.tuning.record", {"torch", "jinja2", "trtwave.reports.readers"}),
        ("trtwave.cli.tactics", {"torch", "tensorrt", "tensorrt_rtx", "jinja2"}),
    ],
)
def test_imports_are_light(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not unwanted & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
