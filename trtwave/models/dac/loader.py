"""Reads DAC from a folder of the transformers library, or from Descript's file."""

from trtwave.checkpoints.containers import Contents
from trtwave.models.codec.tensors import find_prefixes
from trtwave.models.interface import Hints, Loader, Model, Spec


def recognises(contents: Contents) -> bool:
    return bool(find_prefixes(contents.entries))


def read(contents: Contents, hints: Hints) -> Model[Spec]:
    from trtwave.models.codec.checkpoint import read_codec  # A deployment has no torch.
    from trtwave.models.dac.module import Dac

    return read_codec(contents, hints, "DAC", lambda sizes, config: Dac(sizes))


DAC = Loader(name="DAC", recognises=recognises, read=read)
