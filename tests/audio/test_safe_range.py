import numpy as np
import pytest

from tests.audio.test_front_ends import SETTINGS
from trtwave.audio.conventions import range_doubt, safe_range


@pytest.mark.parametrize("settings", [None, *SETTINGS.values()], ids=["stock", *SETTINGS])
def test_no_range_within_the_safe_one_draws_a_doubt(settings):
    least, quiet, most = np.clip(safe_range(settings), -200, 200)
    for low in np.linspace(least, min(quiet, most), 35):
        assert not any(range_doubt(low, high, "It", settings) for high in np.linspace(low, most, 9))
