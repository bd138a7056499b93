"""Decides a voice's mel settings from what was given, what an earlier build kept, and what the checkpoint says."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trtwave.audio.settings import MelSettings
from trtwave.bundle.manifest import Fact, Manifest
from trtwave.checkpoints.config import warn
from trtwave.checkpoints.facts import FLAGS, MEL_FLAGS, TITLES, UNITS, shown
from trtwave.models.interface import Model, Spec

_FRONT_END = {"fmin", "fmax", "style"}
"""These only make mels. The denoiser uses the other settings too."""


def settled(model: Model[Spec], given: Mapping[str, Any], previous: Manifest | None = None) -> Model[Spec]:
    """The model with its final mel settings, and a fact for each that matters. A doubtful assumption is a warning.

    `given` overrides fields of `MelSettings`. `previous` is the manifest of the same weights that a build adds to.
    """
    spec, own = model.spec, {fact.name: fact for fact in model.facts}
    base, earlier = model.mel or MelSettings(), _earlier_facts(previous)
    values: dict[str, Any] = {}
    facts: dict[str, Fact] = {}
    for name, flag in FLAGS.items():
        fact, kept = own.get(name), earlier.get(name)
        if name in given:
            values[name], facts[name] = given[name], Fact(name, "", "given", flag=flag)
        elif previous and kept and (kept.source == "given" or not fact or fact.source == "assumed"):
            values[name], facts[name] = getattr(previous.mel, name), kept
        else:
            values[name], facts[name] = getattr(base, name), fact or Fact(name, "", "assumed", flag=flag)
        if fact and fact.source == "read" and name not in given and values[name] != getattr(base, name):
            warn(f"The bundle keeps its {flag} {kept and kept.value}, though {fact.origin} gives {fact.value}.")
    assumed = {name for name, fact in facts.items() if fact.source == "assumed"}
    if "fmax" in assumed:
        values["fmax"] = min(values["fmax"], values["sample_rate"] / 2)
    if "n_fft" in assumed:
        values["n_fft"] = max(values["n_fft"], 1 << (int(values["window"]) - 1).bit_length())
    if "window" in assumed:
        values["window"] = min(values["window"], values["n_fft"])
    mel = MelSettings(**{**given, **values, "bands": spec.bands, "hop": spec.hop})
    unused = set() if spec.takes_log_mel else assumed & _FRONT_END
    stated = [
        Fact(name, shown(values[name]), fact.source, fact.origin, fact.flag)
        for name, fact in facts.items()
        if name not in unused
    ]
    others = [fact for name, fact in own.items() if name not in facts]
    _warn_of_doubts(model, mel, assumed)
    return replace(model, mel=mel, facts=(*stated, *others))


def _earlier_facts(previous: Manifest | None) -> dict[str, Fact]:
    """What was read or given. The first release kept no facts, but a setting that is not the stock one was meant."""
    if previous is None or previous.facts:
        return {fact.name: fact for fact in previous.facts if fact.source != "assumed"} if previous else {}
    values = {name: getattr(previous.mel, name) for name in FLAGS}
    return {
        name: Fact(name, shown(value), "given", "to an earlier build", FLAGS[name])
        for name, value in values.items()
        if value != getattr(MelSettings, name)
    }


def _warn_of_doubts(model: Model[Spec], mel: MelSettings, assumed: set[str]) -> None:
    doubts = dict(model.doubts)
    if mel.hop != MelSettings.hop:
        doubts["sample_rate"] = (
            f"the hop is {mel.hop}, and voices whose hop is not {MelSettings.hop} often have another"
        )
    for name, flag in MEL_FLAGS.items():
        if name in assumed and name in doubts:
            value = f"{shown(getattr(mel, name))} {UNITS.get(name, '')}".strip()
            warn(
                f"No {TITLES.get(name, name)} is recorded, so {value} is assumed, but {doubts[name]}. "
                f"Give {flag}, or the training config with --config."
            )
