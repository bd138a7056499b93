"""What an engine's native code needs of a machine, checked before the code is opened."""

import platform

import msgspec

from trtwave.core.gpu import Gpu, cuda_version


class Native(msgspec.Struct, frozen=True, kw_only=True):
    cpu: str
    """As `platform.machine()` gives it."""
    glibc: tuple[int, int]
    """The minimum."""
    driver: int
    """The minimum, in the units of `Gpu.driver`."""
    abi: int
    """The version of the launcher's C interface."""
    arch: int | None = None
    """The architecture that it was compiled for. Release 0.1 recorded neither this nor `ptx_driver`."""
    ptx_driver: int | None = None
    """The minimum driver on a GPU that cannot run its machine code: PTX needs a driver as new as its compiler."""

    def unsupported(self, gpu: Gpu, abi: int | None) -> str | None:
        """Why this machine cannot open the code, or None. `abi` is the version that the caller speaks, if it does."""
        if self.cpu != platform.machine():
            return f"it was compiled for {self.cpu} and this CPU is {platform.machine()}"
        glibc = host_glibc()
        if glibc is None or glibc < self.glibc:
            found = "none" if glibc is None else f"{glibc[0]}.{glibc[1]}"
            return f"it needs glibc {self.glibc[0]}.{self.glibc[1]} and this machine has {found}"
        if gpu.driver < (needed := self._minimum_driver(gpu)):
            return f"it needs a driver for CUDA {cuda_version(needed)} and this one is for {cuda_version(gpu.driver)}"
        if abi is not None and abi != self.abi:
            return f"its launcher has ABI version {self.abi} and this trtwave speaks version {abi}"
        return None

    def _minimum_driver(self, gpu: Gpu) -> int:
        from_ptx = self.arch is not None and not gpu.runs_machine_code(self.arch)
        return (self.ptx_driver or self.driver) if from_ptx else self.driver


def host_glibc() -> tuple[int, int] | None:
    name, version = platform.libc_ver()
    if name != "glibc":
        return None
    major, minor = version.split(".")[:2]
    return int(major), int(minor)
