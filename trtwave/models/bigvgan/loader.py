"""BigVGAN's entry in the registry."""

from trtwave.checkpoints.containers import Contents
from trtwave.models.bigvgan.tensors import find_prefixes
from trtwave.models.interface import Hints, Loader, Model, Spec


def read(contents: Contents, hints: Hints) -> Model[Spec]:
    from trtwave.models.bigvgan import checkpoint  # A deployment has no torch.

    return checkpoint.read(contents, hints)


BIGVGAN = Loader(name="BigVGAN", recognises=lambda contents: bool(find_prefixes(contents.entries)), read=read)
