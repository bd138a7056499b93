"""Decodes a recording with FFmpeg, through PyAV.

FFmpeg stops in silence at a cut, and at a size that a recorder left too small. So what it read is compared with what
the file holds, and with what its header states.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, Literal, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from trtwave.audio.recordings.joined import TRAILER, XING, is_recording, joined_files
from trtwave.audio.styles import FULL_SCALE
from trtwave.errors import InputError

_OPTIONS = {
    # FFmpeg also knows playlists, which would make it open other files and URLs.
    "format_whitelist": "wav,w64,aiff,caf,au,nistsphere,flac,ogg,mp3,mov,ircam,iff,pvf,avr",
    # A WAV's samples are then not searched for a compressed stream.
    "max_probe_packets": "0",
}
_WAV_OPTIONS = _OPTIONS | {"max_size": str(1 << 14)}
"""Large packets are quicker to read. PyAV would warn of this option for any other format."""
_CUT = (
    "The recording is shorter than its header says, or breaks off, so it was cut short or damaged. Copy or download "
    "it again, or keep what is there with `ffmpeg -i FILE out.wav`."
)
_UNKNOWN = (
    "The file cannot be read as audio. Give a WAV or FLAC recording, which `ffmpeg -i FILE out.wav` makes of any other."
)
_PLACEHOLDER = 0x7E00_0000
"""A writer that cannot seek leaves a size near 2 or 4 GiB. SoX's for AIFF, 0x7F000000, is the smallest."""
_REFUSED_PLACEHOLDERS = {
    rb"\A(FORM)\0{4}": b"\x7f\0\0\0",
    rb"(?s)\A(FORM.{,999}?SSND)\0{4}": b"\x7f\0\0\0",
    rb"(?s)\A(RF64.{16})\0{16}": b"\0\0\0\x7f\0\0\0\0" * 2,
    rb"(?s)\A(riff.{,999}?data.{12})\xff{7}\x7f": b"\0\0\0\x7f\0\0\0\0",
}
"""Sizes that FFmpeg writes to a pipe and does not read, each with one that it does."""
_SIZE_FIELDS: dict[bytes, tuple[int, int, Literal["little", "big"], int]] = {
    b"RIFF": (4, 4, "little", 0),
    b"RIFX": (4, 4, "big", 0),
    b"riff": (8, 8, "little", 24),
    b"caff": (12, 8, "big", 4),
}
"""Where FFmpeg shortens the length to fit the file: the size's distance before the samples, its width and byte order,
and the bytes that it counts beside them."""
_CODEC_DELAY = 2304
"""The samples by which a lossy codec's stated length may exceed its audio."""


class Source(NamedTuple):
    file: int
    """Its place among joined files."""
    rate: int
    channels: int
    codec: str | None
    """Its full name, or None for 16-bit PCM."""


class Block(NamedTuple):
    source: Source
    samples: NDArray[np.float32]
    """[time, channels]."""


def measure(file: IO[bytes], size: int) -> tuple[float, int]:
    """The seconds in a file of `size` bytes, and its samples a second over all channels, from its header alone."""
    with suppress(av.FFmpegError), av.open(file, "r", container_options=_OPTIONS) as container:
        for stream in container.streams.audio[:1]:
            if codec := stream.codec_context:
                plain = codec.name.startswith("pcm_") and codec.bit_rate
                seconds = 8 * size / plain if plain else (container.duration or 0) / av.time_base
                return seconds, codec.sample_rate * codec.layout.nb_channels
    return 0, 0


def decode(data: bytes) -> Iterator[Block]:
    """All the audio in a file, or an `InputError` once it is clear that some is missing."""
    for index, file in enumerate(joined_files(data)):
        for pattern, size in _REFUSED_PLACEHOLDERS.items():
            if found := re.match(pattern, file):
                file = found[1] + size + file[found.end() :]
        options = _WAV_OPTIONS if file[8:12] == b"WAVE" else _OPTIONS
        try:
            with av.open(io.BytesIO(file), "r", container_options=options) as container:
                stream = container.streams.best("audio")
                if not isinstance(stream, av.AudioStream) or not stream.codec_context:
                    raise InputError(_UNKNOWN)
                yield from _blocks(container, stream, file, index)
        except av.FFmpegError as error:
            raise InputError(_CUT if is_recording(file) else _UNKNOWN) from error


def _blocks(container: av.container.InputContainer, stream: av.AudioStream, file: bytes, index: int) -> Iterator[Block]:
    codec, mpeg = stream.codec_context, container.format.name == "mp3"
    codec.options["err_detect"] = "crccheck+buffer+explode"
    if codec.name == "alac":  # Its frames state their lengths, and FFmpeg would trim the last by the container's too.
        codec.options["flags2"] = "+skip_manual"
    packets: list[av.Packet[Any]]
    packets = [each for each in container.demux(stream) if each.size and not (mpeg and TRAILER.match(bytes(each)))]
    if not packets and not file.startswith(b"RIFF"):
        raise InputError(_CUT)
    if not packets:
        return
    first, end = packets[0].pos or 0, (packets[-1].pos or 0) + packets[-1].size
    if codec.name.startswith("pcm_") and not TRAILER.match(file, end):
        packets.append(av.Packet(file[end:]))  # The recorder stopped before it wrote the final size.
    name = None if codec.name == "pcm_s16le" else codec.codec.long_name.partition(" (")[0]
    count, converters = 0, defaultdict[Source, av.AudioResampler](lambda: av.AudioResampler("flt"))
    for frame in (frame for packet in [*packets, None] for frame in codec.decode(packet)):
        source = Source(index, frame.sample_rate, frame.layout.nb_channels, name)
        if frame.format.name == "s16":  # Setting up FFmpeg's converter would take longer than decoding.
            parts = [np.multiply(frame.to_ndarray(), 1 / FULL_SCALE, dtype=np.float32)]
        else:
            parts = [np.asarray(each.to_ndarray(), np.float32) for each in converters[source].resample(frame)]
        yield from (Block(source, each.reshape(-1, source.channels)) for each in parts)
        count += frame.samples
    if _states_more(stream, file, count, first) or _breaks_off(file, bytes(packets[-1]) if mpeg else None):
        raise InputError(_CUT)


def _states_more(stream: av.AudioStream, file: bytes, count: int, first: int) -> bool:
    """Whether the header states more than the `count` samples that start at byte `first`."""
    if field := _SIZE_FIELDS.get(file[:4]):
        distance, width, order, counted = field
        size = int.from_bytes(file[first - distance : first - distance + width], order) - counted
        whole_file_size_fits = int.from_bytes(file[4:8], order) + 8 == len(file)
        return len(file) - first < size < _PLACEHOLDER and not whole_file_size_fits
    if not (stream.duration and stream.time_base) or (stream.container.format.name == "mp3" and not XING.match(file)):
        return False
    stated = round(stream.duration * stream.time_base * stream.codec_context.sample_rate)
    return count + (0 if stream.codec_context.codec.lossless else _CODEC_DELAY) < stated < _PLACEHOLDER // 8


def _breaks_off(file: bytes, last_mpeg_frame: bytes | None) -> bool:
    """Whether an MP3 ends within a frame, or an Ogg file before the end of the page that is marked as its last."""
    if last_mpeg_frame:
        frames = av.CodecContext.create("mp3", "r").parse(last_mpeg_frame + bytes(4096))
        return not frames or frames[0].size > len(last_mpeg_frame)
    if not file.startswith(b"OggS"):
        return False
    page = file[file.rindex(b"OggS") :]
    return len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
