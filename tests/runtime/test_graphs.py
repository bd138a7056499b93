"""Streams and windows of real graphs, whose reflections and odd lengths test the rules for an utterance's ends."""

import numpy as np
import pytest

from tests.graph.decoders import made
from tests.graph.random_graphs import random_decoder
from tests.runtime.toy import ToyEngine
from tests.support import snr
from trtwave.models.decoder.model import Decoder
from trtwave.models.workload import stretch
from trtwave.runtime.inputs import EngineForm, cut
from trtwave.runtime.vocoder import Vocoder


def decoder_for(source):
    return random_decoder(source) if isinstance(source, int) else Decoder.from_module(m := made(source), m.example(20))


@pytest.mark.parametrize("source", ["Reflecting", "Causal", "Codec", "Shuffling", *range(6)])
def test_pieces_of_one_frame_and_narrow_windows_give_the_audio_of_the_whole(source):
    decoder = decoder_for(source)
    spec, reference, reach = decoder.spec, decoder.reference(), decoder.spec.receptive_field
    frames = (narrow := reach.left + reach.right + spec.min_frames + 2) + 7
    inputs = EngineForm(stretch(spec, decoder.example(), frames))
    engine = ToyEngine(spec, lambda _, **arrays: np.pad(reference.infer(**arrays), (0, max(spec.overhang, 0))))
    facts = {"backend": "torch", "spec": spec, "precision": "fp32", "mel_settings": None, "context": reach}
    with Vocoder(engine, **facts, max_batch=1, max_frames=narrow if spec.streamable else frames) as vocoder:
        whole = reference.infer(**inputs, **spec.draw(1, 1.0, frames))
        pieces = (cut(spec, inputs, start, start + 1) for start in range(frames))
        assert snr(whole, vocoder(inputs, seed=1)) > 90
        assert snr(whole, np.concatenate(list(vocoder.stream(pieces, seed=1)))) > 90
