"""The compiled engine, as far as it goes without a GPU."""

import re
import subprocess

import numpy as np
import pytest

from tests.plugins.decoder import graphs
from tests.plugins.decoder.support import library_of
from trtwave.core.toolchain import PLUGINS
from trtwave.errors import EngineError, InputError
from trtwave.lowering import pack, steps
from trtwave.models.decoder.library import DecoderLibrary

HOPPER_BYTES, TURING_BYTES = 227 << 10, 64 << 10
UNFUSED, LARGE, PORTABLE_LARGE = 10, 13, 3


@pytest.fixture(scope="module")
def hopper(compiled):
    return compiled(90)


@pytest.fixture(scope="module")
def v1(hopper):
    return library_of(hopper.path, graphs.hifigan(512, (8, 8, 2, 2)))[0]


def test_python_and_a_c_compiler_agree_on_the_header():
    numbers = {
        "TABLE_VERSION": pack.TABLE_VERSION,
        "MAX_TERMS": steps.MAX_TERMS,
        "MAX_LANES": steps.MAX_LANES,
        "NONE": pack.NONE,
        **{kind.name: kind.value for kind in steps.Kind},
        **{(name or "identity").upper(): index for index, name in enumerate(pack.FUNCTIONS)},
        **{name.replace("constant", "zeros").upper(): index for index, name in enumerate(pack.MODES)},
    }
    facts = "".join(f'_Static_assert(TRTWAVE_{name} == {number}, "{name}");\n' for name, number in numbers.items())
    includes = f"-I{PLUGINS}", f"-I{PLUGINS / 'include'}"
    command = ["gcc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", *includes, "-xc", "-"]
    done = subprocess.run(command, input=f'#include "decoder/decoder.h"\n{facts}', capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_kernels_compile_without_a_warning_or_a_serialised_product(hopper):
    assert "sm_90a" in hopper.log
    assert not re.search("warning|Performance Loss", hopper.log)


def test_no_plain_chain_spills_a_register(hopper):
    spills = re.findall(r"properties for \w*run_chains\w*LinksE0E.*\n.* (\d+) bytes spill stores", hopper.log)
    assert set(spills) == {"0"}


def test_tactic_ids_are_those_that_records_hold(v1):
    assert {tactic.id: (tactic.name, tactic.portable) for tactic in v1.tactics()} == {
        1: ("mma_unfused", True),
        2: ("mma_small", True),
        3: ("mma_large", True),
        10: ("wgmma_unfused", False),
        11: ("wgmma_small", False),
        12: ("wgmma_medium", False),
        13: ("wgmma_large", False),
    }


def test_blocks_run_side_by_side_and_fused_where_they_fit(v1):
    ends = 5  # The input, the first and the last convolution, the copy out, and the mean for the widest upsampler.
    assert v1.launches(UNFUSED, HOPPER_BYTES) == ends + 4 * (1 + 6)
    assert v1.launches(LARGE, HOPPER_BYTES) == ends + (1 + 3) + (1 + 3) + (1 + 2) + (1 + 1)
    assert v1.launches(PORTABLE_LARGE, TURING_BYTES) == ends + 2 * (1 + 6) + 2 * (1 + 3)


@pytest.mark.parametrize(("depthwise", "steps"), [(False, 6), (True, 7)])
def test_snake_and_depthwise_taps_are_fused_into_chains(hopper, depthwise, steps):
    """A stage is two chains, since its last unit's taps lie too far apart for a halo."""
    library, _ = library_of(hopper.path, graphs.codec(128, (2,), depthwise))
    assert library.launches(UNFUSED, HOPPER_BYTES) - library.launches(LARGE, HOPPER_BYTES) == steps - 2


def test_a_unit_of_384_channels_is_one_launch(hopper):
    library, _ = library_of(hopper.path, graphs.codec(768, (2,)))
    assert library.launches(UNFUSED, HOPPER_BYTES) - library.launches(LARGE, HOPPER_BYTES) == 3


def test_separable_units_are_one_chain_whatever_their_activations(hopper):
    library, _ = library_of(hopper.path, graphs.separable(44))
    assert library.launches(UNFUSED, HOPPER_BYTES) - library.launches(LARGE, HOPPER_BYTES) == 3


def test_a_frame_takes_at_most_ten_signals_and_its_audio(v1):
    one, more = (v1.bytes_needed(v1.VARIANTS[0], rows) for rows in (1, 1001))
    assert 7 < ((more - one) / 1000 - 256 * 2 * 4) / (256 * 32 * 2) < 10.1


@pytest.mark.parametrize(
    ("change", "reason"), [(lambda table: table[:-4], "cut short"), (lambda table: table + 1, "another version")]
)
def test_a_damaged_table_is_refused(hopper, change, reason):
    library, packed = library_of(hopper.path, graphs.far_taps())
    with pytest.raises(EngineError, match=reason):
        DecoderLibrary(hopper.path, library.spec, None, packed | {"table": change(packed["table"])}).rows([1])


def test_a_weight_beyond_fp16_is_named(hopper):
    graph = graphs.far_taps()
    graph.ops[0].weight[0] = np.float32(1e5)
    with pytest.raises(InputError, match=r"a weight of conv0 .* --precision fp32"):
        library_of(hopper.path, graph)
