"""What the runtime says of inputs and audio that cannot be right."""

import math
from collections.abc import Mapping

import numpy as np

from trtwave.core.arrays import HOST, Array, arrays_of
from trtwave.core.precision import Precision
from trtwave.errors import EngineError, InputError
from trtwave.runtime.inputs import InputReader


class NonFiniteAudioError(EngineError):
    """The engine ran, on finite inputs, and its audio holds NaN or infinity."""


def overflow_error(subject: str, precision: Precision, noisy: bool, own_noise: bool) -> NonFiniteAudioError:
    """Blames the noise, if the model takes any."""
    remedy = "Lower sigma" if noisy else "Check the input's scale"
    if own_noise:
        remedy = "Check that z is finite and of the size of sigma"
    rebuild = ", or use `trtwave build --precision fp32`" if precision == "fp16" else ", and check the checkpoint"
    return NonFiniteAudioError(
        f"{subject} gave audio that holds NaN or infinity: {precision} overflow. {remedy}{rebuild}."
    )


def are_valid(reader: InputReader, inputs: Mapping[str, Array]) -> bool:
    """Whether host arrays hold no NaN, no infinity and no code outside its codebook."""
    for name, values in inputs.items():
        if (limit := reader.inputs[name].limit) is None:
            # The sum of squares is much quicker, and is finite unless a value is not, or is huge.
            if not (math.isfinite(np.vdot(values, values)) or np.isfinite(values).all()):
                return False
        elif values.size and not 0 <= values.min() <= values.max() < limit:
            return False
    return True


def invalid_values(reader: InputReader, inputs: Mapping[str, Array], subject: str) -> InputError | None:
    """The error for the first of one utterance's inputs that is not valid, if there is one."""
    for name, array in inputs.items():
        owner, limit = arrays_of(array), reader.inputs[name].limit
        values = array if owner.computes else HOST.adopt(array)
        low, high = float(values.min()), float(values.max())
        if (math.isfinite(low) and math.isfinite(high)) if limit is None else 0 <= low <= high < limit:
            continue
        if limit is None:
            return InputError(
                f"{reader.name(name, subject)} holds NaN or infinity, so no audio was made. Check the model that "
                "produced it: fp16 overflow and the logarithm of zero are the usual causes."
            )
        code = high if low >= 0 else low
        return InputError(
            f"{reader.name(name, subject)} holds the code {code:.0f}, and 0 to {limit - 1:,} is expected, so no audio "
            "was made. Remove padding and end tokens, and subtract any offset that the language model adds."
        )
    return None


def invalid_streams(reader: InputReader, inputs: Mapping[str, Array], rows: int) -> dict[int, InputError]:
    """By index, the errors of the streams whose host arrays are not valid. Each has `rows` adjacent rows of them."""
    errors: dict[int, InputError] = {}
    for row in range(0 if are_valid(reader, inputs) else len(inputs[reader.lead.name])):
        subject = reader.subject(row % rows if rows > 1 else None)
        if error := invalid_values(reader, {name: each[row] for name, each in inputs.items()}, subject):
            error.index = row // rows
            errors.setdefault(row // rows, error)
    return errors


def saturation_notice(samples: int) -> str | None:
    if not samples:
        return None
    return f"{samples:,} samples were beyond [-1, 1], and are held at full scale. float32 would keep them."
