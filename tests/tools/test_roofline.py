"""The roofline that chooses an untuned engine's portable tactic."""

import re
import subprocess
from pathlib import Path

import pytest

from trtwave.core.toolchain import PLUGINS, find_toolchain

ROOT = Path(__file__).parents[2]


def test_it_counts_a_stock_layer_and_the_docs_hold_its_table(launcher, tmp_path):
    command = [find_toolchain().nvcc, "-std=c++17", "--cudart=none", f"-I{PLUGINS}", ROOT / "tools/roofline.cpp"]
    subprocess.run([*command, "-o", tmp_path / "roofline"], check=True)
    printed = subprocess.run(tmp_path / "roofline", capture_output=True, text=True, check=True).stdout
    first, _, *table = printed.splitlines()

    products = 862 * 32 * (512 * (320 + 3 * 256) + 264 * 256)
    x, conditioning = 862 * 32 * 256 * 2, 32 * 320 * 512 * 2
    counted = [862, 2 * products / 1e9, (5 * x + conditioning) / 1e6, (2 * x + conditioning) / 1e6]
    assert list(map(int, re.findall(r"\d+", first))) == pytest.approx(counted, abs=0.5)
    assert len(table) == 5
    assert "\n".join(table) in (ROOT / "docs/performance.md").read_text()
