"""Checksums of tensors' bytes, which show a write that a tensor's version counter misses, as one through `.data`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

WORDS_IN_TILE = 4096
_ROW_WORDS = 1024
_GROUP_BYTES = 16 << 20
"""The bytes that torch's own operators gather at once. It bounds their scratch memory."""


class Checksums:
    """Of tensors on the CPU, none of them empty."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._groups = list(_groups(tensors))
        self._expected = _all_sums(self._groups)

    def start(self) -> None:
        """Begins a comparison, which must precede each call of `differ`."""

    def differ(self, waited: torch.device | None = None) -> bool:
        """`waited` is a device whose current stream has been waited for since `start`."""
        return not torch.equal(_all_sums(self._groups), self._expected)


class GpuChecksums:
    """The same on one GPU. A comparison is one CUDA graph on the caller's stream, which sets a flag in host memory."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._device, self._tensors = tensors[0].device, tensors
        flag = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
        self._flag, self._graph = flag.numpy(), torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device):
            try:
                self._compare = with_one_kernel(tensors, flag)
            except Exception:  # Triton may be absent, and it needs a C compiler and Python's headers.
                self._compare = with_torch_operators(tensors, flag)
            torch.cuda.current_stream().synchronize()
            flag.zero_()
            with torch.cuda.graph(self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                self._compare()

    def start(self) -> None:
        self._graph.replay()

    def differ(self, waited: torch.device | None = None) -> bool:
        if waited != self._device:
            torch.cuda.current_stream(self._device).synchronize()
        return bool(self._flag[0])


def with_one_kernel(tensors: Sequence[Tensor], flag: Tensor) -> Callable[[], None]:
    """Returns a function that sets `flag` if the tensors change. It keeps alive the tables that its kernel reads."""
    from trtwave.compiler.live.checksum_kernel import compare_tiles

    columns = *tiles(tensors), [flag.data_ptr()]
    addresses, lengths, flag_address = (torch.tensor(each, device=tensors[0].device) for each in columns)
    hashes = torch.zeros_like(addresses)

    def compare() -> None:
        compare_tiles[len(hashes),](addresses, lengths, hashes, flag_address, WORDS_IN_TILE, num_warps=8)

    compare()
    return compare


def tiles(tensors: Sequence[Tensor]) -> tuple[list[int], list[int]]:
    """The address and the number of 64-bit words of each tile. Together they cover each storage once."""
    storages = {each.data_ptr(): each.nbytes() for each in (tensor.untyped_storage() for tensor in tensors)}
    addresses, lengths = [], []
    for start, size in storages.items():
        for address in range(start - start % 8, start + size, 8 * WORDS_IN_TILE):
            addresses.append(address)
            lengths.append(min(WORDS_IN_TILE, (start + size - address + 7) // 8))
    return addresses, lengths


def with_torch_operators(tensors: Sequence[Tensor], flag: Tensor) -> Callable[[], None]:
    """As `with_one_kernel`, and several times slower, since it copies the tensors before it sums them."""
    groups = list(_groups(tensors))
    expected = _all_sums(groups)
    seen = expected.new_zeros(1, dtype=flag.dtype)

    def compare() -> None:
        flag.copy_(seen.logical_or_(_all_sums(groups).ne(expected).any()), non_blocking=True)

    compare()
    return compare


def _all_sums(groups: Sequence[Sequence[Tensor]]) -> Tensor:
    return torch.cat([each for group in groups for each in _sums(group)])


def _groups(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Tensors of one type, up to `_GROUP_BYTES` at a time, with zeros that fill the last row."""

    def kind(tensor: Tensor) -> str:
        return str(tensor.dtype)

    def padded(group: list[Tensor], size: int) -> list[Tensor]:
        return [*group, group[0].new_zeros(-size % (8 * _ROW_WORDS) // group[0].itemsize)]

    for _, alike in groupby(sorted(tensors, key=kind), kind):
        group: list[Tensor] = []
        size = 0
        for tensor in alike:
            if group and size + tensor.nbytes > _GROUP_BYTES:
                yield padded(group, size)
                group, size = [], 0
            group.append(tensor)
            size += tensor.nbytes
        yield padded(group, size)


def _sums(group: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Lays the bytes out as rows of 64-bit words, and sums each row and each column, so that a swap shows too."""
    words = torch.cat([tensor.reshape(-1) for tensor in group]).view(torch.int64).view(-1, _ROW_WORDS)
    return words.sum(1), words.sum(0)
