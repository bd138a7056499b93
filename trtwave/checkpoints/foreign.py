"""Says what a checkpoint holds when no loader reads it, and the step that would work, if there is one."""

import re

import numpy as np

from trtwave.checkpoints.containers import IN_MEMORY, Contents
from trtwave.errors import InputError
from trtwave.torchfile import Inert

NO_LOADER = "give its ONNX export, or its live decoder and an example to `trtwave.build`: they need no loader"

_NO_WAY = "trtwave cannot compile it in any form, so run it with its own code"
_VOCODERS = {
    r"WN\.\d+\.in_layers\.\d+\.0\.running_mean": ("SqueezeWave", _NO_WAY),
    r"backbone\.convnext\.|head\.istft\.": ("Vocos", _NO_WAY),
    r"last_conv_layers\.": ("Parallel WaveGAN", _NO_WAY),
    r"melgan\.\d+\.": ("MelGAN", NO_LOADER),
    r"diffusion_embedding\.": ("DiffWave", _NO_WAY),
    r"rnn1\.weight_ih_l0": ("WaveRNN", _NO_WAY),
}
_OTHER_MODELS = {
    r"decoder\.attention_rnn\.": ("Tacotron 2, which turns text into mels", "give the vocoder's checkpoint"),
    r"pitch_predictor\.": ("FastPitch or a model like it, which turns text into mels", "give the vocoder's checkpoint"),
    r"dilate_layers\.": ("a WaveNet", "run it with `trtwave wavenet`"),
    r"(?i)inv_?conv|conv_?inv|waveglow": ("another architecture, which resembles WaveGlow", _NO_WAY),
}
_DISCRIMINATOR = re.compile(r"(^|\.)(mpd|msd|mrd|discriminators?)\.")


def other_vocoder(contents: Contents) -> tuple[str, str] | None:
    """The name of a vocoder that has no loader, and the remedy. Some share most tensors with one that has."""
    shapes = _shapes(contents)
    for mark, vocoder in _VOCODERS.items():
        if any(re.search(mark, name) for name in shapes):
            return vocoder
    # HiFi-GAN's last convolution gives the audio itself. iSTFTNet's gives the magnitudes and phases of a short FFT.
    for prefix in {name.partition("resblocks.")[0] for name in shapes if "resblocks." in name}:
        if (last := shapes.get(f"{prefix}conv_post.bias")) and last[0] > 4 and last[0] % 2 == 0:
            return "iSTFTNet", NO_LOADER
    return None


def refusal(contents: Contents) -> InputError:
    found, remedy = _describe(contents)
    return InputError(f"this is {found}; {remedy}")


def _describe(contents: Contents) -> tuple[str, str]:
    if vocoder := other_vocoder(contents):
        return f"{vocoder[0]}, a vocoder of another architecture", vocoder[1]
    names = list(_shapes(contents))
    for mark, model in _OTHER_MODELS.items():
        if any(re.search(mark, name) for name in names):
            return model
    if names and all(_DISCRIMINATOR.search(name) or name.startswith("optim") for name in names):
        return "a file of discriminators, without the generator", f"give {_generator_file(contents)}"
    if names == [""]:
        return "a single tensor, such as a mel", "give the vocoder's checkpoint"
    holder = "a file" if contents.container != IN_MEMORY else "a module" if "" in contents.entries else "a state dict"
    if not names and any(
        isinstance(each, Inert) and "tensor" in each.name.lower() for each in contents.entries.values()
    ):
        return (
            "a file of sparse, quantised, 8-bit or meta tensors",
            "save the weights as dense tensors of 16 bits or more",
        )
    if not names:
        return f"{holder} without tensors", "give the vocoder's checkpoint"
    found = f"{holder} of {len(names)} tensors that no loader knows, such as {min(names)!r}"
    return found, f"if it is a convolutional decoder, {NO_LOADER}"


def _generator_file(contents: Contents) -> str:
    """HiFi-GAN saves `do_00100000` beside `g_00100000`, and VITS `D_100.pth` beside `G_100.pth`."""
    name, steps = contents.path.name if contents.path else "", contents.entries.get("steps")
    if match := re.fullmatch(r"(do|D)(_.+)", name):
        return f"{'g' if match[1] == 'do' else 'G'}{match[2]}, which was saved beside it"
    return (
        f"g_{steps:08d}, which was saved beside it" if type(steps) is int else "the generator's file of the same step"
    )


def _shapes(contents: Contents) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in contents.entries.items() if isinstance(value, np.ndarray)}
