"""HiFi-GAN's entry in the registry."""

from trtwave.checkpoints.containers import Contents
from trtwave.models.hifigan.layouts import find_prefixes
from trtwave.models.interface import Hints, Loader, Model, Spec


def read(contents: Contents, hints: Hints) -> Model[Spec]:
    from trtwave.models.hifigan import checkpoint  # A deployment has no torch.

    return checkpoint.read(contents, hints)


HIFIGAN = Loader(name="HiFi-GAN", recognises=lambda contents: bool(find_prefixes(contents.entries)), read=read)
