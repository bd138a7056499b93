"""Runs the head of a whole model: the part before the compiled decoder, which a bundle keeps as `encoder.onnx`.

It runs on the CPU, since ONNX Runtime's CUDA provider plans anew for each length, and takes several times as long.
"""

import hashlib
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.inputs import Input
from trtwave.bundle.manifest import ENCODER
from trtwave.core.arrays import arrays_of, as_array
from trtwave.core.packages import import_onnxruntime, onnxruntime_threads
from trtwave.core.shutdown import NATIVE_CODE
from trtwave.errors import InputError

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
"""The types that ONNX names otherwise than NumPy does."""


class Feed(NamedTuple):
    """One of the original model's inputs."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    """None stands for an axis of any size."""


class Encoder:
    """The model is read when it is first needed, from a file that stays open, since the bundle may be rebuilt."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._lock = bundle, threading.RLock()  # A signal handler may encode too.
        self._session: Any = None
        try:
            self._file = bundle.store.path(ENCODER).open("rb")
        except FileNotFoundError:
            raise bundle.damaged(f"{ENCODER} is missing") from None
        self._close_file = weakref.finalize(self, self._file.close)

    @classmethod
    def of(cls, bundle: Bundle) -> Self | None:
        return cls(bundle) if ENCODER in bundle.manifest.files else None

    @property
    def inputs(self) -> list[Feed]:
        feeds = []
        for each in self._opened().get_inputs():
            kind = each.type.removeprefix("tensor(").removesuffix(")")
            shape = tuple(size if isinstance(size, int) else None for size in each.shape)
            feeds.append(Feed(each.name, np.dtype(_DTYPES.get(kind, kind)), shape))
        return feeds

    def __call__(self, feeds: Mapping[str, Any], wanted: Sequence[Input]) -> dict[str, NDArray[Any]]:
        """The decoder's inputs for one utterance, without a batch axis."""
        session, inputs = self._opened(), self.inputs
        if not isinstance(feeds, Mapping) or set(feeds) != {each.name for each in inputs}:
            found = f"has {list(feeds)}" if isinstance(feeds, Mapping) else f"is a {type(feeds).__name__}"
            raise InputError(f"feeds {found}, and a dict with {[each.name for each in inputs]} is expected.")
        arrays = {each.name: _read_feed(each, feeds[each.name]) for each in inputs}
        try:
            # The one output of an early Piper bundle is not named as its vocoder's input is.
            with NATIVE_CODE:
                outputs = session.run(
                    [each.name for each in wanted] if len(session.get_outputs()) > 1 else None, arrays
                )
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise InputError(f"The encoder failed on these feeds; check the ids and the lengths. {error}") from error
        for each, output in zip(wanted, outputs, strict=True):
            if output.ndim > len(each.layout) and len(output) != 1:
                raise InputError(f"feeds holds a batch of {len(output)}. Encode one utterance at a time.")
        return {
            each.name: output[0] if output.ndim > len(each.layout) else output
            for each, output in zip(wanted, outputs, strict=True)
        }

    def close(self) -> None:
        self._close_file()
        self._session = None

    def _opened(self) -> Any:
        if (session := self._session) is not None:
            return session
        with self._lock, NATIVE_CODE:
            if self._session is None:
                self._session = self._open_session()
            return self._session

    def _open_session(self) -> Any:
        if self._file.closed:
            raise InputError("The vocoder is closed. Load the bundle again.")
        listed = self._bundle.manifest.files[ENCODER]
        model = os.pread(self._file.fileno(), listed.size + 1, 0)  # Forked children share the file's position.
        if hashlib.sha256(model).hexdigest() != listed.sha256:
            raise self._bundle.damaged(f"{ENCODER} has changed since it was built")
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors reach the caller as exceptions.
        options.enable_mem_pattern = False  # It would work out a pattern for each length, and keep them all.
        options.intra_op_num_threads = onnxruntime_threads()
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _read_feed(feed: Feed, value: Any) -> NDArray[Any]:
    """Lists and other widths are converted, and a missing batch axis is added."""
    subject = f"The feed {feed.name!r}"
    array = as_array(value, subject)
    if not isinstance(array, np.ndarray):
        owner = arrays_of(array)
        array = owner.to_host(array) if owner.is_float(array) else np.array(array.tolist())
    if not array.size:
        raise InputError(f"{subject} is empty.")
    if not np.can_cast(array.dtype, feed.dtype, "same_kind"):
        raise InputError(f"{subject} holds {array.dtype}, and {feed.dtype} is expected.")
    shape = (1, *array.shape) if array.ndim == len(feed.shape) - 1 else array.shape
    if len(shape) != len(feed.shape) or any(
        size not in (None, own) for size, own in zip(feed.shape, shape, strict=True)
    ):
        expected = ", ".join("any" if size is None else str(size) for size in feed.shape)
        raise InputError(f"{subject} has shape {list(array.shape)}, and [{expected}] is expected.")
    converted: NDArray[Any] = array.astype(feed.dtype, order="C").reshape(shape)
    return converted
