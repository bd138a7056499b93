"""The voice agent, and the code in the runtime's pages."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import soundfile

import trtwave
from tests.runtime.support import Echo, vocoder_on

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.filterwarnings("ignore::trtwave.errors.TrtwaveWarning")


def test_the_voice_agent_answers_its_callers_and_stops_for_the_one_who_interrupts(deep_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["voice_agent.py", str(deep_bundle), str(tmp_path)])
    runpy.run_path(ROOT / "examples/voice_agent.py", run_name="__main__")
    heard = {path.stem: soundfile.info(path) for path in tmp_path.iterdir()}
    assert {(each.samplerate, each.subtype) for each in heard.values()} == {(8000, "ULAW")}
    lengths = {"brief": round(40 * 256 * 8000 / 22050), "patient": round(120 * 256 * 8000 / 22050), "impatient": 160}
    assert {name: each.frames for name, each in heard.items()} == lengths


@pytest.mark.parametrize("page", ["runtime.md", "streams.md"])
def test_the_documented_code_runs(page, monkeypatch):
    engine, names = Echo(gap=4), {}
    monkeypatch.setattr(trtwave, "load", lambda bundle: vocoder_on(engine), raising=False)
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        exec(code, names)
    assert len(engine.groups) >= 3
