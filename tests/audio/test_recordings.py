"""Recordings as encoders, pipes, `cat` and broken downloads leave them."""

import io
import struct
import tracemalloc
import warnings
from contextlib import suppress
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import trtwave
from tests.support import snr
from trtwave.audio.recordings.read import read_audio
from trtwave.core import limits
from trtwave.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

RATE = 24000
# The noise sets in late, so that a variable bit rate does vary.
SOUND = 0.3 * np.sin(np.arange(60000) * 0.05) + np.random.default_rng(0).normal(0, 0.05, 60000) * (
    np.arange(60000) < 9000
)
FORMATS = {
    "wav": ("WAV", "PCM_16"),
    "wav24": ("WAVEX", "PCM_24"),
    "float": ("WAV", "FLOAT"),
    "rf64": ("RF64", "PCM_16"),
    "w64": ("W64", "PCM_16"),
    "aiff": ("AIFF", "PCM_16"),
    "caf": ("CAF", "PCM_16"),
    "au": ("AU", "PCM_16"),
    "sphere": ("NIST", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}
ID3V2 = b"ID3\4\0\0\0\0\1\0" + b"TIT2\0\0\0\5\0\0\3name".ljust(128, b"\0")
ID3V1 = b"TAG" + b"name".ljust(124, b"\0") + b"\xff"


def encoded(name, audio=SOUND, rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, FORMATS[name][1], format=FORMATS[name][0])
    return file.getvalue()


FILES = {name: encoded(name) for name in FORMATS}


def decoded(name):
    return soundfile.read(io.BytesIO(FILES[name]), dtype="float32")[0]


def patched(data, marker, offset, value):
    at = data.index(marker) + offset
    return data[:at] + value + data[at + len(value) :]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings") / "recording"

    def read(data, rate=RATE):
        path.write_bytes(data)
        return read_audio(path, rate)

    return read


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "frames"), [("piped_vbr.mp3", 376), ("piped.flac", 173)])
def test_what_ffmpeg_wrote_to_a_pipe_is_read_to_its_end(shared, name, frames):
    assert trtwave.mel(read_audio(shared / "cases/recordings" / name, 22050)).shape == (80, frames)


def test_real_recordings_draw_no_warning(shared):
    for path in shared.glob("speech/*.wav"):
        assert np.array_equal(read_audio(path, 22050), soundfile.read(path, dtype="float32")[0])


@pytest.mark.parametrize("name", FORMATS)
def test_a_whole_file_draws_no_warning_and_one_that_is_joined_is_read_in_full(read, name):
    audio = read(FILES[name])
    assert snr(decoded(name), audio) > (25 if name == "opus" else 100)  # FFmpeg decodes Opus at 48 kHz only.
    assert_same(read(FILES[name] * 3), np.tile(audio, 3))


