"""`vocoder.encode`, on the head of a tiny model."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest
import torch

from tests.runtime.toy import toy_vocoder
from trtwave.core.hashes import describe
from trtwave.errors import EngineError, InputError
from trtwave.models.decoder.spec import Port
from trtwave.runtime.encoder import ENCODER, Encoder
from trtwave.runtime.vocoder import with_layout

HEAD = """
<ir_version: 8, opset_import: ["": 17]>
head (int64[B, T] ids, float[1] scale) => (float[B] level, float[B, 2, T] latents)
<float[3, 2] table = {0, 1, 2, 3, 4, 5}>
{
    rows = Gather(table, ids)
    scaled = Mul(rows, scale)
    latents = Transpose<perm = [0, 2, 1]>(scaled)
    level = ReduceMax<axes = [1, 2], keepdims = 0>(scaled)
}
"""
FEEDS = {"ids": np.array([[2, 0]]), "scale": np.array([10], np.float32)}
LATENTS = [[40, 0], [50, 10]]


@pytest.fixture
def path(tmp_path):
    onnx.save(onnx.parser.parse_model(HEAD), tmp_path / ENCODER)
    return tmp_path / ENCODER


@pytest.fixture
def vocoder(path):
    manifest, store = SimpleNamespace(files={ENCODER: describe(path)}), SimpleNamespace(path=path.with_name)
    with toy_vocoder(ports=(Port("latents", 2), Port("level", 1, 0, layout=""))) as vocoder:
        vocoder.encoder = Encoder.of(SimpleNamespace(manifest=manifest, store=store, damaged=EngineError))
        yield vocoder


@pytest.mark.parametrize("ids", [FEEDS["ids"], [2, 0], torch.tensor([[2, 0]], dtype=torch.int32)], ids=type)
def test_any_thread_gets_one_utterances_inputs(vocoder, ids):
    with ThreadPoolExecutor(4) as pool:
        for inputs in pool.map(vocoder.encode, [{"ids": ids, "scale": 10.0}] * 4):
            assert {name: array.tolist() for name, array in inputs.items()} == {"latents": LATENTS, "level": 50}
    assert vocoder.encoder.inputs == [("ids", np.int64, (None, None)), ("scale", np.float32, (1,))]


def test_the_result_lies_as_the_vocoder_takes_it(vocoder):
    assert with_layout(vocoder, True).encode(FEEDS)["latents"].T.tolist() == LATENTS


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ([2, 0], r"^feeds is a list.*\['ids', 'scale'\]"),
        ({"ids": [2]}, r"^feeds has \['ids'\]"),
        (FEEDS | {"ids": [0.5]}, "'ids' holds float64"),
        (FEEDS | {"ids": []}, "'ids' is empty"),
        (FEEDS | {"scale": [1.0, 2.0]}, r"'scale' has shape \[2\], and \[1\]"),
        (FEEDS | {"ids": [[1], [2]]}, "a batch of 2"),
        (FEEDS | {"ids": [7]}, "check the ids"),
    ],
)
def test_bad_feeds_are_refused(vocoder, feeds, message):
    with pytest.raises(InputError, match=message):
        vocoder.encode(feeds)


def test_a_rebuild_of_the_bundle_does_not_change_a_loaded_voice(vocoder, path):
    path.unlink()
    path.write_bytes(b"another voice")
    assert vocoder.encode(FEEDS)["latents"].tolist() == LATENTS
    vocoder.close()
    with pytest.raises(InputError, match="closed"):
        vocoder.encode(FEEDS)


def test_a_damaged_encoder_is_refused(vocoder, path):
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(EngineError, match="has changed"):
        vocoder.encode(FEEDS)
