"""The example of OpenAI's speech API, on a released Piper voice, through the stock client."""

import io
from pathlib import Path

import numpy as np
import openai
import pytest
import soundfile

from tests.bundle.doubles import start_python

EXAMPLE = Path(__file__).parents[2] / "examples/speech_server.py"
RATE = 24_000


@pytest.fixture(scope="module")
def speech(piper):
    with start_python(EXAMPLE, piper, "--port=0") as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), server.stderr.read()
            direct = openai.DefaultHttpxClient(trust_env=False)
            with openai.OpenAI(base_url=url, api_key="unused", max_retries=0, http_client=direct) as client:
                yield client.audio.speech
        finally:
            server.terminate()


def test_pcm_comes_a_sentence_at_a_time(speech):
    text = "Hello there. This second sentence is a good deal longer than the first."
    with speech.with_streaming_response.create(model="tts-1", voice="alloy", input=text, response_format="pcm") as sent:
        assert sent.headers["transfer-encoding"] == "chunked"
        pieces = list(sent.iter_bytes())
    samples = np.frombuffer(b"".join(pieces), "<i2") / 32768
    assert len(pieces) > 1
    assert 2.5 < len(samples) / RATE < 7
    assert 0.02 < samples.std() < 0.3


def test_a_wav_can_be_read_and_speed_shortens_it(speech):
    def seconds(speed):
        sent = speech.create(model="tts-1", voice="alloy", input="The speed can be chosen.", speed=speed)
        samples, rate = soundfile.read(io.BytesIO(sent.read()))
        assert rate == RATE
        return len(samples) / rate

    assert seconds(0.5) > 2 * seconds(2) > 0.5


@pytest.mark.parametrize(
    ("asked", "cause"),
    [({"response_format": "mp3"}, "'wav' or 'pcm'"), ({"speed": 9}, "speed"), ({"input": " "}, "nothing to say")],
)
def test_a_bad_request_gets_its_cause(speech, asked, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        speech.create(**{"model": "tts-1", "voice": "alloy", "input": "Hello."} | asked)
