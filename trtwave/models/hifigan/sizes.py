"""The sizes of released generators, by which a checkpoint with no config is recognised."""

from dataclasses import replace

from trtwave.checkpoints.facts import has_published_bands
from trtwave.models.hifigan.spec import Block, HifiGanSpec, Stage

V1 = HifiGanSpec(
    bands=80,
    hop=256,
    channels=512,
    stages=(Stage(8, 16), Stage(8, 16), Stage(2, 4), Stage(2, 4)),
    blocks=(Block(3, (1, 3, 5)), Block(7, (1, 3, 5)), Block(11, (1, 3, 5))),
    paired=True,
)
V2 = replace(V1, channels=128)
V3 = HifiGanSpec(
    bands=80,
    hop=256,
    channels=256,
    stages=(Stage(8, 16), Stage(8, 16), Stage(4, 8)),
    blocks=(Block(3, (1, 2)), Block(5, (2, 6)), Block(7, (3, 12))),
    paired=False,
)
SPEECH_T5 = replace(V1, stages=(Stage(4, 8),) * 4)

KNOWN = {"V1 and V2": V1, "V3": V3, "SpeechT5": SPEECH_T5}


def published_rate(spec: HifiGanSpec) -> int | None:
    """The rate of the published model that has this upsampler. VITS's voices share theirs at several rates."""
    if not has_published_bands(spec.bands):
        return None
    if spec.features == "log-mel" and spec.stages in (V1.stages, V3.stages):
        return 22050
    return 16000 if spec.features == "log10-mel" and spec.stages == SPEECH_T5.stages else None
