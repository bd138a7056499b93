"""Each interface is timed under the same conditions."""

import numpy as np

from tests.runtime.support import Echo, vocoder_on
from trtwave.bench import interfaces
from trtwave.bundle.shapes import Shape
from trtwave.models.workload import DEMO_MEL


def test_no_lone_caller_is_timed_after_tasks_have_contended_for_the_engine(tmp_path, monkeypatch):
    def turn(work):
        turns.append(work.func)
        return len(turns)

    turns, speech = [], np.load(DEMO_MEL)
    monkeypatch.setattr(interfaces, "_median_ms", turn)
    monkeypatch.setattr(interfaces, "_infer_seconds", lambda *_: 1.0)
    *rows, _ = interfaces.measure_interfaces(vocoder_on(Echo(gap=4)), tmp_path, speech, Shape(3, 40), np.array)
    assert [each is interfaces.tasks for each in turns] == [False] * 14 + [True] * 4
    assert [rows[0].name, rows[9].name] == ["From GPU tensors: a list", "From NumPy: a list"]
    assert [round(1 / row.share) for row in rows] == [*range(1, 8), 15, 16, *range(8, 15), 17, 18]
