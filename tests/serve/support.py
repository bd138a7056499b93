"""A real `trtwave serve` on free loopback ports, and the stock client's side of it."""

import os
import queue
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import tritonclient.grpc
from tritonclient.utils import np_to_triton_dtype

TYPES = {"sigma": np.float32, "seed": np.uint64, "denoise": np.float32, "sample_rate": np.int32, "encoding": object}
TYPES["voice"] = object
PATIENCE = 60


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    http: str = ""
    grpc: str = ""
    metrics: str = ""

    def client(self):
        return tritonclient.grpc.InferenceServerClient(self.grpc)

    def ports(self):
        return [int(each.split(":")[1]) for each in (self.http, self.grpc, self.metrics)]

    def shared_memory(self):
        (scratch,) = self.log.parent.glob("tmp/trtwave-*")
        return list(Path("/dev/shm").glob(f"{scratch.name}*"))

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        page = build_opener(ProxyHandler({})).open(f"http://{self.metrics}/metrics", timeout=PATIENCE).read().decode()
        lines = [line for line in page.splitlines() if line.startswith(name + "{")]
        lines = [line for line in lines if all(f'{key}="{value}"' in line for key, value in labels.items())]
        return sum(float(line.split()[-1]) for line in lines)

    def pending(self, model):
        return self.metric("trtwave_pending_requests", model=model)

    def processes(self):
        """Triton, and then its children."""
        (triton,) = children(self.process.pid)
        return [triton, *children(triton)]


@contextmanager
def started(bundle, folder, **variables):
    """The command on a bundle or on a list of arguments, in a folder whose `tmp` is its TMPDIR."""
    (folder / "tmp").mkdir()
    variables |= {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(folder / "tmp")}
    variables = os.environ | variables | {"OMP_NUM_THREADS": "1"}  # So that a long request keeps any machine busy.
    command = [sys.executable, "-m", "trtwave", "serve", *map(str, bundle if isinstance(bundle, list) else [bundle])]
    command += [f"--{service}-port=0" for service in ("http", "grpc", "metrics")]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            yield Server(process, folder / "log")
        finally:
            process.terminate()


@contextmanager
def serving(bundle, folder, **variables):
    with started(bundle, folder, **variables) as server:
        printed = "".join(server.process.stdout.readline() for _ in range(4))
        assert "Ready" in printed, server.log.read_text()
        server.http, server.grpc, server.metrics = re.findall(r"127\.0\.0\.1:\d+", printed)
        yield server


def in_place_of_the_commands(folder, triton, repository, *flags):
    """Variables under which the command's Triton serves this repository, which takes the place of its first flag."""
    own, _ = triton
    program = f"{own.triton}/bin/tritonserver --backend-directory={own.triton}/backends"
    script = f'shift; PATH={own.root}/bin:$PATH exec {program} --model-repository={repository} "$@" {" ".join(flags)}'
    return on_path(folder, script)


def on_path(folder, script, usage=""):
    """Variables under which `tritonserver` is this shell script. Like the real one, it fails on `--help`."""
    (folder / "bin").mkdir()
    (folder / "bin/tritonserver").write_text(
        f"""#!/bin/sh\n[ "$1" = --help ] && echo '{usage}' >&2 && exit 1\n{script}\n"""
    )
    (folder / "bin/tritonserver").chmod(0o755)
    return {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}


def tensors(mel, protocol=tritonclient.grpc, **options):
    """A request's inputs, for one mel, for a batch, or for a mapping of whole tensors."""
    arrays = dict(mel) if isinstance(mel, dict) else {"mel": mel if mel.ndim == 3 else mel[None]}
    arrays |= {name: np.array(value, TYPES[name]).reshape(-1, 1) for name, value in options.items()}
    return [
        protocol.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def send_all(client, requests, model="vocoder"):
    """Sends them without waiting. The queue receives each one's index, and its audio or its error."""
    answers = queue.Queue()
    for index, inputs in enumerate(requests):
        client.async_infer(
            model, inputs, lambda result, error, index=index: answers.put((index, error or result.as_numpy("audio")))
        )
    return answers


def take(answers, count):
    return dict(answers.get(timeout=PATIENCE) for _ in range(count))


def open_stream(client, inputs, output="audio", **more):
    """Sends one request, and returns an iterator over its pieces of audio."""
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result))
    client.async_stream_infer("vocoder_stream", inputs, enable_empty_final_response=True, **more)

    def pieces():
        while True:
            if isinstance(answer := answers.get(timeout=PATIENCE), Exception):
                raise answer
            if answer.get_response().parameters["triton_final_response"].bool_param:
                return
            yield answer.as_numpy(output)

    return pieces()


def send_chunks(client, chunks, sequence, protocol=tritonclient.grpc, **options):
    """One request after another, each awaited. The options go with the first."""
    for index, chunk in enumerate(chunks):
        inputs, last = tensors(chunk, protocol, **({} if index else options)), index == len(chunks) - 1
        yield client.infer("vocoder_live", inputs, sequence_id=sequence, sequence_start=not index, sequence_end=last)


def children(pid):
    return [int(each) for file in Path(f"/proc/{pid}/task").glob("*/children") for each in _read(file).split()]


def alive(pid):
    return re.search(r"State:\s+[^ZX\s]", _read(Path(f"/proc/{pid}/status"))) is not None


def eventually(condition, pause=0.02):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


def _read(file):
    with suppress(OSError):
        return file.read_text()
    return ""
