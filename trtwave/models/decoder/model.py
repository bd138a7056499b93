"""A decoder: its graph, and the source from which that was imported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import nn

from trtwave.graph.graph import Graph
from trtwave.models.decoder.spec import DecoderSpec, Features
from trtwave.models.interface import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder(Model[DecoderSpec]):
    graph: Graph = field(repr=False)
    utterance: Mapping[str, NDArray[np.float32]] = field(repr=False)
    """One utterance's given inputs, each [channels, length]: the user's example, or else random values."""

    @classmethod
    def from_onnx(cls, path: str | PathLike[str], example: Mapping[str, Any] | None = None, **fields: Any) -> Self:
        raise NotImplementedError

    @classmethod
    def from_module(
        cls,
        module: nn.Module,
        example: Any,
        keywords: Mapping[str, Any] | None = None,
        *,
        method: str = "forward",
        title: str | None = None,
        features: Features = "latents",
        **fields: Any,
    ) -> Self:
        raise NotImplementedError
