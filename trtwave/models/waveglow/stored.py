"""What a rebuild must know of a WaveGlow bundle of the first release, whose manifest records no facts."""

from trtwave.audio.settings import MelSettings
from trtwave.bundle.manifest import Fact, Manifest
from trtwave.checkpoints.facts import FLAGS, shown


def implied_facts(manifest: Manifest) -> list[Fact]:
    """A setting that differs from the stock model's cannot have been assumed, so it counts as given."""
    facts = [
        Fact(name, shown(value), "given", "to an earlier build", flag)
        for name, flag in FLAGS.items()
        if (value := getattr(manifest.mel, name)) not in (None, getattr(MelSettings, name))
    ]
    if any(flow["swapped"] for flow in manifest.spec["flows"]):
        facts.append(Fact("coupling", "glow_old", "given", flag="--glow-old"))
    if manifest.spec["hop"] != MelSettings.hop:
        facts.append(Fact("hop", str(manifest.spec["hop"]), "given", flag="--hop"))
    return facts
