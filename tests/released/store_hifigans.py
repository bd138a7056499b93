"""Run by release bcb2cba: stores HiFi-GAN bundles in the current folder, and the audio that they must give."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import trtwave
from tests.models.hifigan.support import TINY, random_generator, random_mel
from trtwave.cli.main import main

PROFILE = (1, 1), (1, 40), (4, 200)

for name, features, arch in [("mel", "log-mel", sys.argv[1]), ("latents", "latents", "cpu")]:
    model, mel = random_generator(replace(TINY, features=features)), random_mel(TINY, 300)
    model.save(Path(f"{name}.safetensors"))
    backend = None if arch == "cpu" else "cuda"
    trtwave.build(f"{name}.safetensors", name, arch=arch, backends=backend, profile=PROFILE, mel={"sample_rate": 16000})
    np.savez(f"{name}.npz", mel=mel, audio=model.reference().infer(mel))
np.savez("bare.npz", **random_generator().weights)
config = {"upsample_rates": [4, 3, 2], "resblock_dilation_sizes": [[1, 2], [2, 3]], "sampling_rate": 16000}
Path("training.json").write_text(json.dumps(config))
trtwave.build("bare.npz", "configured", arch="cpu", profile=PROFILE, config="training.json")
Path("training.json").unlink()
sys.exit(main(["pack", "mel", "-o", "packed", "--backend", "cuda"]))
