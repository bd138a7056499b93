"""The machine's NVIDIA GPUs, as the driver describes them. Nothing here creates a CUDA context."""

import operator
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from trtwave.core import driver
from trtwave.core.arch import arch_name
from trtwave.errors import InputError


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    arch: int
    memory: int
    """Bytes in all."""
    driver: int
    """The newest CUDA that the driver supports, as `cuDriverGetVersion` gives it: 13000 for 13.0."""

    def __str__(self) -> str:
        return f"{self.name} ({arch_name(self.arch)})"

    def runs_machine_code(self, arch: int) -> bool:
        """Machine code runs on its own architecture, and on later ones of the same major version."""
        return self.arch // 10 == arch // 10 and self.arch >= arch


def cuda_version(version: int) -> str:
    """Spells the driver's 12090 as `12.9`."""
    return f"{version // 1000}.{version % 1000 // 10}"


def gpus() -> tuple[Gpu, ...]:
    """The visible GPUs in CUDA's order. There are none without a working driver."""
    return _survey()[0]


def why_no_gpu() -> str | None:
    return _survey()[1]


@cache
def _survey() -> tuple[tuple[Gpu, ...], str | None]:
    try:
        driver.call("cuInit", 0)
        found = tuple(map(_describe, range(driver.call("cuDeviceGetCount"))))
    except ImportError:
        return (), "the cuda-bindings package is not installed"
    except driver.DriverError as error:
        return (), f"the NVIDIA driver reports {error.status}"
    except RuntimeError:
        return (), "the NVIDIA driver's library, libcuda.so.1, did not load"
    return found, None if found else "the NVIDIA driver lists no device"


def find_gpu(index: int | None = None) -> Gpu | None:
    """The GPU with this index, which must exist. Without an index, the first GPU if there is one."""
    found = gpus()
    if index is None:
        return found[0] if found else None
    if not 0 <= index < len(found):
        visible = ", ".join(f"{gpu.index} is {gpu}" for gpu in found) or "no GPU is visible"
        raise InputError(f"There is no GPU {index}: {visible}. Check the index, the driver and CUDA_VISIBLE_DEVICES.")
    return found[index]


def gpu_with_arch(arch: int) -> Gpu | None:
    """The first GPU of this architecture, if there is one."""
    return next((gpu for gpu in gpus() if gpu.arch == arch), None)


def find_device(device: int | str | None) -> Gpu | None:
    """The GPU that `device` names, or None for the CPU. A `torch.device` serves too."""
    if device is None:
        return find_gpu()
    with suppress(TypeError):
        return find_gpu(operator.index(device))  # type: ignore[arg-type]
    if str(device) == "cpu":
        return None
    match = re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", str(device))
    if match is None:
        raise InputError(f"The device is {device!r}, expected a GPU's index, 'cuda:N' or 'cpu'.")
    return find_gpu(int(match[1] or 0))


def _describe(index: int) -> Gpu:
    device = driver.call("cuDeviceGet", index)
    major, minor = (driver.device_attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return Gpu(
        index=index,
        name=driver.call("cuDeviceGetName", 256, device).split(b"\0")[0].decode().strip(),
        arch=10 * major + minor,
        memory=int(driver.call("cuDeviceTotalMem", device)),
        driver=int(driver.call("cuDriverGetVersion")),
    )
