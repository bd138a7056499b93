"""Forks, and the end of the interpreter. Each runs in a process of its own, without torch."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import asyncio, os, sys, threading, time, numpy as np, trtwave
from trtwave.runtime.vocoder import Vocoder
vocoder = trtwave.load(sys.argv[1], device=sys.argv[2])
mel = np.random.default_rng(0).normal(-5, 2, (vocoder.spec.bands, 40)).clip(-11, 2)
expected = asyncio.run(vocoder.acall(mel, seed=1))

def in_child(function):
    if not (pid := os.fork()):
        try:
            print(function())
        except trtwave.TrtwaveError as error:
            print(error)
        vocoder.close()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
"""


def output_of(script, bundle, device="cpu"):
    command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(script), bundle, device]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_child_works_if_the_engine_was_idle_and_otherwise_says_why_not(deep_bundle):
    same, fresh, other, refusal, reloaded, parent = output_of(
        """
        in_child(lambda: np.array_equal(asyncio.run(vocoder.acall(mel, seed=1)), expected))
        in_child(lambda: vocoder(mel)[:4].tolist())
        in_child(lambda: vocoder(mel)[:4].tolist())

        executor, inside, forked = vocoder._scheduler.executor, threading.Event(), threading.Event()
        run = executor.run
        executor.run = lambda *work: (inside.set(), forked.wait(), run(*work))[-1]
        caller = threading.Thread(target=lambda: print(np.array_equal(vocoder(mel, seed=1), expected)))
        caller.start()
        inside.wait()
        in_child(lambda: vocoder(mel))
        in_child(lambda: np.array_equal(trtwave.load(sys.argv[1], device="cpu")(mel, seed=1), expected))
        forked.set()
        """,
        deep_bundle,
    )
    assert (same, reloaded, parent) == ("True",) * 3
    assert fresh != other
    assert "another thread was in a call" in refusal


@pytest.mark.gpu
def test_a_child_cannot_use_its_parents_gpu_and_says_so(voice_cuda_bundle):
    script = "in_child(lambda: vocoder(mel)); print(np.array_equal(vocoder(mel, seed=1), expected))"
    refusal, parent = output_of(script, voice_cuda_bundle, "0")
    assert "CUDA does not survive a fork" in refusal
    assert parent == "True"


def test_threads_outlive_the_main_one_and_abandoned_work_does_not_spoil_the_exit(deep_bundle):
    script = """
        async def late():
            print(np.array_equal(await vocoder.acall(mel, seed=1), expected))
            asyncio.create_task(vocoder.acall(np.tile(mel, 20)))
            await asyncio.sleep(0.02)

        threading.Thread(target=lambda: (threading.main_thread().join(), asyncio.run(late()))).start()
    """
    assert output_of(script, deep_bundle) == ["True"]


def test_daemon_threads_that_are_still_pushing_do_not_spoil_the_exit(deep_bundle):
    script = """
        def push(**options):
            live = vocoder.open_stream(**options)
            while True:
                live.push(mel)
                pushed.release()

        pushed = threading.Semaphore(0)
        threading.Thread(target=push, kwargs={"sample_rate": 8000}, daemon=True).start()
        print(all(pushed.acquire() for _ in range(3)))
        time.sleep(0.002)
    """
    assert [output_of(script, deep_bundle) for _ in range(3)] == [["True"]] * 3
