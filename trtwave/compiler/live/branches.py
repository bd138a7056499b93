"""Refuses a module that takes another path for long input, of which a trace of a short example shows nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from trtwave.compiler.live.traced import source_shape
from trtwave.errors import InputError
from trtwave.models.decoder.model import Decoder

_SHORT, _LONG = 12, 30_000
"""In frames. The importer has compared the module's audio at lengths around the first."""


def check_one_path(model: Decoder) -> None:
    """Runs the module on meta tensors, which have sizes and no values, so that any length costs the same."""
    if model.call is None:
        return
    short, same = model.spec.min_frames + _SHORT, True
    with suppress(Exception):  # Some code cannot run without values. Only the importer's checks then apply.
        call = model.call.placed("meta", torch.float32)

        def steps(frames: int) -> list[str]:
            inputs = {
                each.name: torch.empty(source_shape(each, 1, frames), device="meta") for each in model.imported.given
            }
            inputs = {name: each.to("meta") for name, each in call.example.items()} | inputs
            with torch.no_grad(), _Steps() as recorded:
                call.named(inputs)
            return list(recorded.names)

        # The first run may also fill the module's caches.
        first, long = steps(short), steps(_LONG)
        same = first == long or steps(short) == long
    if not same:
        raise InputError(
            f"This {model.spec.title} runs other operations for {_LONG:,} frames than for {short}, and an engine would "
            "run the same ones for both. Give the module or the method that does the same at every length; trtwave "
            "splits long input itself."
        )


class _Steps(TorchFunctionMode):
    """Lists the operations that give tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if isinstance(result := func(*args, **kwargs or {}), torch.Tensor):
            self.names.append(func.__name__)
        return result
