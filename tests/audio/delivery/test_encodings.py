import io
import sys
import warnings

import numpy as np
import pytest
import soundfile

from trtwave.audio.delivery.encodings import encode

EVERY_SAMPLE = np.arange(-32768, 32768).astype(np.int16)
FLOATS = EVERY_SAMPLE.astype(np.float32) / 32768


def test_int16_rounds_and_saturates():
    assert np.array_equal(encode(FLOATS, "int16"), EVERY_SAMPLE)
    assert encode(np.float32([1, 9, -9, 0.6 / 32768, -0.4 / 32768]), "int16").tolist() == [32767, 32767, -32768, 1, 0]


def test_int16_rounds_a_tie_to_even_and_its_neighbours_to_the_nearest():
    ties = FLOATS[:-1] + np.float32(0.5 / 32768)
    audio = np.stack([np.nextafter(ties, -1), ties, np.nextafter(ties, 1)]).T
    pcm = encode(audio, "int16")
    assert pcm.flags.c_contiguous
    assert np.array_equal(pcm, np.rint(audio.astype(np.float64) * 32768))


@pytest.mark.parametrize(("law", "subtype", "step"), [("mulaw", "ULAW", 4), ("alaw", "ALAW", 16)])
def test_g711_is_that_of_libsndfile_and_of_audioop(law, subtype, step):
    codes, file = encode(FLOATS, law), io.BytesIO()
    assert codes.dtype == np.uint8
    soundfile.write(file, EVERY_SAMPLE, 8000, subtype, format="RAW")
    # G.711 does not say how 16 bits become its 14 or 13, and libsndfile rounds negative samples towards zero.
    alike = (EVERY_SAMPLE >= 0) | (EVERY_SAMPLE % step == (0 if law == "mulaw" else 1))
    assert np.array_equal(codes[alike], np.frombuffer(file.getvalue(), np.uint8)[alike])
    if sys.version_info < (3, 13):
        with warnings.catch_warnings(action="ignore"):
            import audioop
        assert codes.tobytes() == getattr(audioop, f"lin2{subtype.lower()}")(EVERY_SAMPLE.tobytes(), 2)
