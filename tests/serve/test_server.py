"""How the real server is found, started and stopped."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.bundle.doubles import A10, Machine
from tests.serve.support import (
    PATIENCE,
    alive,
    children,
    eventually,
    in_place_of_the_commands,
    on_path,
    open_stream,
    send_all,
    serving,
    started,
    take,
    tensors,
)
from tests.support import random_inputs, snr
from tools import serve_load
from trtwave.cli.main import main
from trtwave.core import limits
from trtwave.core.files import remove
from trtwave.models.registry import spec_of
from trtwave.serve.address import Address
from trtwave.serve.process import status_after, supervised


def leftovers(folder, scratch_name):
    return [*folder.glob("tmp/trtwave-*"), *Path("/dev/shm").glob(f"{scratch_name}*")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_a_signal_finishes_the_requests_and_leaves_nothing(bundle, triton, tmp_path, number):
    mel, _ = random_inputs(spec_of(bundle), 6000)
    with serving(bundle.root, tmp_path, **triton[1]) as server, server.client() as client:
        processes, (scratch,) = server.processes(), tmp_path.glob("tmp/trtwave-*")
        assert len(processes) == len(leftovers(tmp_path, scratch.name)) == 4
        answers = send_all(client, [tensors(mel)])
        eventually(lambda: server.pending("vocoder") or not answers.empty())
        server.process.send_signal(number)
        assert take(answers, 1)[0].shape == (1, 6000 * 256)
        assert server.process.wait(PATIENCE) == 0
    assert not any(map(alive, processes))
    assert leftovers(tmp_path, scratch.name) == []
    assert "Traceback" not in server.log.read_text()


def test_the_server_dies_with_a_killed_command(bundle, triton, tmp_path):
    with serving(bundle.root, tmp_path, **triton[1]) as server, server.client() as client:
        processes, (scratch,) = server.processes(), tmp_path.glob("tmp/trtwave-*")
        # While a gRPC stream is open, Triton would never end by itself.
        assert list(open_stream(client, tensors(random_inputs(spec_of(bundle), 3)[0])))
        server.process.kill()
        eventually(lambda: not any(map(alive, processes)))
    for path in leftovers(tmp_path, scratch.name):
        remove(path)


@pytest.mark.parametrize(("member", "words"), [(0, "Triton was killed by signal 9"), (1, "A model's process has died")])
def test_a_crash_is_an_error_and_leaves_nothing(bundle, triton, tmp_path, member, words):
    with serving(bundle.root, tmp_path, **triton[1]) as server:
        processes, (scratch,) = server.processes(), tmp_path.glob("tmp/trtwave-*")
        os.kill(processes[member], signal.SIGKILL)
        eventually(lambda: not Address("127.0.0.1", *server.ports()).is_ready())
        assert server.process.wait(PATIENCE) == 1
    assert f"error: {words}" in server.log.read_text()
    eventually(lambda: not any(map(alive, processes)))
    assert leftovers(tmp_path, scratch.name) == []


def test_an_interrupt_before_it_is_ready_stops_it(bundle, tmp_path):
    with started(bundle.root, tmp_path, **on_path(tmp_path, "sleep 100 & wait")) as server:
        eventually(lambda: any(map(children, children(server.process.pid))))
        processes = server.processes()
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 130
    eventually(lambda: not any(map(alive, processes)))


def test_an_interrupt_while_the_child_starts_leaves_none_of_its_family(tmp_path, monkeypatch):
    family = []

    class Interrupted(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            eventually(lambda: children(self.pid))
            family.extend([self.pid, *children(self.pid)])
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    with pytest.raises(KeyboardInterrupt), supervised(["sh", "-c", "sleep 100 & wait"], os.environ, tmp_path, grace=1):
        pytest.fail("The interrupt was lost.")
    eventually(lambda: not any(map(alive, family)))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_child_that_ignores_sigterm_is_killed(tmp_path):
    with supervised(["sh", "-c", "trap '' TERM; sleep 100 & wait"], os.environ, tmp_path, grace=0.1) as process:
        eventually(lambda: children(process.pid))
        (grandchild,) = children(process.pid)
    assert process.returncode == -signal.SIGKILL
    eventually(lambda: not alive(grandchild))


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", -9), ("sleep 100", None)])
def test_watching_a_child_takes_no_lock_that_an_interrupt_could_leave_held(tmp_path, script, status):
    with supervised(["sh", "-c", script], os.environ, tmp_path, grace=PATIENCE) as process, process._waitpid_lock:
        assert status_after(process, 0.05 if status is None else PATIENCE) == status
    assert process.returncode == (-signal.SIGTERM if status is None else status)


def test_a_damaged_bundle_is_an_error(bundle, triton, tmp_path):
    (shutil.copytree(bundle.root, tmp_path / "damaged") / "model.onnx").write_bytes(b"cut")
    with started(tmp_path / "damaged", tmp_path, **triton[1]) as server:
        assert (server.process.wait(PATIENCE), server.process.stdout.read()) == (1, "")
    assert "model.onnx has 3 bytes" in server.log.read_text().splitlines()[-1]


def test_a_tritonserver_on_path_serves_a_moved_export(bundle, vocoder, triton, tmp_path):
    source = shutil.copytree(bundle.root, tmp_path / "source")
    assert main(["serve", str(source), "--export", str(tmp_path / "exported")]) == 0
    shutil.rmtree(source)
    moved = (tmp_path / "exported").rename(tmp_path / "moved")
    (moved / "vocoder").rename(moved / "alice")
    shutil.rmtree(moved / "vocoder_stream")
    variables = in_place_of_the_commands(tmp_path, triton, moved) | {"TRTWAVE_CACHE": str(tmp_path / "cache")}
    mel, _ = random_inputs(vocoder.spec, 20)
    with serving(bundle.root, tmp_path, **variables) as server, server.client() as client:
        assert snr(vocoder(mel, seed=1)[None], client.infer("alice", tensors(mel, seed=1)).as_numpy("audio")) > 100
    assert not (tmp_path / "cache/triton").exists()


@pytest.mark.parametrize("has_flag", [False, True])
def test_a_tritonserver_that_can_limit_an_http_request_is_told_to(bundle, tmp_path, has_flag):
    variables = on_path(tmp_path, 'echo "$@"', "  --http-max-input-size <integer>" if has_flag else "  --http-port")
    with started(bundle.root, tmp_path, **variables) as server:
        server.process.wait(PATIENCE)
    sizes = re.findall(r"--model-repository.* --http-max-input-size=(\d+)", server.log.read_text())
    assert len(sizes) == has_flag
    longest = json.dumps(np.full((1, 5, limits.SERVED_FRAMES), -11.512925, np.float32).tolist())
    assert all(len(longest) < int(size) < 5 * 10**6 * 4 for size in sizes)  # The last is a million frames, as binary.


def test_a_model_can_be_reloaded(bundle, vocoder, triton, tmp_path):
    assert main(["serve", str(bundle.root), "--export", str(tmp_path / "models")]) == 0
    flags = "--model-control-mode=explicit", "--load-model=vocoder"
    variables = in_place_of_the_commands(tmp_path, triton, tmp_path / "models", *flags)
    mel, _ = random_inputs(vocoder.spec, 20)
    with serving(bundle.root, tmp_path, **variables) as server, server.client() as client:
        for _ in range(2):
            _, old = server.processes()
            (tmp_path / "models/vocoder/1/model.py").touch()
            client.load_model("vocoder")
            eventually(lambda old=old: not alive(old))
            with pytest.raises(InferenceServerException, match="sigma is -1"):
                client.infer("vocoder", tensors(mel, sigma=-1))
            eventually(lambda: server.metric("trtwave_errors_total", code="INVALID_ARG") == 1)
            assert (
                snr(vocoder(mel, seed=1)[None], client.infer("vocoder", tensors(mel, seed=1)).as_numpy("audio")) > 100
            )


@pytest.mark.skipif(np.__version__ < "2", reason="needs NumPy 2")
def test_a_tritonserver_that_cannot_use_our_numpy_says_so(bundle, triton, tmp_path):
    own, _ = triton
    if own.version != f"{sys.version_info.major}.{sys.version_info.minor}":
        pytest.skip("needs a Python that the wheel supports")
    script = f'exec {own.triton}/bin/tritonserver --backend-directory={own.triton}/backends "$@"'
    with started(bundle.root, tmp_path, **on_path(tmp_path, script)) as server:
        assert server.process.wait(PATIENCE) == 1
    assert "pip install 'numpy<2'" in server.log.read_text()


def test_the_servers_environment_has_numpy_1_and_no_torch(triton):
    code = "import numpy, importlib.util as u; print(numpy.__version__[0], u.find_spec('torch'))"
    assert subprocess.check_output([triton[0].root / "bin/python", "-Ic", code], text=True) == "1 None\n"


def test_ports_that_cannot_be_used_are_refused(bundle, capsys):
    free = ["serve", str(bundle.root), "--http-port=0", "--grpc-port=0", "--metrics-port=0"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main([*free, f"--grpc-port={port}"]) == 2
    assert f"127.0.0.1:{port} (Address already in use)" in capsys.readouterr().err
    assert main([*free, f"--grpc-port={port}", f"--metrics-port={port}"]) == 2
    assert "--metrics-port" in capsys.readouterr().err
    assert main([*free, "--http-port=70000"]) == 2


def test_a_gpu_with_no_engine_is_an_error(bundle, monkeypatch, capsys):
    Machine(A10).install(monkeypatch)
    monkeypatch.setattr("trtwave.backends.onnxruntime.run.unsupported", lambda engine, gpu: "no CUDA provider")
    assert main(["serve", str(bundle.root), "--http-port=0", "--grpc-port=0", "--metrics-port=0"]) == 1
    errors = capsys.readouterr().err
    assert all(words in errors for words in ("no CUDA provider", "--arch sm_86", "CUDA_VISIBLE_DEVICES"))


@pytest.mark.filterwarnings("ignore:The ONNX model runs on the CPU")
def test_the_load_benchmark_runs(bundle, triton, monkeypatch, capsys):
    Machine().install(monkeypatch)
    for name, value in triton[1].items():
        monkeypatch.setenv(name, value)
    serve_load.main(
        [str(bundle.root), "--clients=4", "--requests=2", "--frames=60", "--live-clients=3", "--processes=2"]
    )
    printed = capsys.readouterr().out
    assert (printed.count("x real time"), printed.count("at p99")) == (3, 3)
