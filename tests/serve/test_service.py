"""Many voices, their replacement and their metrics, on a real Triton."""

import gc
import itertools
import json
import re
import shutil
import threading
import time
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import trtwave
from tests.serve.support import (
    eventually,
    in_place_of_the_commands,
    open_stream,
    send_all,
    send_chunks,
    serving,
    take,
    tensors,
)
from tests.support import snr
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.core.hashes import describe_folder
from trtwave.models.workload import repeated, speech

FRAMES, SEED = 48, 3


def mel_for(folder):
    return repeated(speech(Bundle.open(folder).manifest.mel.bands), FRAMES)


def audio_of(folder):
    with trtwave.load(folder, device="cpu") as vocoder:
        return vocoder(mel_for(folder), seed=SEED)[None]


def whole(client, voice, mel):
    return client.infer("vocoder", tensors(mel, seed=SEED, voice=voice)).as_numpy("audio")


def streamed(client, voice, mel):
    try:
        return np.hstack(list(open_stream(client, tensors(mel, seed=SEED, voice=voice))))
    finally:
        client.stop_stream()


def live(client, voice, mel):
    answers = send_chunks(client, np.array_split(mel, 3, axis=1), str(uuid.uuid4()), seed=SEED, voice=voice)
    return np.hstack([each.as_numpy("audio") for each in answers])


def wrong_copy(source, other, folder):
    """A bundle that is intact, but whose engine is another voice's, so that only running it shows the fault."""
    shutil.copyfile(other / "model.onnx", shutil.copytree(source, folder) / "model.onnx")
    manifest = Bundle.open(folder).manifest
    engine = msgspec.structs.replace(manifest.engines[0], files={"model.onnx": describe_folder(folder)["model.onnx"]})
    (folder / "manifest.json").write_bytes(msgspec.json.encode(msgspec.structs.replace(manifest, engines=(engine,))))
    return folder


@pytest.fixture(scope="module")
def audios(thirty):
    return list(map(audio_of, thirty))


