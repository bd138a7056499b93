"""A call of one short utterance needs no plan, gives the same audio, and reads the arrays where they lie."""

import numpy as np
import pytest
import torch

from tests.runtime import toy
from trtwave.errors import InputError


@pytest.fixture
def on_gpu(pretend_gpu, monkeypatch):
    """A vocoder that takes torch's CPU tensors for those of its GPU, and the segments that it has run."""
    vocoder, seen = toy.toy_vocoder(device=0), []
    engine = vocoder._scheduler.executor
    monkeypatch.setattr(engine, "run", lambda own, stream, run=engine.run: seen.extend(own) or run(own, stream))
    return vocoder, seen


def tensors(inputs):
    return {name: torch.tensor(each) for name, each in inputs.items()}


def never(*arguments, **options):
    raise AssertionError("The call took the general path.")


@pytest.mark.parametrize("batched", [False, True])
def test_every_kind_of_input_takes_it(on_gpu, monkeypatch, batched):
    monkeypatch.setattr("trtwave.runtime.vocoder.Call", never)
    (vocoder, seen), on_host = on_gpu, toy.toy_vocoder()
    for seed, frames in enumerate([9, 9, 5]):
        inputs = toy.utterance(frames, seed)
        given = toy.stacked([inputs]) if batched else inputs
        wanted, own = toy.expected(inputs, seed).reshape((1, -1) if batched else -1), tensors(given)
        toy.assert_close(wanted, on_host(given, seed=seed))
        toy.assert_close(wanted, vocoder(own, seed=seed))
        for name, size in ("codes", 8), ("speaker", 8), ("f0", 0), ("style", 0):
            buffer = seen[-1].inputs[name]
            assert (buffer.pointer, buffer.integer_bytes) == (own[name].data_ptr(), size)


def test_tensors_of_one_shape_may_differ_in_type_and_strides(on_gpu):
    vocoder, inputs = on_gpu[0], toy.utterance(9)
    own = tensors(inputs)
    codes, f0 = own["codes"], own["f0"]
    for change in (
        {},
        {"codes": codes.int()},
        {"codes": codes.to(torch.uint8)},
        {"codes": codes.T.contiguous().T},
        {"f0": f0.numpy()},
        {"f0": f0.double()},
        {"f0": f0.clone().requires_grad_()},
        {"f0": f0.repeat_interleave(2)[::2]},
    ):
        toy.assert_close(toy.expected(inputs), vocoder(own | change, seed=0))
    with pytest.raises(InputError, match="integer codes"):
        vocoder(own | {"codes": codes.float()})
    with pytest.raises(InputError, match="holds the code 50"):
        vocoder(own | {"codes": codes.clone().fill_(toy.LIMIT)})


def test_a_subclass_of_numpys_array_is_not_taken_for_a_transposed_one(tmp_path):
    inputs = toy.utterance(9)
    np.save(tmp_path / "codes.npy", inputs["codes"])
    mapped, vocoder = inputs | {"codes": np.load(tmp_path / "codes.npy", "r")}, toy.toy_vocoder()
    for given in mapped, inputs, mapped:
        toy.assert_close(toy.expected(inputs), vocoder(given, seed=0))


def test_the_general_path_finds_each_window_of_a_batch_of_integer_codes(on_gpu):
    (vocoder, seen), utterances = on_gpu, [toy.utterance(150, seed) for seed in range(2)]
    own = tensors(toy.stacked(utterances))
    toy.assert_close(np.stack([toy.expected(each) for each in utterances]), vocoder(own, seed=0))
    starts = {own["codes"][row, :, segment.position :].data_ptr() for segment in seen for row in range(2)}
    assert len(seen) > 2
    assert {segment.inputs["codes"].pointer for segment in seen} == starts
