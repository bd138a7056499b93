"""Gaussian noise as a function of seed and position, so that any stretch of an utterance can be drawn alone.

Sample n comes from block n // 4 of Philox4x32-10 (Salmon et al., "Parallel random numbers: as
easy as 1, 2, 3", 2011), keyed by the seed. Box and Muller's transform turns each pair of words into two samples.
"""

import math

from trtwave.core.arrays import HOST, Array, Arrays

_WORD = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85

Words = tuple[Array, Array, Array, Array]


def philox(counter: Words, key: tuple[int, int]) -> Words:
    """Philox4x32-10 on 32-bit words held in int64 arrays, which every library has. Products wrap, losing no bit."""
    x0, x1, x2, x3 = counter
    for step in range(10):
        k0, k1 = ((word + step * increment) & _WORD for word, increment in zip(key, _KEY_STEPS, strict=True))
        p0, p2 = x0 * _MULTIPLIERS[0], x2 * _MULTIPLIERS[1]
        x0, x1, x2, x3 = ((p2 >> 32) & _WORD) ^ x1 ^ k0, p2 & _WORD, ((p0 >> 32) & _WORD) ^ x3 ^ k1, p0 & _WORD
    return x0, x1, x2, x3


def noise(seed: int, sigma: float, first: int, count: int, arrays: Arrays = HOST) -> Array:
    """`count` samples of an utterance's noise, from its sample `first` on, in float64."""
    xp = arrays.xp
    blocks = arrays.arange(first // 4, (first + count + 3) // 4)
    words = philox((blocks & _WORD, blocks >> 32, blocks * 0, blocks * 0), (seed & _WORD, seed >> 32))
    u0, u1, u2, u3 = ((arrays.float64(word >> 9) + 0.5) / 2**23 for word in words)
    normals = []
    for length, turn in (u0, u1), (u2, u3):
        radius, angle = sigma * xp.sqrt(-2 * xp.log(length)), 2 * math.pi * turn
        normals += [radius * xp.cos(angle), radius * xp.sin(angle)]
    return xp.stack(normals, 1).reshape(-1)[first % 4 : first % 4 + count]
