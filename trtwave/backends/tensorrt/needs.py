"""What a plan that has just been built needs of a machine."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trtwave.backends.interface import DRIVER, Job
from trtwave.backends.memory import Footprint
from trtwave.backends.tensorrt.library import PLUGIN, cuda_major
from trtwave.backends.tensorrt.records import LOG
from trtwave.bundle.manifest import Traits
from trtwave.errors import EngineError
from trtwave.models.registry import format_for


def with_needs(traits: Traits, job: Job, folder: Path) -> Traits:
    """Adds the driver and the memory that the plan needs, and stops if the target card could never hold it."""
    if major := cuda_major(job.backend):
        traits = replace(traits, details=traits.details | {DRIVER: 1000 * major})
    weights, activations = _logged_memory(folder)
    if activations is None:
        return traits
    if traits.plugin and (kind := format_for(job.model.spec).library):
        with suppress(EngineError):  # The plugin holds its weights outside TensorRT's count.
            weights += kind(folder.absolute() / PLUGIN, job.model.spec).bytes_needed(kind.VARIANTS[0], 1)
    footprint = Footprint(job.profile, weights, weights + activations)
    footprint.require_room(job.gpu)
    return footprint.record(traits)


def _logged_memory(folder: Path) -> tuple[int, int | None]:
    """The bytes of the weights, and of the activations at the maximum shape if the log says.

    A plan for another machine cannot be opened here to ask it.
    """
    totals = dict(re.findall(rb"Total (Weights|Activation) Memory: (\d+)", (folder / LOG).read_bytes()))
    return int(totals.get(b"Weights", 0)), int(totals[b"Activation"]) if b"Activation" in totals else None
