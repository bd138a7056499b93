"""Unlike decoders, from a module and from both of torch's exporters, against their own code."""

import functools

import numpy as np
import pytest

from tests.graph.decoders import DECODERS, made
from tests.graph.support import EXPORTERS, agreement, bundle_agreement, engine_form, exported, keywords, own_audio
from tests.support import snr
from trtwave.bundle.shapes import Shape
from trtwave.compiler.export import export_onnx
from trtwave.core.packages import import_onnxruntime
from trtwave.models.decoder.model import Decoder
from trtwave.models.registry import load_checkpoint
from trtwave.models.workload import speech_case
from trtwave.verify.fp16 import HalfModel

each_decoder = pytest.mark.parametrize("name", DECODERS)


@functools.cache
def traced(name):
    module = made(name)
    return Decoder.from_module(module, module.example(20))


@each_decoder
def test_a_module_is_matched_at_other_lengths(name):
    for frames in traced(name).spec.min_frames + 1, 33:
        assert agreement(traced(name), made(name), frames) >= 90


@pytest.mark.parametrize(
    ("name", "exporter", "fixed"),
    [(name, exporter, False) for name in DECODERS for exporter in EXPORTERS]
    + [(name, "torchscript", True) for name in DECODERS if name != "Styled"]
    + [("Shuffling", "dynamo", True)],
)
def test_a_file_needs_no_example(name, exporter, fixed, tmp_path):
    decoder = load_checkpoint(exported(made(name), tmp_path / "model.onnx", exporter, batch=2 - fixed, fixed=fixed))
    assert decoder.spec.given == traced(name).spec.given
    assert agreement(decoder, made(name), 33) >= 90


@each_decoder
def test_a_saved_decoder_is_judged_by_its_trace(name, tmp_path):
    decoder, module = traced(name), made(name)
    decoder.save(tmp_path / "weights.safetensors")
    again = load_checkpoint(tmp_path / "weights.safetensors")
    assert (again.spec, again.weight_hash, again.listing()) == (decoder.spec, decoder.weight_hash, decoder.listing())
    example, noise = keywords(module, module.example(27, seed=3)), again.spec.draw(0, 1.0, 27)
    expected = own_audio(module, example, noise.values())
    expected = np.pad(expected, (0, 27 * again.spec.hop - len(expected)))
    assert snr(expected, again.reference().infer(**engine_form(again, example), **noise)) >= 90


@each_decoder
@pytest.mark.parametrize(("precision", "least"), [("fp32", 90), ("fp16", 50)])
def test_the_exported_model_is_the_source(name, precision, least, tmp_path):
    decoder = traced(name)
    export_onnx(decoder, tmp_path / "model.onnx", precision)
    session = import_onnxruntime().InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    inputs = speech_case(decoder.spec, decoder.example(), Shape(2, 17)).inputs
    expected = decoder.reference().infer(**inputs)
    assert snr(expected, session.run(None, inputs)[0]) >= least
    assert snr(expected, decoder.deployable(precision).infer(**inputs)) >= least


@each_decoder
def test_fp16_headroom_names_an_operation(name):
    decoder = traced(name)
    _, headroom = HalfModel(decoder)(speech_case(decoder.spec, decoder.example(), Shape(1, 17)).inputs)
    assert 1 < headroom.peak < 300
    assert headroom.layer.startswith(tuple(op.name for op in decoder.graph.ops))


@pytest.mark.filterwarnings("ignore::trtwave.TrtwaveWarning")
@each_decoder
def test_a_bundle_gives_the_modules_audio_whole_and_streamed(name, tmp_path):
    whole, streamed = bundle_agreement(made(name), traced(name).spec, tmp_path)
    assert whole >= 90
    assert streamed >= 70
