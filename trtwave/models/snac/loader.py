"""Reads SNAC from its folder."""

from trtwave.checkpoints.config import Config
from trtwave.checkpoints.containers import Contents
from trtwave.errors import InputError
from trtwave.models.codec.tensors import find_prefixes
from trtwave.models.interface import Hints, Loader, Model, Spec

_SPANS = "vq_strides"
_OWN_TENSORS = "decoder.model.1.bias", ".block.2.linear.", ".to_qkv."
"""Of the layers that DAC lacks: the second convolution of a depthwise model, noise, and attention."""


def recognises(contents: Contents) -> bool:
    """Without those layers, only its config tells it from DAC."""
    if not find_prefixes(contents.entries):
        return False
    has_own_layers = any(mark in name for name in contents.entries for mark in _OWN_TENSORS)
    settings = (name for each in (contents.entries, *(file.entries for file in contents.configs)) for name in each)
    return has_own_layers or any(name.endswith(_SPANS) for name in settings)


def read(contents: Contents, hints: Hints) -> Model[Spec]:
    from trtwave.models.codec.checkpoint import read_codec  # A deployment has no torch.
    from trtwave.models.snac.module import Snac

    return read_codec(contents, hints, "SNAC", lambda sizes, config: Snac(sizes, _spans(config, len(sizes.codebooks))))


def _spans(config: Config, codebooks: int) -> tuple[int, ...]:
    from trtwave.models.decoder.plain import required

    setting = required(config, _SPANS, "SNAC")
    spans = setting.converted(tuple[int, ...], "a list of whole numbers")
    if len(spans) != codebooks or not all(0 < span <= 64 and max(spans) % span == 0 for span in spans):
        raise InputError(
            f"{setting.origin} is {setting.shown}, expected {codebooks} numbers up to 64 that divide their largest"
        )
    return spans


SNAC = Loader(name="SNAC", recognises=recognises, read=read)
