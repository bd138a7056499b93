"""Run by the released code: stores, in the current folder, what its users have stored."""

import sys

import trtwave
from trtwave.cli.main import main

PROFILE = (1, 1), (1, 40), (4, 200)

trtwave.build("voice.npz", "fp32", arch="cpu", precision="fp32", profile=PROFILE)
trtwave.build("voice.npz", "fp16", arch=sys.argv[1], backends="cuda", profile=PROFILE)
trtwave.build(
    "voice.npz", "given", arch="cpu", precision="fp32", profile=PROFILE, glow_old=True, mel={"sample_rate": 16000}
)
sys.exit(main(["serve", "fp32", "--export", "triton"]))
