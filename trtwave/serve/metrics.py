"""What one model's process tells Prometheus. It imports only inside Triton.

Every change of a metric is a round trip to Triton's process, and Triton 2.51 crashes if two threads change one at once.
So callers only queue their changes, and one thread makes them.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import triton_python_backend_utils as triton

from trtwave.runtime.stats import BUCKETS
from trtwave.serve.voices import Usage

FIRST_AUDIO = "trtwave_first_audio_seconds"
REQUEST = "trtwave_request_seconds"
CODES = ("INVALID_ARG", "UNAVAILABLE", "CANCELLED", "INTERNAL")

_PENDING = "trtwave_pending_requests"
_ERRORS = "trtwave_errors_total"
_OF_USAGE = ("trtwave_audio_seconds_total", "trtwave_late_pieces_total", "trtwave_open_streams")
"""In the order of the fields of `Usage`."""
_FAMILIES = {
    FIRST_AUDIO: ("HISTOGRAM", "From an utterance's first request to the sending of its first audio"),
    REQUEST: ("HISTOGRAM", "From a request to the sending of its last response, unless that is an error"),
    _PENDING: ("GAUGE", "Requests that wait or run"),
    _ERRORS: ("COUNTER", "Requests that were answered with an error"),
    _OF_USAGE[0]: ("COUNTER", "Seconds of audio that were made"),
    _OF_USAGE[1]: ("COUNTER", "Pieces of streams that were ready only after the audio before them had run out"),
    _OF_USAGE[2]: ("GAUGE", "Streams that are open"),
}
_PERIOD_SECONDS = 0.05

_Key = tuple[str, str | None, str | None]
"""A family, and the labels `voice` and `code`."""


class Metrics:
    def __init__(self, model: str, device: str, voices: Iterable[str]) -> None:
        # During a reload two processes serve one model. With equal labels, the old would free the new one's metrics.
        self._labels = {"model": model, "device": device, "process": str(os.getpid())}
        self._families = {
            name: triton.MetricFamily(name, description, getattr(triton.MetricFamily, kind))
            for name, (kind, description) in _FAMILIES.items()
        }
        self._series: dict[_Key, Any] = {}
        self._events: deque[tuple[_Key, float]] = deque()
        self._totals: dict[_Key, float] = {}
        self._shown: dict[_Key, float] = {}
        self._metric((_PENDING, None, None))
        for voice in voices:  # Prometheus cannot take the rate of a series that starts with its first event.
            for name in (FIRST_AUDIO, REQUEST, *_OF_USAGE):
                self._metric((name, voice, None))
            for code in CODES:
                self._metric((_ERRORS, voice, code))
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._send_changes, daemon=True)
        self._thread.start()

    def observe(self, histogram: str, voice: str, seconds: float) -> None:
        self._events.append(((histogram, voice, None), seconds))

    def count_error(self, voice: str, code: str) -> None:
        self._events.append(((_ERRORS, voice, code), 1))

    def show(self, pending: int, usages: Mapping[str, Usage]) -> None:
        """Sets the gauges and the running totals."""
        totals: dict[_Key, float] = {(_PENDING, None, None): pending}
        for voice, usage in usages.items():
            totals |= {(name, voice, None): value for name, value in zip(_OF_USAGE, usage, strict=True)}
        self._totals = totals

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._series.clear()  # Triton wants metrics gone before their families.
        self._families.clear()

    def _send_changes(self) -> None:
        while not self._closing.wait(_PERIOD_SECONDS):
            for _ in range(len(self._events)):
                key, value = self._events.popleft()
                (self._metric(key).increment if key[0] == _ERRORS else self._metric(key).observe)(value)
            for key, total in self._totals.items():
                change = total - self._shown.get(key, 0)
                if change > 0 or (change < 0 and _FAMILIES[key[0]][0] == "GAUGE"):
                    self._metric(key).increment(change)
                    self._shown[key] = total

    def _metric(self, key: _Key) -> Any:
        if key not in self._series:
            name, voice, code = key
            labels = self._labels | {k: v for k, v in {"voice": voice, "code": code}.items() if v is not None}
            buckets = [list(BUCKETS)] if _FAMILIES[name][0] == "HISTOGRAM" else []
            self._series[key] = self._families[name].Metric(labels, *buckets)
        return self._series[key]
