"""Codes in device memory are read as the integers that they are."""

import numpy as np
import pytest
import torch

from tests.plugins.decoder.graphs import SMALL
from tests.plugins.decoder.support import opened, random_inputs, run, segment_of
from trtwave.models.native.launcher import FALLBACK_TACTIC
from trtwave.models.segment import DeviceBuffer


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("name", ["codes, short audio", "paired blocks"])
def test_integers_give_the_bits_of_floats_and_a_wrong_code_is_reported(request, name, dtype, device):
    path = request.getfixturevalue("on_host") if device == "cpu" else request.getfixturevalue("compiled")().path
    graph = SMALL[name]()
    inputs, lead = {key: each.round() for key, each in random_inputs(graph, 9).items()}, graph.given[0]
    wide = torch.from_numpy(inputs[lead.name]).to(device, dtype).repeat(1, 2)
    segment = segment_of(graph, inputs)
    segment.inputs = inputs | {lead.name: DeviceBuffer(wide.data_ptr(), lead.shape(9), wide.shape[1], wide.itemsize)}
    with opened(path, graph) as kernels:
        (outcome,) = kernels.run([segment], FALLBACK_TACTIC, stream=0)
        assert outcome == (wide.min().item(), wide.max().item(), True)
        assert np.array_equal(segment.out, run(kernels, graph, [inputs], FALLBACK_TACTIC)[0])
        for code in (-1, lead.limit, 1 << 8 * wide.itemsize - 2) if lead.limit else ():
            wide[-1, 3] = code
            assert kernels.run([segment], FALLBACK_TACTIC, stream=0)[0].high == np.inf
