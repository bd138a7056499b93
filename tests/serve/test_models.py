"""The served models, on a real Triton, through the stock client."""

import mmap
import queue
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from tests.serve.support import PATIENCE, eventually, open_stream, send_all, send_chunks, serving, take, tensors
from tests.support import random_inputs, snr
from trtwave.core import limits

MODELS = "vocoder", "vocoder_stream", "vocoder_live"


@pytest.fixture(scope="module")
def server(bundle, triton, tmp_path_factory):
    with serving(bundle.root, tmp_path_factory.mktemp("server"), **triton[1]) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture
def mel(vocoder):
    return lambda frames, **more: random_inputs(vocoder.spec, frames, **more)[0]


def test_the_public_names(client):
    assert {model.name for model in client.get_model_repository_index().models} == set(MODELS)
    for name in MODELS:
        assert client.get_model_config(name).config.parameters["sample_rate"].string_value == "22050"
        model = client.get_model_metadata(name)
        assert [(each.name, each.datatype, each.shape) for each in (*model.inputs, *model.outputs)] == [
            ("mel", "FP32", [-1, 5, -1]),
            ("sigma", "FP32", [-1, 1]),
            ("seed", "UINT64", [-1, 1]),
            ("denoise", "FP32", [-1, 1]),
            ("sample_rate", "INT32", [-1, 1]),
            ("encoding", "BYTES", [-1, 1]),
            ("voice", "BYTES", [-1, 1]),
            ("audio", "FP32", [-1, -1]),
            ("audio_int16", "INT16", [-1, -1]),
            ("audio_g711", "UINT8", [-1, -1]),
        ]


