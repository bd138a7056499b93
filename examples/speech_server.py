"""Serves a Piper voice as OpenAI's /v1/audio/speech, so that the clients of that API can use it.

    pip install fastapi uvicorn piper-tts
    trtwave build en_US-ljspeech-medium.onnx -o engines/ljspeech
    python examples/speech_server.py engines/ljspeech

    client = openai.OpenAI(base_url="http://127.0.0.1:8880/v1", api_key="unused")
    client.audio.speech.create(model="piper", voice="any", input="Hello.").write_to_file("hello.wav")

The audio is 16-bit and mono at 24 kHz, as WAV or as bare PCM, and each sentence is sent as soon as it is made. `voice`
names a speaker, if the voice has several. The server has no authentication, so it listens on loopback alone.
piper-tts, which turns the text into phonemes, is under the GPL.
"""

import argparse
import json
import socket
import struct
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from piper import PiperConfig, PiperVoice
from pydantic import BaseModel, Field

import trtwave
from trtwave.errors import BusyError, InputError, TrtwaveError

RATE = 24_000
"""The API's PCM does not state its rate, and clients assume this one."""
UNKNOWN_SIZE = 0xFFFFFFFF
WAV_HEADER = struct.pack(
    "<4sI8sIHHIIHH4sI", b"RIFF", UNKNOWN_SIZE, b"WAVEfmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", UNKNOWN_SIZE
)


class Speech(BaseModel):
    input: str = Field(max_length=4096)
    voice: str = ""
    response_format: Literal["wav", "pcm"] = "wav"
    speed: float = Field(1.0, ge=0.25, le=4.0)
    stream_format: Literal["audio"] = "audio"


def speak(vocoder: trtwave.Vocoder, piper: PiperVoice, speech: Speech) -> Iterator[bytes]:
    """The samples of each sentence. Any number of threads may speak at once, and the vocoder batches their calls."""
    config = piper.config
    feeds: dict[str, Any] = {"scales": [config.noise_scale, config.length_scale / speech.speed, config.noise_w_scale]}
    if config.num_speakers > 1:
        speakers = config.speaker_id_map or {str(number): number for number in range(config.num_speakers)}
        if speech.voice not in speakers:
            raise InputError(f"There is no voice {speech.voice!r}. Name one of: {', '.join(speakers)}.")
        feeds["sid"] = [speakers[speech.voice]]
    sentences = [piper.phonemes_to_ids(phonemes) for phonemes in piper.phonemize(speech.input) if phonemes]
    if not sentences:
        raise InputError("The input holds nothing to say.")
    for ids in sentences:
        inputs = vocoder.encode(feeds | {"input": [ids], "input_lengths": [len(ids)]})
        yield vocoder(inputs, sample_rate=RATE, encoding="int16").tobytes()


def failure(status: int, message: str) -> JSONResponse:
    kind = "invalid_request_error" if status == 400 else "server_error"
    return JSONResponse({"error": {"message": message, "type": kind}}, status)


def make_app(vocoder: trtwave.Vocoder, piper: PiperVoice) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post("/v1/audio/speech")
    def create_speech(speech: Speech) -> StreamingResponse:
        sentences = speak(vocoder, piper, speech)
        first = next(sentences)  # An error up to here still gets its status. A later one breaks the connection.
        header = WAV_HEADER if speech.response_format == "wav" else b""
        return StreamingResponse(chain([header + first], sentences), media_type=f"audio/{speech.response_format}")

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return failure(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))

    @app.exception_handler(TrtwaveError)
    def failed(request: Request, error: TrtwaveError) -> JSONResponse:
        return failure(
            400 if isinstance(error, InputError) else 503 if isinstance(error, BusyError) else 500, str(error)
        )

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--port", type=int, default=8880, help="0 picks a free one (default: %(default)s)")
    args = parser.parse_args()
    with trtwave.load(args.bundle) as vocoder, socket.create_server(("127.0.0.1", args.port)) as listener:
        if not (settings := args.bundle / "encoder.json").is_file():
            parser.error(f"{args.bundle} has no encoder.json. Build it from a Piper voice that has its JSON beside it.")
        # With no session, Piper only handles the text.
        piper = PiperVoice(session=None, config=PiperConfig.from_dict(json.loads(settings.read_bytes())))
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
        uvicorn.Server(uvicorn.Config(make_app(vocoder, piper), access_log=False)).run([listener])


if __name__ == "__main__":
    main()
