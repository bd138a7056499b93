"""What a user asks of a build, and the checks of the arguments that say it."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

import numpy as np

from trtwave.backends.registry import check_backend, check_options
from trtwave.bundle.shapes import Profile, Shape
from trtwave.core import limits
from trtwave.core.arch import parse_arch
from trtwave.core.gpu import gpus
from trtwave.core.precision import Precision
from trtwave.core.progress import Progress
from trtwave.errors import InputError
from trtwave.verify.verifier import check_min_snr

_MEL_SETTINGS: dict[str, Any] = {
    "sample_rate": int,
    "n_fft": int,
    "window": int,
    "fmin": int | float,
    "fmax": int | float,
    "style": str,
}
"""The fields of `MelSettings` that the weights do not fix."""
PATH: Any = str | os.PathLike
_HINTS: dict[str, tuple[Any, str]] = {
    "glow_old": (Integral | np.bool_ | None, "True or False"),
    "hop": (Integral | None, "a whole number of samples"),
    "dilations": (list | tuple | range | None, "a list of whole numbers"),
    "weights_key": (str | None, "a string"),
    "config": (PATH | None, "a file's path"),
    "example": (PATH | Mapping | None, "a dict of arrays by input name, or an .npz file's path"),
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. Shapes, mel settings and a threshold that are left out stay as the bundle has them."""

    arch: Sequence[str] = ()
    backends: Sequence[str] = ()
    precision: Precision | None = None
    opt_shape: Shape | None = None
    max_shape: Shape | None = None
    mel: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `MelSettings` to override."""
    min_snr: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    source: Path | None = None
    """The checkpoint's path, if it has one."""
    default_folder: bool = False
    """The bundle's folder was named after the checkpoint, so a voice from another checkpoint must not be replaced."""
    demo: bool = False
    """No checkpoint was named, so the model is the demo voice, which must not replace one of the user's."""
    needs_rate: bool = True
    """False for `trtwave.compile`, whose module returns samples and never needs a sample rate."""

    def __post_init__(self) -> None:
        if self.precision not in (None, *get_args(Precision)):
            raise InputError(f"The precision is {self.precision!r}, expected fp16 or fp32.")
        for backend in self.backends:
            check_backend(backend)
        for name, value in self.mel.items():
            if not isinstance(value, _MEL_SETTINGS.get(name, ())):
                raise InputError(
                    f"The mel setting {name}={value!r} cannot be used. Give sample_rate, n_fft or window as an "
                    "integer, fmin or fmax in Hz, or style by its name."
                )
        check_min_snr(self.min_snr)
        check_options(self.options)
        self.targets()
        self.profile(Profile())

    def at_rate(self, sample_rate: object) -> "Request":
        """The same with this sample rate, which may be None."""
        check_type("sample_rate", sample_rate, Integral | None, "a whole number of Hz")
        if not isinstance(sample_rate, Integral):
            return self
        if self.mel.get("sample_rate", sample_rate) != sample_rate:
            raise InputError(
                f"sample_rate is {sample_rate}, and mel gives {self.mel['sample_rate']}. Give one of them."
            )
        return replace(self, mel={**self.mel, "sample_rate": int(sample_rate)})

    @property
    def gpu_precision(self) -> Precision:
        return self.precision or "fp16"

    @property
    def onnx_precision(self) -> Precision:
        """By default fp32 if a CPU will run it, since a CPU computes in fp32 and casts would only slow it down."""
        for_cpu = not self.targets() or "cpu" in map(str.lower, self.arch)
        return self.precision or ("fp32" if for_cpu else "fp16")

    def targets(self) -> list[int]:
        """The architectures asked for, else that of this machine's first GPU."""
        if not self.arch:
            return [gpu.arch for gpu in gpus()[:1]]
        return list(dict.fromkeys(parse_arch(arch) for arch in self.arch if arch.lower() != "cpu"))

    def profile(self, base: Profile) -> Profile:
        """`base` with the shapes asked for. If only one is given, the other is moved so that opt stays within max."""
        maximum = self.max_shape or Shape(*map(max, base.max, self.opt_shape or base.opt))
        limits.check(
            f"The shape {maximum}", maximum.batch * maximum.frames, limits.MEL_FRAMES, "frames",
            "Longer input is split, so a smaller shape serves it too.",
        )  # fmt: skip
        return Profile(opt=self.opt_shape or Shape(*map(min, base.opt, maximum)), max=maximum)


def check_type(name: str, value: object, types: Any, expected: str) -> None:
    if not isinstance(value, types):
        raise InputError(f"{name} is of type {type(value).__name__}, expected {expected}.")


def request_of(
    arch: Any, backends: Any, precision: Any, profile: Any, mel: Any, min_snr: Any, options: Any, progress: Any
) -> Request:
    """Checks the arguments that `build` and `compile` share."""
    check_type("arch", arch, Iterable | Real | None, "a name such as 'sm_86', or a list of them")
    check_type("backends", backends, Iterable | None, "a back end's name, or a list of them")
    check_type("precision", precision, str | None, "'fp16' or 'fp32'")
    check_type("mel", mel, Mapping | None, "a dict of settings such as {'sample_rate': 24000}")
    check_type("min_snr", min_snr, Real | None, "a number of dB")
    check_type("options", options, Mapping | None, "a dict such as {'no_plugin': True}")
    if not all(hasattr(progress, method) for method in ("note", "step")):
        check_type("progress", progress, Progress, "a trtwave.core.progress.Progress")
    request = Request(
        arch=_listed(arch),
        backends=_listed(backends),
        precision=precision,
        mel=dict(mel or {}),
        min_snr=None if min_snr is None else float(min_snr),
        options=dict(options or {}),
    )
    if profile is None:
        return request
    profile = _as_profile(profile)
    return replace(request, opt_shape=profile.opt, max_shape=profile.max)


def hints_of(**hints: Any) -> dict[str, Any]:
    """Checks what the caller says of a checkpoint."""
    for name, value in hints.items():
        check_type(name, value, *_HINTS[name])
    for dilation in hints.get("dilations") or ():
        check_type("An entry of dilations", dilation, Integral, "a whole number")
    return hints


def _listed(names: object) -> list[str]:
    if names is None:
        return []
    return list(map(str, names)) if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]


def _as_profile(profile: Profile | Sequence[Sequence[int]]) -> Profile:
    if isinstance(profile, Profile):
        return profile
    try:
        minimum, optimal, maximum = (Shape(*map(operator.index, shape)) for shape in profile)
    except (TypeError, ValueError) as error:
        raise InputError(f"The profile is {profile!r}, expected three pairs: ((1, 1), (1, 862), (8, 2048)).") from error
    return Profile(minimum, optimal, maximum)