def test_every_service_listens_on_loopback_alone(server):
    sockets = {link.readlink().name for link in Path(f"/proc/{server.processes()[0]}/fd").iterdir() if link.exists()}
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    hosts = [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert len(hosts) == 3
    assert set(hosts) <= {"0100007F", "0000000000000000FFFF00000100007F"}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize("options", [{"seed": 0}, {"seed": 2**64 - 1, "sigma": 0.75, "denoise": 0.125}], ids=len)
def test_the_audio_is_that_of_load(server, vocoder, mel, protocol, options):
    module = getattr(tritonclient, protocol)
    with module.InferenceServerClient(getattr(server, protocol)) as client:
        for frames in (1, 5, 230):
            audio = client.infer("vocoder", tensors(mel(frames), module, **options)).as_numpy("audio")
            assert snr(vocoder(mel(frames), **options)[None], audio) > 100


def test_a_request_may_have_rows_and_needs_only_a_mel(client, vocoder, mel):
    mels, options = mel(9, batch=2), {"seed": [1, 2], "denoise": [0, 0.5]}
    assert snr(vocoder(mels, **options), client.infer("vocoder", tensors(mels, **options)).as_numpy("audio")) > 100
    first, second = (client.infer("vocoder", tensors(mel(9))).as_numpy("audio") for _ in range(2))
    assert snr(first, second) < 20


@pytest.mark.parametrize("options", [{"seed": 3}, {"seed": 4, "sigma": 0.5, "denoise": 0.125}], ids=len)
def test_a_stream_joins_to_the_audio_of_load(client, vocoder, mel, options):
    pieces = list(open_stream(client, tensors(mel(300), **options)))
    assert len(pieces) >= 4
    assert pieces[0].shape[1] <= 32 * 256
    assert snr(vocoder(mel(300), **options)[None], np.concatenate(pieces, axis=1)) > 80


def test_32_clients_get_their_own_audio(server, vocoder, mel):
    mels = [mel(1 + index, seed=index) for index in range(96)]

    def converse(first):
        with server.client() as own:
            ask = [tensors(mels[index], seed=index) for index in range(first, len(mels), 32)]
            return [own.infer("vocoder", inputs, client_timeout=PATIENCE).as_numpy("audio") for inputs in ask]

    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(converse, range(32)))
    for index, expected in enumerate(vocoder(mels, seed=range(96))):
        assert snr(expected[None], answers[index % 32][index // 32]) > 100


def test_bad_requests_fail_alone_with_their_cause(server, client, vocoder, mel):
    def request(mel, sigma=0.5):
        return tensors(mel, seed=7, sigma=sigma)

    bad = [
        (request(np.where(np.arange(20) == 9, np.float32("nan"), mel(20))), "INVALID_ARGUMENT", "holds NaN"),
        (request(mel(limits.SERVED_FRAMES + 1)), "INVALID_ARGUMENT", "16,385 frames, and the limit is 16,384"),
        (request(mel(0)), "INVALID_ARGUMENT", "is empty"),
        (request(mel(20)[:4]), "INVALID_ARGUMENT", r"Expected \[-1,5,-1\], got \[1,4,20\]"),
        (request(mel(20).astype(np.float64)), "INVALID_ARGUMENT", "'FP64'.* expects 'FP32'"),
        (tensors(mel(20), encoding="mp3"), "INVALID_ARGUMENT", "encoding is 'mp3'"),
        (tensors(mel(20), sample_rate=8), "INVALID_ARGUMENT", "sample_rate is 8"),
        (tensors(mel(20), sample_rate=96001), "INVALID_ARGUMENT", "the limit is 96,000"),
        (tensors(mel(20, batch=2), sample_rate=[8000, 16000]), "INVALID_ARGUMENT", "differs between the rows"),
        (request(mel(20), sigma=-1), "INVALID_ARGUMENT", "sigma is -1"),
        (request(mel(20), sigma=3e38), "INTERNAL", "The mel gave audio that holds NaN"),
    ]
    # The long one keeps the engine busy, so that all the others wait together.
    mixed = [request(mel(2000)), *(each for inputs, *_ in bad for each in (inputs, request(mel(11))))]
    answers = take(send_all(client, mixed), len(mixed))
    for index, (_, status, cause) in enumerate(bad):
        error, audio = answers[2 * index + 1], answers[2 * index + 2]
        assert error.status() == f"StatusCode.{status}"
        assert re.search(cause, error.message())
        assert snr(vocoder(mel(11), seed=7, sigma=0.5)[None], audio) > 100
    eventually(lambda: server.metric("trtwave_errors_total", model="vocoder", code="INTERNAL") == 1)


def test_http_and_streams_give_the_cause_too(server, client, mel):
    nan = mel(8) * np.float32("nan")
    with tritonclient.http.InferenceServerClient(server.http) as http, pytest.raises(InferenceServerException) as error:
        http.infer("vocoder", tensors(nan, tritonclient.http))
    assert (error.value.status(), "holds NaN" in error.value.message()) == ("400", True)
    for inputs, cause in [(tensors(nan), "The mel holds NaN"), (tensors(mel(8), sigma=3e38), "audio that holds NaN")]:
        with pytest.raises(InferenceServerException, match=cause):
            list(open_stream(client, inputs))
        client.stop_stream()


def test_the_documented_client_runs(server, capsys):
    examples = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/serving.md").read_text(), re.S)
    names = {}
    exec(
        "".join(examples)
        .replace("127.0.0.1:8001", server.grpc)
        .replace("(1, 80, 100)", "(1, 5, 100)")
        .replace("alice", "a voicé"),
        names,
    )
    assert names["voices"]["a voicé"]["sample_rate"] == 22050
    assert names["audio"].shape == np.hstack(names["heard"]).shape == (1, 25600)
    assert sum(int(samples) for samples in re.findall(r"\(1, (\d+)\)", capsys.readouterr().out)) == 25600


def test_a_doubtful_mel_is_answered_and_logged(server, client, mel):
    assert client.infer("vocoder", tensors(mel(8) * 8)).as_numpy("audio").shape == (1, 2048)
    eventually(lambda: "looks like decibels" in server.log.read_text())


def test_a_short_stream_does_not_wait_for_a_long_one(server, client, mel):
    next(open_stream(client, tensors(mel(limits.SERVED_FRAMES))))
    with server.client() as other:
        assert sum(each.size for each in open_stream(other, tensors(mel(10)))) == 10 * 256
    eventually(lambda: server.pending("vocoder_stream") == 1)
    client.stop_stream(cancel_requests=True)


def test_dropped_streams_leave_nothing_behind(server, client, vocoder, mel):
    def drop(count):
        for _ in range(count):
            with server.client() as leaver:
                next(open_stream(leaver, tensors(mel(limits.SERVED_FRAMES))))
                leaver.stop_stream(cancel_requests=True)
        time.sleep(0.2)  # The gauge lags.
        eventually(lambda: server.pending("vocoder_stream") == 0)

    def usage():
        """The processes' megabytes of memory and CPU seconds."""
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in server.processes()]
        return np.sum([(int(each[21]) / 256, (int(each[11]) + int(each[12])) / 100) for each in fields], axis=0)

    start = usage()
    assert sum(each.size for each in open_stream(client, tensors(mel(4096)))) == 4096 * 256
    _, quarter_of_one = usage() - start
    drop(8)
    start = usage()
    drop(40)
    megabytes, seconds = usage() - start
    assert megabytes < 8  # Their mels alone come to 13, and their audio to 670.
    assert seconds < 40 * quarter_of_one


@pytest.mark.parametrize("model", ["vocoder", "vocoder_stream"])
def test_a_full_queue_refuses_before_any_work_is_done(server, client, mel, model):
    slow, extra = tensors(mel(limits.SERVED_FRAMES)), 20
    eventually(lambda: server.pending(model) == 0)
    if model == "vocoder":
        errors = []
        asked = [
            client.async_infer(model, slow, lambda result, error: error and errors.append(error))
            for _ in range(limits.SERVED_REQUESTS + extra)
        ]
        eventually(lambda: len(errors) == extra)
        with (
            tritonclient.http.InferenceServerClient(server.http) as http,
            pytest.raises(InferenceServerException, match=r"\[503\] The queue is full"),
        ):
            http.infer(model, tensors(mel(2), tritonclient.http))
        assert {error.status() for error in errors} == {"StatusCode.UNAVAILABLE"}
        eventually(lambda: server.pending(model) == limits.SERVED_REQUESTS)
        for each in asked:
            each.cancel()
    else:
        errors = []
        client.start_stream(lambda result, error: error and errors.append(error))
        for _ in range(limits.SERVED_REQUESTS + extra):
            client.async_stream_infer(model, slow)
        eventually(lambda: len(errors) == extra)
        eventually(lambda: server.pending(model) == limits.SERVED_REQUESTS)
        client.stop_stream(cancel_requests=True)
    assert all("queue is full" in error.message() for error in errors[:extra])
    eventually(lambda: server.pending(model) == 0)
    assert server.metric("trtwave_errors_total", model=model, code="UNAVAILABLE") == extra + (model == "vocoder")
    if model == "vocoder":  # The work of clients who have gone is dropped.
        assert server.metric("trtwave_errors_total", model=model, code="CANCELLED") == limits.SERVED_REQUESTS


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_mel_in_chunks_gives_the_audio_of_the_whole(server, vocoder, mel, protocol):
    module, options = getattr(tritonclient, protocol), {"seed": 5, "denoise": 0.125}
    chunks = np.split(mel(90), [1, 1, 20, 70, 90], axis=1)  # The second and the last are empty.
    with module.InferenceServerClient(getattr(server, protocol)) as client:
        pieces = [each.as_numpy("audio") for each in send_chunks(client, chunks, 7, module, **options)]
    assert [piece.size > 0 for piece in pieces] == [False, False, True, True, True, True]
    assert snr(vocoder(mel(90), **options)[None], np.concatenate(pieces, axis=1)) > 80


def test_sequences_that_interleave_on_one_grpc_stream_keep_their_own_audio(client, vocoder, mel):
    answers, mels = queue.Queue(), {name: mel(96, seed=name) for name in range(1, 9)}
    client.start_stream(lambda result, error: answers.put(error or result))
    for start in range(0, 96, 16):
        for name, whole in mels.items():
            place = {"sequence_id": name, "sequence_start": start == 0, "sequence_end": start == 80}
            client.async_stream_infer(
                "vocoder_live", tensors(whole[:, start : start + 16], seed=name), request_id=str(name), **place
            )
    results = [answers.get(timeout=PATIENCE) for _ in range(48)]
    for name, whole in mels.items():
        pieces = [each.as_numpy("audio") for each in results if each.get_response().id == str(name)]
        assert snr(vocoder(whole, seed=name)[None], np.concatenate(pieces, axis=1)) > 80


@pytest.mark.parametrize(("frames", "scale", "cause"), [(9, np.nan, "holds NaN"), (16385, 1, "the limit is 16,384")])
def test_a_bad_chunk_ends_its_sequence(client, mel, frames, scale, cause):
    client.infer("vocoder_live", tensors(mel(30)), sequence_id=11, sequence_start=True)
    with pytest.raises(InferenceServerException, match=cause):
        client.infer("vocoder_live", tensors(mel(frames) * scale), sequence_id=11)
    with pytest.raises(InferenceServerException, match="Sequence 11 has ended"):
        client.infer("vocoder_live", tensors(mel(30)), sequence_id=11, sequence_end=True)


def test_the_other_models_refuse_part_of_a_sequence(client, mel):
    with pytest.raises(InferenceServerException, match="model vocoder_live"):
        client.infer("vocoder", tensors(mel(9)), sequence_id=3, sequence_start=True)
    with pytest.raises(InferenceServerException, match="model vocoder_live"):
        list(open_stream(client, tensors(mel(9)), sequence_id=3))
    whole = client.infer("vocoder", tensors(mel(9)), sequence_id=3, sequence_start=True, sequence_end=True)
    assert whole.as_numpy("audio").shape == (1, 9 * 256)


@pytest.mark.filterwarnings("ignore:.*full scale")
@pytest.mark.parametrize(
    ("encoding", "output"), [("float32", "audio"), ("int16", "audio_int16"), ("mulaw", "audio_g711")]
)
def test_every_model_resamples_and_encodes(client, vocoder, mel, encoding, output):
    options = {"seed": 1, "sample_rate": 8000, "encoding": encoding}
    expected = vocoder(mel(70), **options)[None]
    whole = [client.infer("vocoder", tensors(mel(70), **options)).as_numpy(output)]
    live = [each.as_numpy(output) for each in send_chunks(client, np.split(mel(70), [2, 40], 1), 12, **options)]
    for pieces in whole, live, list(open_stream(client, tensors(mel(70), **options), output)):
        audio = np.concatenate(pieces, axis=1)
        assert (audio.dtype, audio.shape) == (expected.dtype, expected.shape)
        assert snr(expected.astype(float), audio.astype(float)) > 45


def test_two_clients_with_one_sequence_id_both_get_an_error_and_no_audio(server, client, mel):
    def send(sender, **place):
        return sender.infer("vocoder_live", tensors(mel(60)), sequence_id=21, **place)

    send(client, sequence_start=True)
    with server.client() as other:
        # The second client tries again before the first has heard, and must not get the first's next chunk.
        for sender, start in [(other, True), (other, True), (client, False), (other, False)]:
            with pytest.raises(InferenceServerException, match="has ended for both clients"):
                send(sender, sequence_start=start, sequence_end=sender is other and not start)


def test_a_request_for_the_wrong_output_is_an_error(client, mel):
    def ask(model, output, place=(), **options):
        outputs = [tritonclient.grpc.InferRequestedOutput(output)]
        return client.infer(model, tensors(mel(60), **options), outputs=outputs, **dict(place)).as_numpy(output)

    with pytest.raises(InferenceServerException, match="int16 audio is in the output audio_int16"):
        ask("vocoder", "audio", encoding="int16")
    with pytest.raises(InferenceServerException, match="asks for audio_g711, and float32 audio is in"):
        list(open_stream(client, tensors(mel(9)), outputs=[tritonclient.grpc.InferRequestedOutput("audio_g711")]))
    ask("vocoder_live", "audio_g711", {"sequence_id": 22, "sequence_start": True}, encoding="alaw")
    assert ask("vocoder_live", "audio_g711", {"sequence_id": 22}).shape == (1, 60 * 256)
    with pytest.raises(InferenceServerException, match="alaw audio is in the output audio_g711"):
        ask("vocoder_live", "audio", {"sequence_id": 22, "sequence_end": True})


def test_only_the_servers_user_can_read_its_shared_memory(server):
    assert [region.stat().st_mode & 0o777 for region in server.shared_memory()] == [0o600] * 3


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_apis_that_no_client_needs_are_closed(server, protocol):
    with getattr(tritonclient, protocol).InferenceServerClient(getattr(server, protocol)) as client:
        for ask in client.get_system_shared_memory_status, client.get_log_settings, client.get_trace_settings:
            with pytest.raises(InferenceServerException, match="restricted"):
                ask()


@pytest.mark.parametrize("model", ["vocoder", "vocoder_live"])
def test_the_models_keep_nothing_of_a_huge_request(server, client, model):
    def held():
        """The bytes in the shared memory, and those that the models' processes have to themselves."""
        pages = [Path(f"/proc/{pid}/statm").read_text().split() for pid in server.processes()[1:]]
        own = sum(int(resident) - int(shared) for _, resident, shared, *_ in pages) * mmap.PAGESIZE
        return own + sum(region.stat().st_blocks for region in server.shared_memory()) * 512

    before, huge = held(), np.zeros((5, 4 * 10**6), np.float32)
    with pytest.raises(InferenceServerException, match="4,000,000 frames"):
        client.infer(model, tensors(huge), sequence_id=31, sequence_start=True, sequence_end=True)
    eventually(lambda: held() - before < huge.nbytes / 20)
