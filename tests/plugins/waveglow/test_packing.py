"""How the weights are rounded for the kernels."""

import numpy as np
import pytest

from tests.support import random_model
from trtwave.errors import InputError
from trtwave.models.waveglow.cuda.packing import mel_centre, pack_upsampler
from trtwave.models.workload import DEMO_MEL


def in_checkpoint_order(model):
    """The packed upsampler of 80 bands, 32 phases and 4 frames as [bands in, bands out, kernel]."""
    matrices = pack_upsampler(model).reshape(32, 5, 640, 64).swapaxes(1, 2).reshape(32, 80, 8, 4, 80)
    return matrices.transpose(4, 1, 3, 0, 2).reshape(80, 80, 1024).astype(np.float32)


def test_the_rounding_errors_of_the_upsampler_nearly_cancel_on_speech():
    model = random_model(bands=80)
    exact, mel = model.weights["upsample.weight"], np.load(DEMO_MEL)[:, ::8].T - mel_centre(80)
    plain, packed = (
        np.linalg.norm(mel @ (rounded - exact).reshape(80, -1))
        for rounded in (exact.astype(np.float16), in_checkpoint_order(model))
    )
    assert packed < plain / 2


def test_no_rounding_error_reaches_a_frame_beyond_the_kernel():
    packed = in_checkpoint_order(random_model(bands=80, upsample_kernel=800))
    assert packed[..., 799].any()
    assert not packed[..., 800:].any()


def test_an_upsampler_beyond_fp16_is_refused():
    model = random_model()
    model.weights["upsample.weight"][2, 1, 7] = 1e5
    with pytest.raises(InputError, match=r"the upsampler reach 1e\+05"):
        pack_upsampler(model)
