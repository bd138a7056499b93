"""What every model does with a checkpoint's tensors: check them, fuse their weight norm, hash them and round them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.core import limits
from trtwave.errors import InputError

Weights = dict[str, NDArray[np.float32]]

DIVERGED = "training may have diverged, so use an earlier checkpoint"

_WEIGHT_NORMS = {
    "weight norm": ("weight_g", "weight_v"),
    "parametrized weight norm": ("parametrizations.weight.original0", "parametrizations.weight.original1"),
}


def fused(tensors: Mapping[str, NDArray[Any]]) -> tuple[Weights, list[str]]:
    """A model's tensors as float32 copies with weight norm fused, and words for their former types and norm."""
    tensors = {name: tensor for name, tensor in tensors.items() if not is_bookkeeping(name, tensor)}
    size = sum(tensor.size for tensor in tensors.values())
    limits.check("the model", size, limits.MODEL_PARAMETERS, "parameters", "Use a smaller model.")
    for name, tensor in tensors.items():
        if "float" not in tensor.dtype.name:
            raise InputError(f"tensor {name} is {tensor.dtype}, expected floating point; use the unquantised model")
    types = " and ".join(sorted({tensor.dtype.name for tensor in tensors.values()}))
    with np.errstate(all="ignore"):  # `check_finite` names the tensor.
        weights = {name: np.require(tensor, np.float32, ("C", "A", "W", "E")) for name, tensor in tensors.items()}
        norms = [norm for norm, names in _WEIGHT_NORMS.items() if _fuse(weights, *names)]
    return weights, [types, *(norms or ["weight norm fused"])]


def is_bookkeeping(name: str, tensor: NDArray[Any]) -> bool:
    """A counter, rate or generator state that was saved beside a bare state dict."""
    return "." not in name and (tensor.ndim == 0 or tensor.dtype.kind in "iuSU")


def _fuse(weights: Weights, gain_name: str, direction_name: str) -> bool:
    """Replaces each gain and direction, and any stale weight beside them, by `gain * direction / |direction|`."""
    stems = {name.removesuffix(end) for name in weights for end in (gain_name, direction_name) if name.endswith(end)}
    for stem in sorted(stems):
        gain, direction = take(weights, stem + gain_name), take(weights, stem + direction_name)
        # The gain's shape tells over which axes the norm was taken.
        axes = tuple(axis for axis in range(direction.ndim) if gain.ndim != direction.ndim or gain.shape[axis] == 1)
        norm = np.sqrt(np.square(direction).sum(axes, np.float64, keepdims=True))
        if gain.shape not in (norm.shape, ()):
            raise misfit({stem + gain_name: gain, stem + direction_name: direction})
        weights[stem + "weight"] = direction * (gain / norm).astype(np.float32)
    return bool(stems)


def take(weights: Weights, name: str) -> NDArray[np.float32]:
    """Removes a tensor that must be there."""
    if name not in weights:
        raise InputError(f"the model lacks tensor {name}; save the whole model again")
    return weights.pop(name)


def misfit(parts: Weights) -> InputError:
    shapes = " and ".join(f"{name} {list(part.shape)}" for name, part in parts.items())
    return InputError(f"the shapes of {shapes} do not go together; check that the model's code is unmodified")


def check_finite(weights: Weights) -> None:
    for name, weight in weights.items():
        if not np.isfinite(weight).all():
            raise InputError(f"tensor {name} holds NaN or infinity, expected finite weights; {DIVERGED}")


def digest(settings: str, weights: Weights) -> str:
    """SHA-256 of the weights, and of the settings that decide the audio but do not show in their shapes."""
    total = hashlib.sha256(settings.encode())
    for name, weight in sorted(weights.items()):
        total.update(f"{name} {weight.shape}".encode())
        total.update(np.ascontiguousarray(weight, "<f4").data)
    return total.hexdigest()


def as_half(weight: NDArray[np.float32], name: str) -> NDArray[np.float16]:
    """Rounds a weight to fp16, refusing one that would become infinite."""
    check_fits_half(weight, name)
    return weight.astype(np.float16)


def check_fits_half(weight: NDArray[np.float32], name: str) -> None:
    peak, limit = float(np.maximum(weight.max(initial=0), -weight.min(initial=0))), float(np.finfo(np.float16).max)
    if not peak <= limit:
        raise InputError(f"The weights of {name} reach {peak:.3g}, and fp16 ends at {limit:.0f}. Use --precision fp32.")
