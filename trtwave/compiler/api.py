"""`trtwave.build`: turns a caller's arguments into a model and a request, and builds it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from trtwave.bundle.publish import check_destination
from trtwave.bundle.shapes import Profile
from trtwave.checkpoints.containers import read_contents
from trtwave.compiler.build import build_bundle
from trtwave.compiler.cached import cached_build
from trtwave.compiler.live.judge import isolated
from trtwave.compiler.live.reading import model_of
from trtwave.compiler.previous import read_for, read_source
from trtwave.compiler.request import PATH, check_type, hints_of, request_of
from trtwave.core.gpu import find_gpu
from trtwave.core.precision import Precision
from trtwave.core.progress import SILENT, Progress
from trtwave.models.registry import load_checkpoint
from trtwave.models.waveglow.voice import DEMO_VOICE
from trtwave.torchfile.source import about


def build(
    source: str | os.PathLike[str] | nn.Module | Mapping[str, Any] | None,
    out: str | os.PathLike[str] | None = None,
    example: Any = None,
    sample_rate: int | None = None,
    precision: Precision | None = None,
    profile: Profile | Sequence[Sequence[int]] | None = None,
    *,
    arch: str | float | Iterable[str | float] | None = None,
    backends: str | Iterable[str] | None = None,
    glow_old: bool | None = None,
    hop: int | None = None,
    dilations: Sequence[int] | None = None,
    weights_key: str | None = None,
    config: str | os.PathLike[str] | None = None,
    mel: Mapping[str, float] | None = None,
    min_snr: float | None = None,
    options: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
) -> Path:
    """Compiles a model into the bundle `out`, or into one in the cache folder, and returns the bundle's path.

    `source` is a checkpoint, an ONNX file, a bundle, a state dict, a torch module, or None for the demo voice. A module
    is refused if its own code computes something other than its engines would.

    `example` holds typical inputs, with a batch axis. For a module it is the arguments of a call: a tensor, a tuple or
    a dict of keywords. For an ONNX file it is a dict of arrays. An `.npz` file serves both. `sample_rate` is in Hz.

    `arch` and `backends` take one name or several: by default this machine's GPU, and every back end that can target
    it. `precision` is by default fp16 for a GPU and fp32 for the CPU. `profile` is the minimum, optimal and maximum
    (batch, frames). A bundle of the same tensors keeps its other engines, and whatever was given to it before.

    `glow_old`, `hop`, `dilations` and the file `config` say what a bare state dict cannot show, and `weights_key`
    chooses among several sets of weights. `mel` overrides the checkpoint's `n_fft`, `window`, `fmin` or `fmax`.
    `options` holds the back ends' own flags, as in `{"no_plugin": True}`.
    """
    check_type("source", source, PATH | nn.Module | Mapping | None, "a path, a torch module or a state dict")
    check_type("out", out, PATH | None, "a folder's path")
    request = request_of(arch, backends, precision, profile, mel, min_snr, options, progress).at_rate(sample_rate)
    hints = hints_of(glow_old=glow_old, hop=hop, dilations=dilations, weights_key=weights_key, config=config)
    folder = None if out is None else Path(out)
    if folder:
        check_destination(folder)
    with isolated():
        if isinstance(source, nn.Module):
            example = _keywords_in(Path(example)) if isinstance(example, PATH) else example
            model = read_for(folder, lambda hints: model_of(source, example, hints), hints)
        elif isinstance(source, Mapping):
            model = read_for(folder, lambda hints: load_checkpoint(source, **hints), hints | hints_of(example=example))
        else:
            path = DEMO_VOICE if source is None else Path(source)
            request = replace(request, source=path, demo=source is None)
            model = read_source(path, folder, hints | hints_of(example=example))
        if folder is None:
            return cached_build(model, request, find_gpu(), progress)
        return build_bundle(model, folder, request, progress).bundle.root


def _keywords_in(path: Path) -> dict[str, Any]:
    with about(path):
        return read_contents(path).entries
