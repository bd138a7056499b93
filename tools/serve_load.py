"""Measures the three models under Triton, with the stock gRPC client in several processes.

python -m tools.serve_load engines/w256
python -m tools.serve_load voices/* --models vocoder --frames 862

It starts its own server on loopback, sends a fixed number of requests, and stops it. Each caller has a connection of
its own, and the audio of each one's first utterance is compared with that of a direct call. With several bundles, the
callers first share one voice, and are then spread over all. The cores that each process used show which is the limit.
The mean wait is split into the callers' own delay in sending, Triton's queue, the models' histogram, and the rest,
which is the time in transit.
"""

import argparse
import asyncio
import gc
import http.client
import multiprocessing
import os
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, wait
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tritonclient.grpc.aio as triton
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

import trtwave
from trtwave.bench.speech import PIECE, pieces_of
from trtwave.bundle.bundle import Bundle
from trtwave.cli import console
from trtwave.core import driver
from trtwave.core.gpu import gpus
from trtwave.models.registry import spec_of
from trtwave.models.workload import stretch
from trtwave.runtime.inputs import EngineForm
from trtwave.serve.address import Address
from trtwave.serve.catalog import Catalog, catalog_of, entries_of, open_bundles
from trtwave.serve.config import LIVE, STREAM, WHOLE
from trtwave.serve.server import running

TIMEOUT_SECONDS = 300
LEAD_SECONDS = 0.7
"""The callers have this long to connect, and then start together."""

Tensors = dict[str, NDArray[Any]]


class Caller(NamedTuple):
    model: str
    voice: str
    seed: int
    requests: list[Tensors]
    """Whole utterances, each sent when the last is answered, or the chunks of one."""
    period: float
    """The seconds of audio in a request."""


class Heard(NamedTuple):
    audio: NDArray[np.float32]
    """Of the caller's first utterance."""
    waits: list[float]
    """For each request, from when it was due until its first audio."""
    delays: list[float]
    """The part of each wait that passed before the request was sent."""
    ended: float


def inputs_of(tensors: Tensors, caller: Caller) -> list[Any]:
    tensors = tensors | {"seed": np.array([[caller.seed]], np.uint64), "voice": np.array([[caller.voice]], object)}
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in tensors.items()
    ]


async def responses(client: Any, caller: Caller, index: int) -> AsyncIterator[Any]:
    async def request() -> AsyncIterator[dict[str, Any]]:
        yield {"model_name": STREAM, "inputs": inputs}

    inputs, last = inputs_of(caller.requests[index], caller), len(caller.requests) - 1
    if caller.model == STREAM:
        async for answer, error in client.stream_infer(request()):
            if error:
                raise error
            yield answer
    else:
        place = {"sequence_id": caller.seed + 1, "sequence_start": index == 0, "sequence_end": index == last}
        yield await client.infer(caller.model, inputs, **(place if caller.model == LIVE else {}))


async def converse(client: Any, caller: Caller, due: float) -> Heard:
    """A live caller sends a chunk as often as one is heard, from a random start."""
    paced, pieces, delays = caller.model == LIVE, [], []
    waits: list[float] = []
    due += np.random.default_rng(caller.seed).uniform(0, caller.period) if paced else 0
    for index in range(len(caller.requests)):
        await asyncio.sleep(due - time.monotonic())
        delays.append(time.monotonic() - due)
        async for answer in responses(client, caller, index):
            if len(waits) == index:
                waits.append(time.monotonic() - due)
            if paced or index == 0:
                pieces.append(answer.as_numpy("audio")[0])
        due = due + caller.period if paced else time.monotonic()
    return Heard(np.concatenate(pieces), waits, delays, time.monotonic())


def client_process(url: str, callers: Sequence[Caller], start: float) -> tuple[list[Heard], float]:
    """What the callers heard, and the CPU seconds that they took."""

    async def main() -> tuple[list[Heard], float]:
        async with AsyncExitStack() as stack, asyncio.timeout(TIMEOUT_SECONDS):
            clients = [await stack.enter_async_context(triton.InferenceServerClient(url)) for _ in callers]
            await asyncio.gather(*(client.is_server_ready() for client in clients))
            gc.freeze()
            before = time.process_time()
            heard = await asyncio.gather(*(converse(*pair, start) for pair in zip(clients, callers, strict=True)))
            return heard, time.process_time() - before

    return asyncio.run(main())


