"""Splits a recording into the files that were joined to make it, of which FFmpeg would read only the first."""

import re
from collections.abc import Iterator
from itertools import pairwise

XING = re.compile(rb"(?s)\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..\0{9,32}(?:Xing|Info)")
"""The first frame of an MP3 that states its length."""
TRAILER = re.compile(rb"(?s)\0?(?:TAG.{125}\Z|APETAGEX|[ -~]{4}(?:...\0|\0\0..|\xf3\xac))|[\0-\x7f]*\Z")
"""What may follow the audio: a tag, a chunk, padding or text. Samples swing below zero, which sets high bits."""

_ID3 = re.compile(rb"(?s)ID3[\x02-\x04]\0.([\0-\x7f]{4})[A-Z0-9\0]{4}")
_SIGNATURES = [
    *(rb"RIF[FX]....WAVE", rb"RF64....WAVE", rb"riff\x2e\x91\xcf\x11\xa5\xd6", rb"FORM....AIF[FC]", rb"NIST_1A\n"),
    *(rb"caff\0\x01\0\0desc", rb"\.snd\0\0.{6}\0\0\0", rb"OggS\0\x02\0{8}", rb"\0\0\0.ftyp"),
    rb"fLaC(?<!\x7fFLAC....fLaC)[\0\x80]\0\0\x22",
]
_STARTS = [_ID3, XING, *(re.compile(each, re.DOTALL) for each in _SIGNATURES)]
"""How each kind of file starts. Each is too long to turn up in audio by chance."""


def joined_files(data: bytes) -> Iterator[bytes]:
    """Each file that holds audio. An ID3 tag counts as a file, since any format may follow it."""
    starts = {found.start() for pattern in _STARTS for found in pattern.finditer(data)}
    for start, stop in pairwise(sorted({0, *starts, len(data)})):
        file = data[start:stop]
        if tag := _ID3.match(file):
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))
            if TRAILER.match(file, 10 + size):
                continue
        encloses_the_next = file.startswith(b"RIFF") and file[-8:-4] == b"data" and stop < len(data)
        if not encloses_the_next:
            yield file


def is_recording(file: bytes) -> bool:
    """Whether it starts as a recording does."""
    return any(pattern.match(file) for pattern in _STARTS)
