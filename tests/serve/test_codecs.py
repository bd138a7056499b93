"""A packed DAC and a packed SNAC in one real Triton, against the audio of their authors' code."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import trtwave
from tests.serve.support import open_stream, send_chunks, serving, tensors
from tests.support import snr
from trtwave.cli.main import main

CODECS = "dac", "snac"


@pytest.fixture(scope="module")
def server(shared, triton, tmp_path_factory):
    folder = tmp_path_factory.mktemp("codecs")
    for name in CODECS:
        full = trtwave.build(shared / "decoders" / name, folder / "full" / name, arch="cpu")
        assert main(["pack", str(full), "-o", str(folder / name)]) == 0
    with serving([folder / name for name in CODECS], folder, **triton[1]) as running:
        yield running


@pytest.mark.parametrize("voice", CODECS)
def test_codes_give_the_authors_audio_whole_in_pieces_and_a_frame_at_a_time(server, shared, voice):
    codes = {name: array[None] for name, array in np.load(shared / "decoders" / voice / "case.npz").items()}
    expected, options = codes.pop("audio"), {"voice": voice, "sigma": 0}
    frames = min(array.shape[-1] for array in codes.values())
    chunks = [{name: np.split(array, frames, -1)[index] for name, array in codes.items()} for index in range(frames)]
    chunks.append({name: array[..., :0] for name, array in codes.items()})  # A language model stops without notice.
    with server.client() as client:
        whole = client.infer("vocoder", tensors(codes, **options)).as_numpy("audio")
        live = np.hstack([each.as_numpy("audio") for each in send_chunks(client, chunks, 1, **options)])
        streamed = np.hstack(list(open_stream(client, tensors(codes, **options))))
    assert min(snr(expected, audio) for audio in (whole, live, streamed)) > 90


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [((4097, 8194, 16388), "4,097 frames, and the limit is 4,096"), ((2, 4, 7), "See the model's parameter `voices`")],
)
def test_too_much_audio_and_codes_of_unlike_lengths_are_refused(server, lengths, cause):
    codes = {f"codes{index}": np.zeros((1, length), np.int64) for index, length in enumerate(lengths)}
    with server.client() as client, pytest.raises(InferenceServerException, match=cause):
        client.infer("vocoder", tensors(codes, voice="snac"))
