"""`trtwave.build`: turns a caller's arguments into a request, and builds it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from trtwave.bundle.bundle import weights_of
from trtwave.bundle.shapes import Profile
from trtwave.compiler.build import build_bundle
from trtwave.compiler.cached import cached_build
from trtwave.compiler.live.judge import isolated, judge
from trtwave.compiler.live.stand_in import bind
from trtwave.compiler.request import PATH, check_type, hints_of, request_of
from trtwave.core.files import cache_folder
from trtwave.core.gpu import find_gpu
from trtwave.core.hashes import fingerprint
from trtwave.core.precision import Precision
from trtwave.core.progress import SILENT, Progress
from trtwave.models.registry import load_checkpoint
from trtwave.models.waveglow.voice import DEMO_VOICE


def build(
    checkpoint: str | os.PathLike[str] | nn.Module | Mapping[str, Any] | None,
    out: str | os.PathLike[str] | None = None,
    arch: str | float | Iterable[str | float] | None = None,
    backends: str | Iterable[str] | None = None,
    precision: Precision = "fp16",
    profile: Profile | Sequence[Sequence[int]] | None = None,
    *,
    glow_old: bool = False,
    hop: int | None = None,
    dilations: Sequence[int] | None = None,
    weights_key: str | None = None,
    config: str | os.PathLike[str] | None = None,
    mel: Mapping[str, float] | None = None,
    min_snr: float | None = None,
    options: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
) -> Path:
    """Compiles a voice into the bundle `out`, or into one in the cache folder, and returns the bundle's path.

    `checkpoint` is a file, a bundle, a state dict, a torch module, or None for the demo voice. A module's own code is
    run, and the module is refused if it computes something other than its engines would.

    `arch` and `backends` take one name or several: by default this machine's GPU, and every back end that can target
    it. `profile` is the minimum, optimal and maximum (batch, frames). A bundle of the same weights keeps its other
    engines.

    `glow_old`, `hop`, `dilations` and the file `config` say what a bare state dict cannot show, and `weights_key`
    chooses among several sets of weights. `mel` overrides the checkpoint's `sample_rate`, `n_fft`, `window`, `fmin` or
    `fmax`. `options` holds the back ends' own flags, as in `{"no_plugin": True}`.
    """
    check_type("checkpoint", checkpoint, PATH | nn.Module | Mapping | None, "a path, a torch module or a state dict")
    check_type("out", out, PATH | None, "a folder's path")
    request = request_of(arch, backends, precision, profile, mel, min_snr, options, progress)
    hints = hints_of(glow_old=glow_old, hop=hop, dilations=dilations, weights_key=weights_key, config=config)
    if checkpoint is None:
        checkpoint, request = DEMO_VOICE, replace(request, demo=True)
    with isolated():
        source = checkpoint if isinstance(checkpoint, nn.Module | Mapping) else weights_of(Path(checkpoint))
        model = load_checkpoint(source, **hints)
        if isinstance(checkpoint, nn.Module):
            judge(bind(checkpoint, model.spec), model)
        if out is None and not request.arch:
            return cached_build(model, request, find_gpu(), progress)
        if out is None:
            out = cache_folder("bundles", fingerprint([model.weight_hash, model.mel, repr(request)]))
        return build_bundle(model, Path(out), request, progress).bundle.root
