"""The compiled launcher, as far as it goes without a GPU."""

import ctypes
import re
import subprocess
from dataclasses import replace

import pytest
from tests.plugins.hifigan.support import LARGE, SMALL

from tests.models.hifigan.support import TINY, V1, V2, V3, random_generator
from trtwave.core.toolchain import PLUGINS
from trtwave.errors import EngineError
from trtwave.models.hifigan.cuda import launcher
from trtwave.models.hifigan.cuda.library import HifiGanLibrary
from trtwave.models.hifigan.spec import Block, Stage
from trtwave.models.native.launcher import check

OUTSIDE = {
    "1025 input channels": replace(TINY, bands=1025),
    "2050 channels": replace(TINY, channels=2050),
    "4160 samples in a frame": replace(TINY, hop=4160, stages=(Stage(64, 64), Stage(65, 65))),
    "9 stages": replace(V1, hop=1, stages=(Stage(1, 1),) * 9),
    "5 residual blocks": replace(TINY, blocks=TINY.blocks[:1] * 5),
    "65 taps in conv_pre": replace(TINY, outer_kernel=65),
    "130 taps in an upsampler": replace(TINY, hop=2, stages=(Stage(2, 130),)),
    "258 steps": replace(TINY, blocks=(Block(5, (1, 129)),)),
}


@pytest.fixture(scope="module")
def hopper(compiled):
    return compiled(90)


def check_weights(hopper, spec, packed):
    functions = HifiGanLibrary(hopper.path, spec).functions
    check(functions, functions.trtwave_hifigan_check_weights(launcher.Shape.of(spec), launcher.Weights.of(packed)))


def test_ctypes_and_a_c_compiler_agree_on_the_header():
    facts = []
    for struct in (launcher.Stage, launcher.Block, launcher.Shape, launcher.Weights):
        name = f"trtwave_hifigan_{struct.__name__.lower()}"
        facts.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        facts += [f"offsetof({name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_]
    source = '#include "hifigan/hifigan.h"\n' + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    includes = f"-I{PLUGINS}", f"-I{PLUGINS / 'include'}"
    command = ["gcc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", *includes, "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_kernels_compile_without_a_warning_or_a_serialised_product(hopper):
    assert "sm_90a" in hopper.log
    assert not re.search("warning|Performance Loss", hopper.log)


def test_no_chain_spills_a_register(hopper):
    spills = re.findall(r"properties for \w*run_chains.*\n.* (\d+) bytes spill stores", hopper.log)
    assert set(spills) == {"0"}


def test_tactic_ids_are_those_that_records_hold(hopper):
    assert {tactic.id: (tactic.name, tactic.portable) for tactic in HifiGanLibrary(hopper.path, V1).tactics()} == {
        1: ("mma_unfused", True),
        2: ("mma_small", True),
        3: ("mma_large", True),
        10: ("wgmma_unfused", False),
        11: ("wgmma_small", False),
        12: ("wgmma_medium", False),
        13: ("wgmma_large", False),
    }


@pytest.mark.parametrize("name", SMALL)
def test_python_packs_what_the_launcher_expects(hopper, name):
    packed = HifiGanLibrary.pack(random_generator(SMALL[name]))
    check_weights(hopper, SMALL[name], packed)
    for key, array in packed.items():
        with pytest.raises(EngineError, match="not match the shape"):
            check_weights(hopper, SMALL[name], packed | {key: array[:-1]})


@pytest.mark.parametrize("what", OUTSIDE)
def test_python_and_the_launcher_give_the_same_reason_for_an_unsupported_model(hopper, what):
    reason = HifiGanLibrary.unsupported(OUTSIDE[what])
    assert reason.startswith(f"the model has {what}")
    with pytest.raises(EngineError, match=re.escape(reason)):
        check_weights(hopper, OUTSIDE[what], HifiGanLibrary.pack(random_generator()))


def test_the_published_sizes_are_supported():
    assert not any(map(HifiGanLibrary.unsupported, LARGE.values()))


@pytest.mark.parametrize(("spec", "gap"), [(V1, 4), (V3, 5), (LARGE["SpeechT5"], 7), (replace(V1, outer_kernel=11), 5)])
def test_the_gap_is_the_longest_reach_of_any_convolution(hopper, spec, gap):
    assert HifiGanLibrary(hopper.path, spec).gap == gap


@pytest.mark.parametrize(("spec", "last_width"), [(V1, 32), (V2, 8)], ids=["V1", "V2"])
def test_a_frame_takes_seven_unpadded_signals_and_its_audio(hopper, spec, last_width):
    library = HifiGanLibrary(hopper.path, spec)
    one, more = (library.bytes_needed(library.VARIANTS[0], rows) for rows in (1, 1001))
    assert (more - one) / 1000 == pytest.approx(256 * (7 * last_width * 2 + 2 * 4) + 80 * 4, rel=0.01)
