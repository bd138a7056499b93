"""What a caller chooses for each utterance: the noise's sigma and seed, and the denoiser's strength."""

import os
import random
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from trtwave.errors import InputError

Floats = float | Sequence[float]
Seeds = int | Sequence[int | None] | None

_FLOAT32_MAX = 3.4e38

_FRESH = random.Random()
"""The source of seeds that the caller leaves open. Asking the operating system would cost each call a system call."""
os.register_at_fork(after_in_child=_FRESH.seed)


class Options(NamedTuple):
    """What is chosen for one utterance."""

    sigma: float
    seed: int
    denoise: float


def read_options(count: int, sigma: Floats, seed: Seeds, denoise: Floats) -> list[Options]:
    """One `Options` for each of `count` utterances. An utterance with no seed gets a fresh one."""
    if are_plain(sigma, seed, denoise):
        return [Options(sigma, fresh_seed() if seed is None else seed, denoise) for _ in range(count)]  # type: ignore[arg-type]
    sigmas = [read_amount("sigma", value) for value in _each("sigma", sigma, count)]
    seeds = [_seed(value) for value in _each("seed", seed, count)]
    strengths = [read_amount("denoise", value) for value in _each("denoise", denoise, count)]
    return list(map(Options, sigmas, seeds, strengths))


def are_plain(sigma: Any, seed: Any, denoise: Any) -> bool:
    """Whether each is one valid value of Python's own type, as is usual."""
    return (
        type(sigma) is type(denoise) is float
        and 0 <= sigma <= _FLOAT32_MAX
        and 0 <= denoise <= _FLOAT32_MAX
        and (seed is None or (type(seed) is int and 0 <= seed < 1 << 64))
    )


def fresh_seed() -> int:
    return _FRESH.getrandbits(64)


def check_options(sigma: Floats, seed: Seeds, denoise: Floats) -> float:
    """Checks the values, before the number of utterances is known. Returns the greatest of `denoise`."""
    if are_plain(sigma, seed, denoise):
        return denoise  # type: ignore[return-value]
    for value in _each("seed", seed):
        _seed(value)
    for value in _each("sigma", sigma):
        read_amount("sigma", value)
    return max([read_amount("denoise", value) for value in _each("denoise", denoise)], default=0.0)


def _each(name: str, value: Any, count: int | None = None) -> Sequence[object]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        return [value] * (1 if count is None else count)
    if count not in (None, len(value)):
        raise InputError(f"{name} has {len(value)} values for {count} utterances. Give one value, or one for each.")
    return value


def read_amount(name: str, value: Any) -> float:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool) or not isinstance(value, (float, Real)) or value < 0 or not value <= _FLOAT32_MAX:
        raise InputError(f"{name} is {value!r}, and a finite number of 0 or more is expected.")
    return float(value)


def _seed(value: object) -> int:
    if value is None:
        return fresh_seed()
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or not 0 <= int(value) < 2**64:
        raise InputError(f"seed is {value!r}, and a whole number from 0 to 2**64 - 1 is expected.")
    return int(value)
