"""Packs a small copy of the onnxruntime-gpu wheel, for tests on a GPU machine that cannot download it.

    python -m tools.slim_onnxruntime onnxruntime_gpu-*.whl onnxruntime.tar.xz --arch 90

It blanks the code for other GPUs and the kernels of language models, which takes 240 MiB to 25. Unpack the result in
a folder that comes first on PYTHONPATH. It uses the CUDA libraries that torch brings.
"""

import argparse
import re
import tarfile
import tempfile
import zipfile
from pathlib import Path

import zstandard

from trtwave.core.arch import parse_arch
from trtwave.core.fatbin import fatbins

UNUSED_FILES = re.compile(r"libonnxruntime\.so|providers_tensorrt|^onnxruntime/(tools|transformers|quantization)/")
UNUSED_KERNELS = re.compile(rb"cutlass|flash|xqa|3llm|fmha|MatMulFloat|4cute")


def blank_unused_code(provider: Path, arch: int) -> None:
    with provider.open("rb") as library:
        entries = [entry for fatbin in fatbins(library) for entry in fatbin]
    data, zstd = bytearray(provider.read_bytes()), zstandard.ZstdDecompressor()
    for target, code in entries:
        if target.arch != arch or UNUSED_KERNELS.search(zstd.decompressobj().decompress(data[code])):
            data[code] = bytes(code.stop - code.start)
    provider.write_bytes(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--arch", type=parse_arch, default=90)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(args.wheel) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if not UNUSED_FILES.search(name)])
        blank_unused_code(Path(folder, "onnxruntime/capi/libonnxruntime_providers_cuda.so"), args.arch)
        with tarfile.open(args.archive, "w:xz") as archive:
            archive.add(folder, ".")


if __name__ == "__main__":
    main()