@pytest.mark.parametrize(
    ("container", "codec", "piped"),
    [
        *((name, "pcm_s16le", True) for name in ("wav", "w64")),
        *((name, "pcm_s16be", True) for name in ("aiff", "caf", "au")),
        *(("ogg", name, True) for name in ("flac", "libopus")),
        *(("mp3", "libmp3lame", True), ("mp2", "mp2", True), ("wav", "libmp3lame", False)),
        *(("ipod", "aac", False), ("caf", "alac", False)),
    ],
)
def test_what_ffmpeg_writes_is_read_in_full_alone_or_joined(read, container, codec, piped):
    file = io.BytesIO()
    with av.open(SimpleNamespace(write=file.write) if piped else file, "w", container) as output:
        stream = output.add_stream(codec, RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(SOUND[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    size = len(read(file.getvalue()))
    assert 0 <= size - len(SOUND) < 2304  # A lossy codec pads.
    assert len(read(file.getvalue() * 2)) == 2 * size


def test_a_playlist_is_no_recording(read, tmp_path):
    (tmp_path / "a.wav").write_bytes(FILES["wav"])
    with pytest.raises(InputError, match="cannot be read as audio"):
        read(f"ffconcat version 1.0\nfile {tmp_path / 'a.wav'}\n".encode())


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("lost", [3, 1001, 4000])
def test_a_cut_file_is_an_error_alone_or_joined(read, name, lost):
    whole, cut = FILES[name], FILES[name][:-lost]
    for data in cut, whole + cut, cut + whole:
        with pytest.raises(InputError, match="cut short"):
            read(data)


def test_an_ogg_that_is_cut_between_pages_or_lacks_one_is_an_error(read):
    pages = [b"OggS" + page for page in FILES["opus"].split(b"OggS")[1:]]
    for kept in pages[:-1], pages[:-2] + pages[-1:]:
        with pytest.raises(InputError, match="cut short or damaged"):
            read(b"".join(kept))


@pytest.mark.parametrize("first", ["wav", "flac", "vorbis", "mp3"])
@pytest.mark.parametrize("second", ["wav", "mp3"])
def test_joined_files_may_differ_in_format_rate_and_channels(read, first, second):
    other = encoded(second, np.stack([SOUND, SOUND], 1), 2 * RATE)
    audio = read(FILES[first] + other)
    assert_same(audio, np.concatenate([decoded(first), read(other)]))
    assert len(audio) == len(SOUND) * 3 // 2


@pytest.mark.parametrize("size", [0, 1000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
@pytest.mark.parametrize(("name", "marker", "form"), [("wav", b"data", "<I"), ("aiff", b"SSND", ">I")])
def test_a_size_that_a_pipe_or_a_stopped_recorder_left_is_ignored(read, name, marker, form, size):
    data = FILES[name][:4] + struct.pack(form, min(size + 36, 2**32 - 1)) + FILES[name][8:]
    assert_same(read(patched(data, marker, 4, struct.pack(form, size))), decoded(name))


@pytest.mark.parametrize(
    ("name", "marker", "offset", "value"),
    [
        ("rf64", b"ds64", 8, bytes(24)),
        ("caf", b"data", 4, b"\xff" * 8),
        ("w64", b"data", 16, struct.pack("<Q", 2**63 - 1)),
        ("au", b".snd", 8, b"\xff" * 4),
        ("au", b".snd", 8, struct.pack(">I", 1000)),
        ("flac", b"fLaC", 22, bytes(4)),
        ("flac", b"fLaC", 22, struct.pack(">I", 5000)),
        ("wav", b"data", 4, struct.pack("<I", len(FILES["wav"]))),
    ],
)
def test_other_false_sizes_are_ignored(read, name, marker, offset, value):
    assert_same(read(patched(FILES[name], marker, offset, value)), decoded(name))


@pytest.mark.parametrize("claim", [None, (0, 0), (20, 1000)])
def test_an_mp3_whose_tag_is_missing_or_too_small_is_read_to_its_end(read, claim):
    data = FILES["mp3"]
    data = patched(data, b"Xing", 8, struct.pack(">II", *claim)) if claim else data[data.index(data[:2], 100) :]
    padding = 527  # Only a tag that can be trusted removes it, and the codec's delay at the start.
    assert_same(read(data)[-padding - len(SOUND) : -padding], decoded("mp3"))
    with pytest.raises(InputError, match="cut short"):
        read(data[:-5])


def test_a_cut_shows_without_a_size_where_it_breaks_a_frame(read):
    with pytest.raises(InputError, match="cut short"):
        read(patched(FILES["flac"], b"fLaC", 22, bytes(4))[:-101])


@pytest.mark.parametrize("name", ["wav", "flac", "vorbis", "mp3"])
@pytest.mark.parametrize(
    "after", [ID3V1, ID3V2, bytes(512), b"\r\n--boundary--\r\n", b"LIST\5\0\0\0INFO\xe9\0"], ids=range(5)
)
def test_tags_and_padding_are_neither_audio_nor_damage(read, name, after):
    audio = read(FILES[name] + after)
    assert_same(audio[: len(SOUND)], decoded(name))
    # FFmpeg keeps the encoder's padding of an MP3 that is a sixteenth larger than its tag says.
    assert len(audio) <= len(SOUND) + 576 * (name == "mp3")
    assert_same(read((ID3V2 + FILES[name] + after) * 2), np.tile(audio, 2))


def test_a_wav_that_was_written_as_the_samples_of_another_is_whole(read):
    outer = patched(FILES["wav"][:44], b"data", 4, struct.pack("<I", len(FILES["wav"])))
    assert_same(read(outer + FILES["wav"]), decoded("wav"))


def test_the_limit_holds_over_all_streams_whatever_the_headers_say(read, monkeypatch):
    monkeypatch.setattr(limits, "AUDIO_SAMPLES", 100_000)
    for data, rate in (FILES["flac"] * 2, RATE), (FILES["flac"], 2 * RATE):
        with pytest.raises(InputError, match="limit is 100,000"):
            read(data, rate)


@pytest.mark.parametrize("size", [0, 1000, 3 << 30])
def test_a_wav_past_the_limit_is_refused_before_it_is_read(tmp_path, size):
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(patched(FILES["wav"], b"data", 4, struct.pack("<I", size)))
        file.truncate(3 << 30)  # It is sparse on disk.
    tracemalloc.start()
    with pytest.raises(InputError, match=f"limit is {limits.AUDIO_SAMPLES:,}"):
        read_audio(tmp_path / "long.wav", RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


@settings(max_examples=60)
@given(st.sampled_from(list(FORMATS)), st.integers(0, 120), st.binary(max_size=8), st.integers(1, 6000))
def test_any_damage_gives_audio_or_an_input_error(read, name, place, junk, kept):
    data = FILES[name]
    with warnings.catch_warnings(action="ignore"), suppress(InputError):
        assert read((data[:place] + junk + data[place + len(junk) :])[:kept]).size