@dataclass(frozen=True)
class Load:
    bundles: Mapping[str, Bundle]
    address: Address
    pool: Executor
    processes: int

    def caller(self, model: str, voice: str, frames: int, requests: int) -> Caller:
        bundle, entry = self.bundles[voice], self.catalog[voice]
        spec = spec_of(bundle)
        sent: list[Tensors] = []
        for piece in pieces_of(spec, bundle.speech, requests if model == LIVE else 1, frames):
            arrays = zip(entry.inputs, piece.values() if isinstance(piece, dict) else [piece], strict=True)
            sent.append({tensor.name: np.atleast_1d(array)[None] for tensor, array in arrays})
        return Caller(
            model, voice, 0, sent if model == LIVE else sent * requests, frames * spec.hop / entry.sample_rate
        )

    @cached_property
    def catalog(self) -> Catalog:
        return catalog_of(entries_of(self.bundles))

    def run(self, callers: Sequence[Caller]) -> tuple[list[Heard], str]:
        """What each caller heard, and the findings."""
        model, count = callers[0].model, min(self.processes, len(callers))
        histogram = "trtwave_request_seconds" if model == LIVE else "trtwave_first_audio_seconds"
        before, start = self.readings(model, histogram), time.monotonic() + LEAD_SECONDS
        url = f"{self.address.host}:{self.address.grpc}"
        jobs = [self.pool.submit(client_process, url, callers[first::count], start) for first in range(count)]
        shares, client_seconds = zip(*(job.result() for job in jobs), strict=True)
        heard = [shares[index % count][index // count] for index in range(len(callers))]
        time.sleep(0.2)  # The metrics lag.
        total, queued, requests, in_triton, in_model = self.readings(model, histogram) - before
        seconds, waits = max(each.ended for each in heard) - start, 1000 * np.hstack([each.waits for each in heard])
        said = sum(each.period * len(each.requests) for each in callers)
        parts = {
            "before sending": 1000 * np.mean([each.delays for each in heard]),
            "in Triton's queue": queued / 1000 / requests,
            f"in {histogram}": 1000 * total / requests,
        }
        parts["in transit"] = waits.mean() - sum(parts.values())
        return heard, (
            f"{said / seconds:,.0f} x real time; audio in {np.median(waits):.1f} ms at the median, "
            f"{np.percentile(waits, 99):.1f} at p99, and {waits.mean():.1f} on average "
            f"({', '.join(f'{each:.1f} {place}' for place, each in parts.items())}); cores: "
            f"the busiest client {max(client_seconds) / seconds:.2f}, Triton {in_triton / seconds:.2f}, "
            f"the model {in_model / seconds:.2f}"
        )

    def readings(self, model: str, histogram: str) -> NDArray[np.float64]:
        """The histogram's seconds, the queue's microseconds, the requests, and Triton's and the model's CPU seconds."""
        with closing(http.client.HTTPConnection(self.address.host, self.address.metrics)) as connection:
            connection.request("GET", "/metrics")
            lines = [line for line in connection.getresponse().read().decode().splitlines() if f'"{model}"' in line]
        names = f"{histogram}_sum", "nv_inference_queue_duration_us", f"{histogram}_count"
        totals = [sum(float(line.split()[-1]) for line in lines if line.startswith(name)) for name in names]
        models = [_status(pid) for pid in set(re.findall(r'process="(\d+)"', "".join(lines)))]
        return np.array([*totals, _status(models[0][0])[1], sum(seconds for _, seconds in models)])

    def check(self, results: Sequence[tuple[Caller, Heard]]) -> None:
        for voice, bundle in self.bundles.items():
            with trtwave.load(bundle.root) as vocoder:
                for caller, heard in (each for each in results if each[0].voice == voice):
                    inputs = stretch(vocoder.spec, bundle.speech, len(heard.audio) // vocoder.spec.hop)
                    expected = vocoder(EngineForm(inputs), seed=caller.seed)
                    # Other windows round otherwise in fp16, so the threshold is 40 dB. Another seed gives about 0.
                    if not np.square(heard.audio - expected).sum() <= 1e-4 * np.square(expected).sum():
                        raise SystemExit(f"The audio of {caller.model}'s caller {caller.seed} is not a direct call's.")


def _status(pid: str) -> tuple[str, float]:
    """A process's parent, and its own CPU seconds."""
    fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
    return fields[1], (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _gpu_mebibytes() -> int:
    return sum(driver.memory_in_use(gpu.index) for gpu in gpus()) >> 20


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", choices=[WHOLE, STREAM, LIVE], default=[WHOLE, STREAM, LIVE])
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--requests", type=int, default=12, help="of each client; a live one sends twice as many")
    parser.add_argument("--frames", type=int, nargs="+", default=[430, 88])
    parser.add_argument("--live-clients", type=int, nargs="+", default=[400])
    parser.add_argument("--processes", type=int, default=8, help="of the clients")
    args = parser.parse_args(argv)
    bundles = open_bundles(args.bundles)
    results: list[tuple[Caller, Heard]] = []
    spreads = [list(bundles)[:1], list(bundles)][: min(len(bundles), 2)]
    with ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn")) as pool:
        ready, unused = [pool.submit(_status, "self") for _ in range(args.processes)], _gpu_mebibytes()
        with running(bundles, address := Address.find(), console.ConsoleProgress()):
            load = Load(bundles, address, pool, args.processes)
            wait(ready)
            for model, voices in product(args.models, spreads):
                whole = [(args.clients, frames, args.requests) for frames in args.frames]
                live = [(clients, PIECE, 2 * args.requests) for clients in args.live_clients]
                for clients, frames, requests in live if model == LIVE else whole:
                    kinds = [load.caller(model, voice, frames, requests) for voice in voices]
                    callers = [kinds[seed % len(kinds)]._replace(seed=seed) for seed in range(clients)]
                    load.run([each._replace(requests=each.requests[:2]) for each in callers])  # Opens and warms all.
                    heard, findings = load.run(callers)
                    results += zip(callers, heard, strict=True)
                    memory = f"; {_gpu_mebibytes() - unused:,} MiB of GPU memory" if gpus() else ""
                    console.say(
                        f"{model}, {clients} clients of {len(voices)} voices, {frames} frames: {findings}{memory}"
                    )
    load.check(results)


if __name__ == "__main__":
    main()
