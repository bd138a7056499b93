"""Which engines a model's process keeps open."""

import asyncio
import shutil

import pytest

from tests.support import random_inputs
from trtwave.errors import EngineError, InputError
from trtwave.serve import voices as module
from trtwave.serve.voices import Voices


def is_open(vocoder):
    try:
        vocoder(random_inputs(vocoder.spec, 1)[0])
    except InputError as error:
        assert "closed" in str(error)  # noqa: PT017
        return False
    return True


async def visit(voices, name):
    async with voices.use(name) as vocoder:
        return vocoder


async def settled(voices):
    """Lets the voices open and close what they will."""
    for _ in range(2):
        await voices.tend()
        await asyncio.gather(*(each.opening for each in voices._voices.values() if each.opening))
        await asyncio.wrap_future(voices._thread.submit(int))


@pytest.fixture
def run(thirty, tmp_path):
    """Runs `scenario(voices, reports)` on the voices a, b and c, which are links."""

    async def main(scenario):
        reports = []
        voices = Voices({name: tmp_path / name for name in "abc"}, "cpu", reports.append)
        await scenario(voices, reports)
        await voices.close()

    for name, folder in zip("abc", thirty, strict=False):
        (tmp_path / name).symlink_to(folder)
    return lambda scenario: asyncio.run(main(scenario))


def test_callers_who_come_together_open_a_voice_once_and_no_other(run):
    async def scenario(voices, reports):
        assert len(set(await asyncio.gather(*(visit(voices, "b") for _ in range(5))))) == 1
        assert list(voices.usage()) == ["b"]
        assert voices.usage()["b"].audio_seconds == 0  # The warm-up does not count.

    run(scenario)


def test_a_voice_that_was_opened_ahead_is_closed_unless_a_caller_comes(run, monkeypatch):
    async def scenario(voices, reports):
        await asyncio.gather(voices.open_ahead("a"), voices.open_ahead("b"))
        unasked, asked = voices._voices["a"].current.vocoder, await visit(voices, "b")
        await settled(voices)
        assert is_open(unasked)
        monkeypatch.setattr(module, "_UNASKED_SECONDS", 0)
        await settled(voices)
        assert [is_open(each) for each in (unasked, asked, await visit(voices, "a"))] == [False, True, True]

    run(scenario)


def test_only_idle_voices_are_closed_and_only_when_memory_is_short(run, monkeypatch):
    async def scenario(voices, reports):
        async with voices.use("a") as busy:
            idle = await visit(voices, "b")
            await settled(voices)
            assert is_open(idle)
            monkeypatch.setattr(module, "_memory", lambda device: (1, 100))
            newest = await visit(voices, "c")
            await settled(voices)
            assert [is_open(each) for each in (busy, idle, newest)] == [True, False, True]
            monkeypatch.setattr(module, "_IDLE_SECONDS", 0)  # Another process may need the room.
            await settled(voices)
            assert [is_open(each) for each in (busy, newest)] == [True, False]
        assert is_open(await visit(voices, "b"))

    run(scenario)


def test_a_voice_that_finds_no_memory_takes_that_of_the_idlest(run, monkeypatch):
    async def scenario(voices, reports):
        def open_warm(*arguments):
            if is_open(first):
                raise EngineError("The GPU is out of memory.")
            return real(*arguments)

        first, second, real = await visit(voices, "a"), await visit(voices, "b"), module.open_warm
        monkeypatch.setattr(module, "open_warm", open_warm)
        assert [is_open(each) for each in (await visit(voices, "c"), first, second)] == [True, False, True]

    run(scenario)


def test_a_replaced_engine_is_closed_after_its_last_caller_and_a_bad_one_replaces_nothing(run, thirty, tmp_path):
    def point(folder):
        (tmp_path / "a").unlink()
        (tmp_path / "a").symlink_to(folder)

    async def scenario(voices, reports):
        async with voices.use("a") as old:
            point(thirty[5])
            await settled(voices)
            new = await visit(voices, "a")
            assert new is not old
            assert is_open(old)
        (shutil.copytree(thirty[6], tmp_path / "bad") / "model.onnx").write_bytes(b"cut")
        point(tmp_path / "bad")
        await settled(voices)
        assert not is_open(old)
        assert await visit(voices, "a") is new
        (report,) = reports
        assert "model.onnx has 3 bytes" in report

    run(scenario)
