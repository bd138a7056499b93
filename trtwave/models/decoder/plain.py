"""What the loaders of trtwave's plain modules do alike."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import nn

from trtwave.checkpoints.config import Config, Setting
from trtwave.checkpoints.foreign import NO_LOADER
from trtwave.checkpoints.weights import Weights
from trtwave.errors import InputError
from trtwave.models.interface import Hints

M = TypeVar("M", bound=nn.Module)


def with_weights(make: Callable[[], M], weights: Weights, names: Mapping[str, str], title: str) -> M:
    """The module that `make` gives, which must have exactly these tensors. `names` maps theirs to the module's."""
    with torch.device("meta"):
        module = make()
    shapes = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    for name, weight in weights.items():
        if names[name] not in shapes:
            raise InputError(f"it has the tensor {name}, which {title} does not have; {NO_LOADER}")
        if weight.shape != (shape := shapes.pop(names[name])):
            raise InputError(f"tensor {name} has shape {list(weight.shape)}, and {title}'s {list(shape)}; {NO_LOADER}")
    if shapes:
        raise InputError(f"it lacks the tensor for {title}'s {min(shapes)}; save the whole model again")
    module.load_state_dict({names[name]: torch.from_numpy(weight) for name, weight in weights.items()}, assign=True)
    return module.eval()


def required(config: Config, name: str, title: str) -> Setting:
    """A setting that the tensors do not show."""
    if (setting := config.find(name)) is None:
        reason = config.ignored[0] if config.ignored else "no config gives them"
        raise InputError(
            f"{title}'s tensors do not show its {name}, and {reason}; "
            "put its config.json beside it, or name that with --config"
        )
    return setting


def check_hints(hints: Hints, title: str, hop: int) -> None:
    if hints.glow_old or hints.dilations is not None:
        raise InputError(f"this is a {title}, and --glow-old and --dilations are WaveGlow's; leave them out")
    if hints.hop not in (None, hop):
        raise InputError(f"its strides make a hop of {hop} samples, not {hints.hop}; leave --hop out")
