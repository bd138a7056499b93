"""Reads the mean and the deviation of each band, which some toolkits keep in a file beside the checkpoint."""

from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.mel_files import read_container
from trtwave.core.collector import COLLECTOR_PAUSED
from trtwave.errors import InputError
from trtwave.torchfile.source import about, opened
from trtwave.torchfile.unpickle import Inert, unpickle

Statistics = tuple[NDArray[np.float32], NDArray[np.float32]]


def statistics_beside(checkpoint: Path) -> list[Path]:
    """The files that may hold them. ParallelWaveGAN's come first."""
    paths = map(checkpoint.with_name, ("stats.h5", "stats.npy", "scale_stats.npy"))
    return [path for path in paths if path.is_file()]


def read_statistics(path: Path, bands: int) -> Statistics:
    """ParallelWaveGAN's: `mean` and `scale` in HDF5, or the two rows of a NumPy array."""
    with about(Path(path.name)):
        container = read_container(path)
        arrays = dict(container.arrays if container else [])
        return checked(arrays.get("", [arrays.get("mean"), arrays.get("scale")]), bands)


def coqui_statistics(recorded: str, folder: Path | None, bands: int) -> Statistics:
    """Coqui's: a dict that NumPy pickled. The config records where it lay on the machine that trained the voice."""
    name = PureWindowsPath(recorded).name  # It takes either separator.
    if folder is None or not (folder / name).is_file():
        raise InputError(f"its statistics, {name}, were not beside the checkpoint")
    with about(Path(name)), opened(folder / name) as file, COLLECTOR_PAUSED:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        (saved,) = unpickle(file, lambda reference: Inert("a reference")).attributes["_items"]
        return checked([saved.get("mel_mean"), saved.get("mel_std")], bands)


def checked(pair: Any, bands: int) -> Statistics:
    if np.ndim(pair[:1]) > 1 and len(pair) == 2 and all(np.size(each) == bands for each in pair):
        mean, deviation = (np.array(each, np.float32).ravel() for each in pair)
        if np.isfinite([mean, deviation]).all() and deviation.all():
            return mean, deviation
    raise InputError(f"expected a finite mean and a scale other than 0 for each of {bands} bands; save them again")
