"""Decides a voice's sample rate and mel settings from the flags, an earlier build and the checkpoint."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs

from trtwave.audio.settings import check_rate, completed
from trtwave.bundle.manifest import Fact, Manifest
from trtwave.checkpoints.facts import FLAGS, RATE, shown, warn
from trtwave.errors import InputError
from trtwave.models.interface import Model, Spec


def settled(
    model: Model[Spec], given: Mapping[str, Any], previous: Manifest | None = None, *, needs_rate: bool = True
) -> Model[Spec]:
    """The model with its final sample rate and mel settings, and a fact for each.

    `given` overrides fields of `MelSettings`. `previous` is the manifest of the same weights that a build adds to.
    An unknown rate is an error if `needs_rate`, and otherwise leaves the model with neither a rate nor mel settings.
    """
    if needs_rate:
        check_hop(model)
    spec, own = model.spec, {fact.name: fact for fact in model.facts}
    has_mel = spec.takes_log_mel or model.mel is not None
    names = list(FLAGS) if has_mel else [RATE]
    if unused := [FLAGS[name] for name in given if name in FLAGS and name not in names]:
        warn(f"This model takes no mel, so {' and '.join(unused)} will have no effect.")
    values, facts = _of_checkpoint(model), dict(own)
    # A setting that was given to the earlier build outranks the checkpoint's. One that it read only fills a gap.
    for name, (value, kept) in _of_earlier_build(previous).items():
        read = own[name] if name in own and own[name].source != "assumed" else None
        if kept.source == "given" or read is None:
            if read and name not in given and values.get(name) != value:
                warn(f"The bundle keeps its {kept.flag} {kept.value}, though {read.origin} gives {read.value}.")
            values[name], facts[name] = value, kept
    values |= given
    facts |= {name: Fact(name, "", "given", flag=FLAGS[name]) for name in names if name in given}
    others = [fact for name, fact in own.items() if name not in FLAGS]
    if RATE not in values:
        if needs_rate:
            raise _unknown_rate(model)
        return replace(model, mel=None, sample_rate=None, facts=tuple(others))

    check_rate(values[RATE])
    mel = completed(**values | {"bands": spec.bands, "hop": spec.hop}) if has_mel else None
    if mel and "window" in model.doubts and "window" not in values:
        warn(f"A window of {mel.window} samples is assumed, but {model.doubts['window']}. Give {FLAGS['window']}.")
    final = vars(mel) if mel else values
    stated = [
        structs.replace(facts.get(name, Fact(name, "", "assumed", flag=FLAGS[name])), value=shown(final[name]))
        for name in names
    ]
    return replace(model, mel=mel, sample_rate=values[RATE], facts=(*stated, *others))


def check_hop(model: Model[Spec]) -> None:
    """Refuses a model whose hop is only a guess. Such a model can be described, but not compiled."""
    if "hop" in model.doubts:
        raise InputError(
            f"The checkpoint records no hop, and {model.doubts['hop']}. Give --hop and {FLAGS[RATE]} "
            "(from Python, `hop` and `sample_rate`), or the training config with --config."
        )


def _of_checkpoint(model: Model[Spec]) -> dict[str, Any]:
    """The settings that the loader found. Those that it only filled in are left out, to follow from the final ones."""
    values: dict[str, Any] = {RATE: model.sample_rate} if model.sample_rate else {}
    if model.mel:
        read = {fact.name for fact in model.facts if fact.source != "assumed"} if model.facts else FLAGS
        values |= {name: getattr(model.mel, name) for name in FLAGS if name in read or name in (RATE, "style")}
    if RATE in model.doubts:  # The loader's rate is then a placeholder, and so is an fmax of half that rate.
        placeholder = values.pop(RATE, 0)
        if values.get("fmax") == placeholder / 2:
            values["fmax"] = None
    return values


def _of_earlier_build(previous: Manifest | None) -> dict[str, tuple[Any, Fact]]:
    """The settings that it read or was given, each with its fact."""
    if previous is None:
        return {}
    values = {name: getattr(previous.mel, name) for name in FLAGS} if previous.mel else {RATE: previous.sample_rate}
    known = [fact for fact in previous.facts if fact.name in values and fact.source != "assumed"]
    return {fact.name: (values[fact.name], fact) for fact in known}


def _unknown_rate(model: Model[Spec]) -> InputError:
    reason = model.doubts.get(RATE, "the model records none")
    return InputError(
        f"The sample rate is not known, since {reason}. Give it with {FLAGS[RATE]} (from Python, `sample_rate`)."
    )
