"""Turns a language model's SNAC tokens into audio while it is still emitting them.

    trtwave build snac_24khz -o engines/snac
    python examples/codec_tokens.py engines/snac tokens.txt speech.wav

`tokens.txt` stands in for the language model: it holds one code on each line, and `-` reads them from a pipe. They come
in the order of Orpheus and its kin, depth first: each coarse code is followed by the finer ones that it spans, so that
a frame of the 24 kHz model is the codes of the levels 0, 1, 2, 2, 1, 2, 2. Take off the tokenizer's offsets first.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import soundfile
from numpy.typing import NDArray

import trtwave


def depth_first(rates: Sequence[int], level: int = 0) -> list[int]:
    """The level of each token of a frame, for codebooks that have these numbers of codes in a frame."""
    if level + 1 == len(rates):
        return [level]
    return [level, *depth_first(rates, level + 1) * (rates[level + 1] // rates[level])]


def frames(tokens: Iterable[int], rates: Sequence[int]) -> Iterator[dict[str, NDArray[np.int64]]]:
    """The vocoder's inputs for each frame, as soon as its last token has come."""
    levels, frame = np.array(depth_first(rates)), []
    for token in tokens:
        frame.append(token)
        if len(frame) == len(levels):
            yield {f"codes{level}": np.array(frame)[levels == level] for level in range(len(rates))}
            frame = []
    if frame:
        print(f"The last {len(frame)} tokens make no whole frame, and have no audio.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("tokens", type=argparse.FileType(encoding="utf-8-sig"))
    parser.add_argument("wav")
    args = parser.parse_args()
    tokens = (int(word) for line in args.tokens for word in line.split())
    with (
        args.tokens,
        trtwave.load(args.bundle) as vocoder,
        soundfile.SoundFile(args.wav, "w", vocoder.sample_rate, 1) as wav,
    ):
        # The stream keeps the context that each frame needs, so there are no windows to overlap and no seams.
        for audio in vocoder.stream(frames(tokens, [int(each.rate) for each in vocoder.inputs]), seed=0):
            wav.write(audio)  # A live service would play each piece here.
            print(f"{wav.frames / wav.samplerate:.2f} s")


if __name__ == "__main__":
    main()
