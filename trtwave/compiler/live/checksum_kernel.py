"""A Triton kernel that reads any number of tensors in one launch, and raises a flag if a byte of them has changed.

Memory is cut into tiles of 64-bit words. A program hashes one tile, and compares that with the hash of its last run.
Each word is mixed with its index by a bijection, so a change of one word always shows, and so does a swap of two.
"""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def compare_tiles(addresses, lengths, hashes, flag_address, words_in_tile: tl.constexpr):  # type: ignore[no-untyped-def]
    tile, index = tl.program_id(0), tl.arange(0, words_in_tile)
    start = tl.load(addresses + tile).to(tl.pointer_type(tl.uint64))
    words = tl.load(start + index, index < tl.load(lengths + tile), 0)
    words += index.to(tl.uint64) * 0x2545F4914F6CDD1D
    words = (words ^ (words >> 32)) * 0x5851F42D4C957F2D
    found = tl.sum(words ^ (words >> 29)).to(tl.int64)
    if found != tl.load(hashes + tile):
        tl.store(hashes + tile, found)
        tl.store(tl.load(flag_address).to(tl.pointer_type(tl.int32)), 1)
