import math

import pytest

from tests.reports.support import tuned
from trtwave.reports.html.charts import source_charts
from trtwave.tuning.record import Candidate, Layer, Operation, Record


def test_a_chart_keeps_one_unit_and_gives_calls_beside_totals():
    rows = [Layer("often", 0.05, 41, kind="kernel"), Layer("once", 0.004, 1, kind="kernel")]
    [chart] = source_charts(Record("nvprof", layers=rows))
    assert [row.marks[0].text for row in chart.rows] == ["2.05 ms in 41 calls", "0.004 ms in 1 call"]


def test_candidates_of_one_name_are_told_apart():
    candidates = [Candidate(str(id_), "Cask", "tile", time) for id_, time in [(1, 1.0), (2, 2.0), (2, 3.0)]]
    candidates[0].chosen = True
    [chart] = source_charts(Record("TensorRT", operations=[Operation("a", candidates)]))
    assert [row.label for row in chart.rows] == ["tile, id 1", "tile, id 2", "tile, id 2 #2"]


def test_dots_stand_where_the_ticks_say():
    operations = [tuned("a", {"x": 2.0, "y": 32.0}), tuned("b", {"x": 1.0, "y": 2.0})]
    chart = source_charts(Record("trtwave", operations=operations))[0]
    assert chart.ticks == ["1x", "2x", "4x", "8x", "16x"]
    assert [dot.size / math.log(16) for row in chart.rows for dot in row.marks] == pytest.approx([0, 1, 0, 0.25])


def test_a_long_chart_says_what_it_leaves_out():
    [chart] = source_charts(Record("nvprof", layers=[Layer(f"k{n}", n + 1.0) for n in range(30)]))
    assert (len(chart.rows), chart.rows[0].label) == (20, "k29")
    assert chart.caption.endswith("The first 20 of 30 are drawn.")
