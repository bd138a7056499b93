"""The launch tables, the plans and the portable kernels, compiled for the CPU. test_kernels.py runs them on a GPU."""

import pytest

from tests.plugins.decoder import graphs
from tests.plugins.decoder.support import check

SMALL = {
    "paired blocks": lambda: graphs.hifigan(64, kernels=(3, 5), dilations=(1, 3)),
    "unpaired blocks": lambda: graphs.hifigan(20, (3,), (3, 5, 7), (1, 2), paired=False),
    "anti-aliased": lambda: graphs.bigvgan(48, (4,)),
    "codes, short audio": lambda: graphs.codec(64),
    "depthwise, noise": lambda: graphs.codec(96, (2, 2), depthwise=True),
    "norms, long audio": lambda: graphs.styled(20),
    "far taps": graphs.far_taps,
}


@pytest.mark.parametrize("name", SMALL)
def test_each_kind_of_decoder(on_host, name):
    check(on_host, SMALL[name](), (70, 2), min_snr=55)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(on_host, seed):
    check(on_host, graphs.random_graph(seed), (45, 12), min_snr=50)
