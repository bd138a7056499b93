"""A decoder: its graph, and the source from which that was imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn

from trtwave.audio.settings import MelSettings
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.weights import check_finite
from trtwave.core.precision import Precision
from trtwave.errors import InputError
from trtwave.graph import listing, reach
from trtwave.graph.graph import Graph
from trtwave.graph.importer.binding import Binding
from trtwave.graph.importer.signature import imported
from trtwave.graph.importer.source import Session, Source
from trtwave.graph.importer.walk import Imported, walk
from trtwave.graph.passes import simplified
from trtwave.lowering import lower
from trtwave.models.decoder.check import check
from trtwave.models.decoder.deployable import DeployableDecoder, GraphPeer
from trtwave.models.decoder.derive import spec_of
from trtwave.models.decoder.examples import Utterance, check_example, example_for, typical
from trtwave.models.decoder.reference import ModulePeer, ModuleReference, OnnxReference, SourceReference
from trtwave.models.decoder.spec import SOURCE, DecoderSpec, Features
from trtwave.models.decoder.trace import Call, traced
from trtwave.models.interface import Model
from trtwave.models.reference import Reference

_WEIGHT, _EXAMPLE = "weight:", "example:"


class Metadata(msgspec.Struct, frozen=True):
    """What a saved decoder records beside its source, from which the graph is imported again."""

    title: str
    features: Features
    given: tuple[Binding, ...]
    fixed_frames: int | None
    weight_hash: str
    mel: MelSettings | None
    sample_rate: int | None
    version: Literal[1] = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder(Model[DecoderSpec]):
    """Its `weights` are those of the source, by the names that they have there."""

    graph: Graph = field(repr=False)
    utterance: Utterance = field(repr=False)
    """Typical values of the given inputs, each [channels, length]."""
    source: Source = field(repr=False)
    """The ONNX file in fp32, or the module's trace."""
    imported: Imported = field(repr=False)
    call: Call | None = field(default=None, repr=False)
    """A copy of the module, if it came from one."""
    saved_hash: str = ""
    """A saved decoder keeps its hash, even if a later release simplifies its graph in another way."""

    @classmethod
    def from_module(
        cls,
        module: nn.Module,
        example: Any,
        keywords: Mapping[str, Any] | None = None,
        *,
        method: str = "forward",
        names: Sequence[str] | None = None,
        **fields: Any,
    ) -> Self:
        """Imports one call of a module, which is left as it is.

        `example` is the call's one argument, a tuple of its arguments, or a mapping of its keywords. Its tensors become
        the inputs, under their parameters' names unless `names` gives others.
        """
        if isinstance(example, Mapping):
            example, keywords = (), {**example, **(keywords or {})}
        call = Call(module, method, example if isinstance(example, tuple) else (example,), keywords or {}, names)
        fields = {"layout": "torch module", "title": type(call.module).__name__} | fields
        return cls.from_source(traced(call), call.example, call=call, **fields)

    @classmethod
    def from_source(
        cls,
        source: Source,
        example: Mapping[str, Any] | None = None,
        *,
        title: str = "decoder",
        features: Features = "latents",
        **fields: Any,
    ) -> Self:
        """Imports a model, and checks the graph against it. The other keywords are fields of `Model`."""
        check_finite(dict(source.weights))
        source = source.audio_part()
        arrays = None if example is None else example_for(source, example)
        shapes = None if arrays is None else {name: tuple(array.shape) for name, array in arrays.items()}
        found = imported(source, shapes, traced="call" in fields)
        utterance = {each.name: each.to_engine(arrays[each.name]).numpy() for each in found.given} if arrays else None
        model = cls._assembled(source, found, title, features, utterance, **fields)
        check(model.graph, model.spec, model.reference(), model.example())
        return model

    @classmethod
    def restored(cls, contents: Contents) -> Self:
        """From the file that `save` wrote."""
        saved = contents.recorded(Metadata)
        if saved is None:
            raise InputError("it has lost the metadata that trtwave saved with it; build from the original model")

        def entries(prefix: str) -> dict[str, Any]:
            return {
                name.removeprefix(prefix): each for name, each in contents.entries.items() if name.startswith(prefix)
            }

        source = Source(onnx.load_from_string(contents.entries[SOURCE].tobytes()), entries(_WEIGHT))
        found = walk(source, saved.given, saved.fixed_frames)
        fields = {"mel": saved.mel, "sample_rate": saved.sample_rate, "saved_hash": saved.weight_hash}
        return cls._assembled(
            source, found, saved.title, saved.features, entries(_EXAMPLE), layout="saved by trtwave", **fields
        )

    @classmethod
    def _assembled(
        cls, source: Source, found: Imported, title: str, features: Features, utterance: Utterance | None, **fields: Any
    ) -> Self:
        graph = simplified(found.graph)
        spec = spec_of(graph, reach.min_frames(found.graph), title, features)
        utterance = utterance or {each.name: typical(each) for each in spec.given}
        check_example(spec.given, utterance)
        found = replace(found, graph=graph)
        return cls(
            spec, dict(source.weights), graph=graph, utterance=utterance, source=source, imported=found, **fields
        )

    @cached_property
    def weight_hash(self) -> str:
        return self.saved_hash or listing.digest(self.graph)

    @property
    def metadata(self) -> Metadata:
        found, spec = self.imported, self.spec
        return Metadata(
            spec.title, spec.features, found.given, found.fixed_frames, self.weight_hash, self.mel, self.sample_rate
        )

    def save(self, path: Path) -> None:
        """The file holds the source, so that a bundle can be rebuilt and verified without the user's code."""
        tensors: dict[str, NDArray[Any]] = {SOURCE: np.frombuffer(self.source.proto.SerializeToString(), np.uint8)}
        for prefix, arrays in (_WEIGHT, self.weights), (_EXAMPLE, self.utterance):
            tensors |= {prefix + name: np.ascontiguousarray(array) for name, array in arrays.items()}
        Model.save(replace(self, weights=tensors, saved_hash=self.weight_hash), path)

    def example(self) -> dict[str, NDArray[np.float32]]:
        return {**self.utterance, self.spec.lead.name: self.speech()}

    def speech(self) -> NDArray[np.float32]:
        """Real speech, if a mel is all that it takes."""
        if self.spec.takes_log_mel and len(self.utterance) == 1:
            return super().speech()
        return self.utterance[self.spec.lead.name]

    def listing(self) -> list[str]:
        """The graph's operations, and then the steps in which the `cuda` engine runs them."""
        steps = lower.listing(lower.lower(self.graph))
        return [*listing.listing(self.graph), "", "Steps of the cuda engine (group.lane)", *steps]

    def reference(self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> SourceReference:
        """The module, or else the ONNX model, which computes in fp32 whatever `dtype` is."""
        if self.call is None:
            return OnnxReference(self.imported, lambda: self._session, self.spec.hop).placed(device, dtype)
        return self._of_module(ModuleReference, self.call, device, dtype)

    def peer(self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> Reference:
        """What a benchmark runs in PyTorch: the module if there is one, and otherwise the graph."""
        if self.call is None:
            return GraphPeer(self.graph, device, dtype or torch.float32)
        return self._of_module(ModulePeer, self.call, device, dtype)

    def deployable(self, precision: Precision) -> DeployableDecoder:
        return DeployableDecoder(self.graph, precision)

    def _of_module(
        self, kind: type[ModuleReference], call: Call, device: torch.device | str, dtype: torch.dtype | None
    ) -> ModuleReference:
        if (torch.device(device).type, dtype or torch.float32) != ("cpu", torch.float32):
            call = call.placed(device, dtype or torch.float32)
        return kind(call, self.imported.given, self.imported.noise, self.spec.hop).placed(device, dtype)

    @cached_property
    def _session(self) -> Session:
        return Session(self.imported.runnable)