@pytest.fixture(scope="module")
def server(thirty, triton, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (shutil.copytree(thirty[0], folder / "damaged") / "model.onnx").write_bytes(b"cut")
    bundles = [*thirty, folder / "damaged", wrong_copy(thirty[0], thirty[1], folder / "wrong")]
    with serving(bundles, folder, **triton[1]) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


def test_thirty_voices_each_give_their_own_audio_from_three_processes(server, client, thirty, audios):
    assert max(snr(a, b) for a, b in itertools.combinations(audios, 2)) < 20
    requests = [tensors(mel_for(folder), seed=SEED, voice=folder.name) for folder in thirty]
    answers = take(send_all(client, requests), 30)
    for index, (folder, expected) in enumerate(zip(thirty, audios, strict=True)):
        assert snr(expected, answers[index]) > 100
        assert all(snr(expected, ask(client, folder.name, mel_for(folder))) > 80 for ask in (streamed, live))
    assert len(server.processes()) == 1 + 3


def test_clients_can_list_the_voices(client, thirty):
    parameters = client.get_model_config("vocoder").config.parameters
    voices = json.loads(parameters["voices"].string_value)
    assert list(voices)[:30] == [folder.name for folder in thirty]
    assert [voices[name]["sample_rate"] for name in ("voice00", "voice29")] == [22050, 16000]
    assert voices["voice29"]["inputs"] == [{"name": "mel", "datatype": "FP32", "shape": [-1, 6, -1]}]
    assert "sample_rate" not in parameters  # No one rate is right for all.


@pytest.mark.parametrize("ask", [whole, streamed, live])
def test_a_voice_that_is_unknown_or_fails_touches_no_other(server, client, thirty, audios, ask):
    mel = mel_for(thirty[0])
    causes = {
        "nobody": "no voice 'nobody'. Name one of: voice00, ",
        "damaged": "'damaged' cannot be opened",
        "wrong": "failed verification",
        "voice29": "takes 6 bands",
    }
    for voice, cause in causes.items():
        with pytest.raises(InferenceServerException, match=cause):
            ask(client, voice, mel)
        assert snr(audios[0], ask(client, "voice00", mel)) > 80
    assert "model.onnx has 3 bytes" in server.log.read_text()
    assert client.is_server_ready()


def test_a_request_must_name_one_voice_and_keep_to_it(client, thirty):
    mel = mel_for(thirty[0])
    with pytest.raises(InferenceServerException, match="no input `voice`"):
        client.infer("vocoder", tensors(mel))
    with pytest.raises(InferenceServerException, match="voice differs between the rows"):
        client.infer("vocoder", tensors(np.stack([mel, mel]), voice=["voice00", "voice01"]))
    client.infer("vocoder_live", tensors(mel, voice="voice00"), sequence_id=1, sequence_start=True)
    with pytest.raises(InferenceServerException, match="voice changes within a sequence"):
        client.infer("vocoder_live", tensors(mel, voice="voice01"), sequence_id=1, sequence_end=True)


def test_the_metrics_say_what_a_voices_callers_got(server, client, thirty):
    def gained(name, model="vocoder", **labels):
        key = name, model, *labels.values()
        value = server.metric(f"trtwave_{name}", model=model, voice="voice07", **labels)
        return value - before.setdefault(key, value)

    before, mel = {}, repeated(mel_for(thirty[7]), 12000)
    time.sleep(0.3)  # The metrics of earlier tests lag.
    for name in ("request_seconds_sum", "request_seconds_count", "first_audio_seconds_sum", "audio_seconds_total"):
        gained(name), gained(name, "vocoder_stream")
    gained("errors_total", code="INVALID_ARG"), gained("late_pieces_total", "vocoder_live")

    start = time.monotonic()
    answers = send_all(client, [tensors(mel, voice="voice07", encoding="mulaw", sample_rate=8000)] * 4)
    waited = [(answers.get(timeout=60), time.monotonic() - start)[1] for _ in range(4)]
    with pytest.raises(InferenceServerException):
        whole(client, "voice07", mel * np.nan)
    eventually(lambda: gained("errors_total", code="INVALID_ARG") == 1 and gained("request_seconds_count") == 4)
    eventually(lambda: gained("audio_seconds_total") == pytest.approx(4 * 12000 * 256 / 22050))
    assert sum(waited) / 2 < gained("first_audio_seconds_sum") <= gained("request_seconds_sum") < sum(waited)

    streamed(client, "voice07", mel)
    eventually(lambda: gained("request_seconds_count", "vocoder_stream") == 1)
    assert 0 < gained("first_audio_seconds_sum", "vocoder_stream") < gained("request_seconds_sum", "vocoder_stream")

    chunks = send_chunks(client, np.split(mel[:, :30], [20], axis=1), 2, voice="voice07")
    next(chunks)
    eventually(lambda: server.metric("trtwave_open_streams", voice="voice07") == 1)
    time.sleep(0.3)  # Longer than the first chunk's audio.
    next(chunks)
    eventually(lambda: server.metric("trtwave_open_streams", voice="voice07") == 0)
    eventually(lambda: gained("late_pieces_total", "vocoder_live") == 1)


def test_an_export_of_several_voices_serves_them(thirty, audios, triton, tmp_path):
    folders = [shutil.copytree(thirty[28], tmp_path / 'Zoë "28"'), thirty[29]]
    assert main(["serve", *map(str, folders), "--export", str(tmp_path / "models")]) == 0
    for unused in ("vocoder_stream", "vocoder_live"):
        shutil.rmtree(tmp_path / "models" / unused)
    variables = in_place_of_the_commands(tmp_path, triton, tmp_path / "models")
    with serving(thirty[0], tmp_path, **variables) as server, server.client() as client:
        for folder, expected in zip(folders, audios[28:], strict=True):
            assert snr(expected, whole(client, folder.name, mel_for(folder))) > 100


def by_publishing(source, target):
    assert main(["pack", str(source), "-o", str(target)]) == 0


def by_renaming(source, target):
    by_publishing(source, target.with_name("new"))
    shutil.rmtree(target)
    target.with_name("new").rename(target)


def by_overwriting(source, target):
    by_publishing(source, target.with_name("new"))
    shutil.copytree(target.with_name("new"), target, dirs_exist_ok=True)
    shutil.rmtree(target.with_name("new"))


def test_twenty_replacements_under_load_drop_nothing_and_mix_no_voices(thirty, audios, triton, tmp_path):
    def which(audio):
        (index,) = [index for index, expected in enumerate(audios) if snr(expected, audio) > 80]
        return index

    def keep_asking(ask, name):
        with server.client() as own:
            return [which(ask(own, name, mel)) for _ in range(2000) if not done.wait(0.1)]

    names, mel, done, piece = ["a", "b", "c", "d"], mel_for(thirty[0]), threading.Event(), FRAMES // 6
    for index, name in enumerate(names):
        by_publishing(thirty[index], tmp_path / name)
    with (
        serving([*(tmp_path / name for name in names), "--watch"], tmp_path, **triton[1]) as server,
        server.client() as client,
        ThreadPoolExecutor(6) as pool,
    ):
        chunks = send_chunks(client, np.split(mel, FRAMES // piece, axis=1), 1, seed=SEED, voice="a")
        heard = [next(chunks)]
        callers = [pool.submit(keep_asking, ask, name) for ask in (whole, streamed, live) for name in names[:2]]
        try:
            for turn, replace in enumerate([by_publishing, by_renaming, by_overwriting, by_publishing, by_renaming], 1):
                for index, name in enumerate(names):
                    replace(thirty[4 * turn + index], tmp_path / name)
                for (index, name), ask in itertools.product(enumerate(names), (whole, streamed, live)):
                    eventually(lambda: which(ask(client, name, mel)) == 4 * turn + index, 0.2)  # noqa: B023
                heard.append(next(chunks))
        finally:
            done.set()
        assert which(np.hstack([each.as_numpy("audio") for each in heard])) == 0
        for index, caller in enumerate(callers):
            assert caller.result() == sorted(caller.result())
            assert {each % 4 for each in caller.result()} == {index % 2}
        assert server.metric("trtwave_errors_total") == 0
        assert len(list(tmp_path.glob("tmp/trtwave-*/bundles/*"))) == 2 * len(names)


def test_a_bad_replacement_is_reported_and_the_old_voice_stays(thirty, audios, triton, tmp_path):
    folder, mel = shutil.copytree(thirty[0], tmp_path / "a"), mel_for(thirty[0])
    (shutil.copytree(thirty[1], tmp_path / "cut") / "model.onnx").write_bytes(b"cut")
    causes = {
        wrong_copy(thirty[1], thirty[2], tmp_path / "wrong"): "failed verification",
        tmp_path / "cut": "model.onnx has 3 bytes",
        thirty[29]: "Its rate is 16,000 Hz, and clients were told 22,050",
    }
    with serving([folder, thirty[3], "--watch"], tmp_path, **triton[1]) as server, server.client() as client:
        # Each model first opens the voice after its folder has been overwritten.
        for (bad, cause), ask in zip(causes.items(), (whole, streamed, live), strict=True):
            shutil.copytree(bad, folder, dirs_exist_ok=True)
            eventually(lambda cause=cause: cause in server.log.read_text())
            assert snr(audios[0], ask(client, "a", mel)) > 80
        shutil.copytree(thirty[1], folder, dirs_exist_ok=True)
        eventually(lambda: snr(audios[1], whole(client, "a", mel)) > 80, 0.2)


@pytest.mark.filterwarnings("ignore:The ONNX model runs on the CPU")
def test_the_documented_replacement_in_plain_python(thirty, audios):
    (snippet,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/deploy.md").read_text(), re.S)
    names, voices, mel = {"trtwave": trtwave}, {"a": trtwave.load(thirty[0])}, mel_for(thirty[0])
    exec(snippet, names)
    stream, engine = voices["a"].open_stream(seed=SEED), weakref.ref(voices["a"]._scheduler)
    first = stream.push(mel[:, :20])
    names["replace"](voices, "a", thirty[1], mel)
    assert snr(audios[0][0], np.hstack([first, stream.push(mel[:, 20:]), stream.finish()])) > 80
    assert snr(audios[1][0], voices["a"](mel, seed=SEED)) > 80
    del stream
    gc.collect()
    assert engine() is None


def test_bundles_that_cannot_be_served_together_are_refused(thirty, tmp_path, capsys):
    twin, export = shutil.copytree(thirty[1], tmp_path / "voice00"), ["--export", tmp_path / "models"]
    causes = {
        "would both be the voice 'voice00'": [thirty[0], twin],
        "--plans writes one voice": [*thirty[:2], "--plans", *export],
        "--export starts none": [thirty[0], "--watch", *export],
    }
    for cause, words in causes.items():
        assert main(["serve", *map(str, words)]) == 2
        assert cause in capsys.readouterr().err
