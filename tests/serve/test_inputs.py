"""Voices of unlike models, with unlike inputs, in one real Triton."""

import json

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import trtwave
from tests.bundle.doubles import build_small
from tests.graph.decoders import made
from tests.serve.support import open_stream, send_chunks, serving, tensors
from tests.support import snr
from trtwave.models.decoder.model import Decoder
from trtwave.serve.catalog import Entry, Tensor, catalog_of, merged

DECODERS = "Causal", "PitchAndSpeaker", "Codec", "Styled"
FEEDS = {
    "input": np.array([[1, 0, 20, 0, 59, 0, 24, 0, 27, 0, 100, 0, 2]]),
    "input_lengths": np.array([[13]]),
    "scales": np.float32([[0, 1, 0]]),
}


@pytest.fixture(scope="module")
def folders(piper, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoders")
    for name in DECODERS:
        model = Decoder.from_module(made(name), made(name).example(20))
        build_small(model, folder / name, precision="fp32", mel={"sample_rate": 16000})
    return {name: folder / name for name in DECODERS} | {"piper": piper}


@pytest.fixture(scope="module")
def server(folders, triton, tmp_path_factory):
    with serving(list(folders.values()), tmp_path_factory.mktemp("inputs"), **triton[1]) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


def listed(client, voice):
    return json.loads(client.get_model_config("vocoder").config.parameters["voices"].string_value)[voice]


def request_for(client, voice, arrays):
    """What a client would send who has read the catalog."""
    pairs = zip(listed(client, voice)["inputs"], arrays, strict=True)
    return {tensor["name"]: array[:, None] if array.ndim == 1 else array for tensor, array in pairs}


@pytest.mark.parametrize("voice", DECODERS)
@pytest.mark.parametrize("frames", [12, 45])  # The first makes a square of Causal's input.
def test_every_model_takes_a_voices_own_inputs(client, folders, voice, frames):
    arrays = [each.numpy() for each in made(voice).example(frames, batch=2, seed=1)]
    with trtwave.load(folders[voice], device="cpu") as vocoder:
        given = vocoder.inputs
        expected = vocoder({each.name: array for each, array in zip(given, arrays, strict=True)}, seed=[1, 2])
    sent, options = request_for(client, voice, arrays), {"voice": [voice] * 2, "seed": [1, 2]}
    assert snr(expected, client.infer("vocoder", tensors(sent, **options)).as_numpy("audio")) > 100
    assert snr(expected, np.hstack(list(open_stream(client, tensors(sent, **options))))) > 70

    chunks = [{}, {}, {}]
    for each, (name, array) in zip(given, sent.items(), strict=True):
        parts = np.split(array[:1], 3, axis=1 + each.layout.index("t")) if each.rate else [array[:1]]
        for chunk, part in zip(chunks, parts, strict=False):  # A vector goes with the first alone.
            chunk[name] = part
    heard = [each.as_numpy("audio") for each in send_chunks(client, chunks, 1, voice=voice, seed=1)]
    assert snr(expected[:1], np.hstack(heard)) > 70


def test_an_input_that_is_missing_foreign_or_out_of_range_is_named(client):
    good = request_for(client, "Codec", [each.numpy() for each in made("Codec").example(8)])
    assert list(good) == ["coarse", "fine", "Codec.voice"]
    causes = {
        "lacks 'fine'": {name: array for name, array in good.items() if name != "fine"},
        "unknown input 'f0'": good | {"f0": np.zeros((1, 8), np.float32)},
        "'coarse'": good | {"coarse": good["coarse"] + 20},
    }
    for cause, sent in causes.items():
        with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{cause}"):
            client.infer("vocoder", tensors(sent, voice="Codec"))


def test_a_whole_voice_takes_the_original_models_inputs(client, piper):
    shapes = {each["name"]: each["shape"] for each in listed(client, "piper")["encoder_inputs"]}
    assert shapes == {"input": [-1, -1], "input_lengths": [-1, 1], "scales": [-1, 3]}
    with trtwave.load(piper, device="cpu") as vocoder:
        inputs = vocoder.encode({name: array[0] for name, array in FEEDS.items()})
        expected = vocoder(inputs)[None]
    for sent in FEEDS, request_for(client, "piper", [array[None] for array in inputs.values()]):
        assert snr(expected, client.infer("vocoder", tensors(sent, voice="piper")).as_numpy("audio")) > 90
    assert snr(expected, np.hstack(list(open_stream(client, tensors(FEEDS, voice="piper"))))) > 70


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input": FEEDS["input"] + 10**6}, "check the ids"),
        ({"input": np.zeros((1, 5000), np.int64)}, "the limit is 4,096"),
        ({name: np.concatenate([array] * 2) for name, array in FEEDS.items()}, "takes one utterance"),
    ],
)
def test_bad_feeds_are_refused(client, change, cause):
    sent = FEEDS | change
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{cause}"):
        client.infer("vocoder", tensors(sent, voice=["piper"] * len(sent["input"])))


def test_inputs_of_one_name_share_a_tensor_only_if_their_types_and_ranks_agree():
    kinds = {
        "a": ("FP32", (-1, 80, -1)),
        "b": ("FP32", (-1, 100, -1)),
        "c": ("INT64", (-1, 9, -1)),
        "d": ("FP32", (-1, 4)),
    }
    catalog = catalog_of({voice: Entry(8000, (Tensor("x", *kind),)) for voice, kind in kinds.items()})
    assert merged(tensor for entry in catalog.values() for tensor in entry.inputs) == [
        Tensor("x", "FP32", (-1, -1, -1)),
        Tensor("c.x", *kinds["c"]),
        Tensor("d.x", *kinds["d"]),
    ]
