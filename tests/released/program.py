"""A program written from the docs of release 76fe072, which must work unchanged under every later release.

    python program.py STORED

It works in the current folder. It saves the arrays that it gets in `arrays.npz`, and all else in `facts.json`.
"""

import contextlib
import io
import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import soundfile
import torch

import trtwave
import trtwave.errors
import trtwave.torchfile
import trtwave.wavenet
from trtwave.cli.main import main
from trtwave.compiler.tensorrt.plugin_reference import GatedStack

COMMANDS = ["demo", "build", "infer", "verify", "bench", "tune", "inspect", "export", "mel", "serve", "doctor"]
COMMANDS += ["tactics show", "tactics diff", "tactics report", "wavenet perf", "wavenet infer"]

stored, arrays, facts = Path(sys.argv[1]), {}, {}


def command(*words, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([str(word) for word in words]) == status, words
    return out.getvalue()


def keys(value, path=""):
    """The path of every key in some JSON."""
    if isinstance(value, dict):
        return sorted(
            {key for name, item in value.items() for key in [f"{path}.{name}", *keys(item, f"{path}.{name}")]}
        )
    return sorted({key for item in value for key in keys(item, path)}) if isinstance(value, list) else []


with trtwave.load(stored / "fp32", device="cpu") as vocoder:
    recording = np.sin(0.1 * np.arange(60000)) / 4 * np.hanning(60000)
    mel = arrays["mel"] = vocoder.mel(recording)
    arrays["stock mel"] = trtwave.mel(recording)
    arrays["past the profile"] = vocoder(mel, seed=0)
    arrays["denoised"] = vocoder(mel[:, :30].T, sigma=0.8, seed=1, denoise=0.1, context="theoretical")
    arrays["batch"] = vocoder(np.stack([mel[:, :9], mel[:, 9:18]]), seed=[1, 2])
    arrays["list"] = np.concatenate(vocoder([mel[:, :20], mel[:, :3]], seed=[1, 2]))
    arrays["own noise"] = vocoder(mel[:, :4], z=np.linspace(-1, 1, 1024).reshape(8, 128))
    arrays["torch"] = vocoder(torch.from_numpy(mel[:, :5]), seed=3).numpy()
    arrays["stream"] = np.concatenate(list(vocoder.stream(np.array_split(mel, 6, axis=1), seed=0)))
    arrays["sizes"] = np.array([vocoder.context.left, vocoder.context.right, vocoder.max_batch, vocoder.max_frames])
    facts["vocoder"] = [vocoder.backend, vocoder.precision, str(vocoder.device)]
    try:
        vocoder(mel[:40])
    except trtwave.errors.InputError as error:
        facts["error"] = [type(error).__name__, str(isinstance(error, ValueError)), str(error.exit_status)]

with warnings.catch_warnings():
    warnings.simplefilter("ignore", trtwave.TrtwaveWarning)
    profile = [(1, 1), (1, 8), (2, 64)]
    bundle = trtwave.build(
        stored / "voice.npz", "built", arch="cpu", precision="fp32", profile=profile, mel={"fmax": 7600}, min_snr=90
    )
    with trtwave.load(bundle, "onnxruntime", "cpu") as vocoder:
        arrays["built"] = vocoder(vocoder.mel(recording[:9000]), seed=4)

np.save("mel.npy", mel[:, :40])
command("infer", stored / "fp32", "mel.npy", "-o", "out", "--seed", 5, "-s", 0.5, "--device", "cpu")
arrays["wav"], rate = soundfile.read("out/mel_synthesis.wav")
facts["wav"] = [str(rate), soundfile.info("out/mel_synthesis.wav").subtype]
command("infer", stored / "fp32", "missing.npy", "-o", "out", "--device", "cpu", status=2)

torch.save({"weight": torch.arange(6.0)}, "tensors.pt")
arrays["torch file"] = np.array(trtwave.torchfile.flatten(trtwave.torchfile.load(Path("tensors.pt")))["weight"])
arrays["mu-law"] = trtwave.wavenet.mu_law_decode(np.arange(256), 256)

reports = {
    "inspect": ["inspect", stored / "fp16"],
    "inspect a checkpoint": ["inspect", stored / "voice.npz"],
    "verify": ["verify", stored / "fp32", "--device", "cpu"],
    "bench": ["bench", stored / "fp32", "--device", "cpu", "--shape", "1x2", "--no-peers"],
    "doctor": ["doctor"],
    "tactics show": ["tactics", "show", stored / "fp16"],
}
for name, words in reports.items():
    facts[f"JSON of {name}"] = keys(json.loads(command(*words, "--json")))
for name in COMMANDS:
    facts[f"flags of {name}"] = sorted(
        set(re.findall(r"(?<=[ \[])--?[a-zA-Z][\w-]*", command(*name.split(), "--help")))
    )
facts["plugin operator"] = [GatedStack.op_domain]

np.savez("arrays.npz", **arrays)
Path("facts.json").write_text(json.dumps(facts))
