"""What a generator's tensors do not show: from its modules, else from its config, else from the published sizes."""

from collections.abc import Mapping
from typing import Any

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config, Setting
from trtwave.checkpoints.facts import CHECKPOINT
from trtwave.checkpoints.foreign import NO_LOADER
from trtwave.checkpoints.toolkits import Toolkit
from trtwave.errors import InputError
from trtwave.models.hifigan.layouts import Kernels
from trtwave.models.hifigan.sizes import KNOWN, Sizes, Upsampling
from trtwave.models.hifigan.spec import Block, Stage

_FLAG = "--config"

Modules = Mapping[str, Any]
"""The attributes of a generator's modules, by their dotted paths within it. A state dict has none."""


def settle(
    kernels: Kernels, modules: Modules, config: Config, toolkit: Toolkit, normalises: bool
) -> tuple[Sizes, list[Fact]]:
    strides, strides_fact = _strides(kernels, {} if toolkit.upsamples_by_nearest else modules, config)
    dilations, dilations_fact = _dilations(kernels, modules, config)
    stages = tuple(map(Stage, strides, kernels.stages))
    slope = _slope(modules, config)
    upsampling = "nearest" if toolkit.upsamples_by_nearest else _trimming(stages, modules, config)
    try:
        return Sizes(
            bands=kernels.bands,
            channels=kernels.channels,
            stages=stages,
            blocks=tuple(map(Block, kernels.blocks, dilations)),
            paired=kernels.paired,
            outer_kernel=kernels.outer,
            slope=slope,
            padding=toolkit.padding,
            upsampling=upsampling,
            normalises=normalises,
        ), [strides_fact, dilations_fact]
    except ValueError as error:
        found = f"strides {list(strides)} and kernels {list(kernels.stages)} and {list(kernels.blocks)}"
        raise InputError(f"it has {found}, {error}; {NO_LOADER}") from None


def check_modules(theirs: Modules, ours: Mapping[str, Any]) -> None:
    """Refuses a fork whose convolutions have the stock shapes but compute something else."""
    for name, layer in ours.items():
        for key in ("stride", "dilation", "padding", "output_padding", "padding_mode"):
            if (path := f"{name}.{key}") in theirs and hasattr(layer, key):
                found, expected = (Setting(each, path).text for each in (theirs[path], getattr(layer, key)))
                if found not in (expected, "same"):
                    raise InputError(f"{path} is {found}, expected {expected}; {NO_LOADER}")


def _strides(kernels: Kernels, modules: Modules, config: Config) -> tuple[tuple[int, ...], Fact]:
    setting = _from_modules(modules, [f"ups.{i}.stride" for i in range(len(kernels.stages))]) or config.find("strides")
    if setting is None:
        for name, (known, _) in KNOWN.items():
            if tuple(stage.kernel for stage in known.stages) == kernels.stages:
                strides = tuple(stage.stride for stage in known.stages)
                return strides, Fact("strides", _joined(strides), "assumed", f"as in {name}", _FLAG)
        raise _unknown("strides", kernels.stages, config)
    strides = setting.converted(tuple[int, ...], "a list of whole numbers")
    if len(strides) != len(kernels.stages):
        raise _misfit(setting, f"the model has {len(kernels.stages)} stages")
    return strides, setting.fact("strides", _joined(strides), _FLAG)


def _dilations(kernels: Kernels, modules: Modules, config: Config) -> tuple[list[tuple[int, ...]], Fact]:
    paths = [[f"resblocks.{b}.convs1.{j}.dilation" for j in range(steps)] for b, steps in enumerate(kernels.steps)]
    own = [setting.value for block in paths if (setting := _from_modules(modules, block))]
    setting = Setting(own, f"{CHECKPOINT}'s modules") if len(own) == len(paths) else config.find("dilations")
    if setting is None:
        for name, (known, _) in KNOWN.items():
            shown = [(block.kernel, len(block.dilations)) for block in known.blocks], known.paired
            if shown == (list(zip(kernels.blocks, kernels.steps, strict=True)), kernels.paired):
                dilations = [block.dilations for block in known.blocks]
                return dilations, Fact(
                    "dilations", "; ".join(map(_joined, dilations)), "assumed", f"as in {name}", _FLAG
                )
        raise _unknown("dilations", kernels.blocks, config)
    listed = setting.converted(list[tuple[int, ...]], "a list of whole numbers for each block")
    # The authors' blocks take only as many of the config's dilations as they have convolutions.
    dilations = [each[:steps] for each, steps in zip(listed, kernels.steps, strict=False)]
    if len(listed) != len(kernels.steps) or tuple(map(len, dilations)) != kernels.steps:
        raise _misfit(setting, f"the model's blocks have {_joined(kernels.steps)} dilated convolutions")
    return dilations, setting.fact("dilations", "; ".join(map(_joined, dilations)), _FLAG)


def _slope(modules: Modules, config: Config) -> float:
    """ParallelWaveGAN's activations are modules, which its config names."""
    kind = config.find("nonlinear_activation")
    if kind and kind.text not in ("LeakyReLU", "ReLU"):
        raise InputError(f"{kind.origin} is {kind.text}, expected LeakyReLU or ReLU; {NO_LOADER}")
    if kind and kind.text == "ReLU":
        return 0.0
    setting = _from_modules(modules, ["ups.0.0.negative_slope"]) or config.find("slope")
    return setting.converted(float, "a number") if setting else Sizes.slope


def _trimming(stages: tuple[Stage, ...], modules: Modules, config: Config) -> Upsampling:
    odd = [i for i, stage in enumerate(stages) if (stage.kernel - stage.stride) % 2]
    if odd and (own := _from_modules(modules, [f"ups.{odd[0]}.output_padding"])):
        return "trimmed" if own.number else "transposed"
    is_double = all(stages[i].kernel == 2 * stages[i].stride for i in odd)
    return "trimmed" if odd and is_double and config.main.toolkit.trims_odd_strides else "transposed"


def _from_modules(modules: Modules, paths: list[str]) -> Setting | None:
    values = [Setting(modules[path], path).text for path in paths if path in modules]
    return Setting(values, f"{CHECKPOINT}'s modules") if len(values) == len(paths) else None


def _misfit(setting: Setting, shown: str) -> InputError:
    return InputError(f"{setting.origin} is {setting.shown}, and {shown}; give its training config with {_FLAG}")


def _unknown(name: str, kernels: tuple[int, ...], config: Config) -> InputError:
    missing = (
        config.ignored[0] if config.ignored else f"its kernels, {list(kernels)}, are not those of a published size"
    )
    return InputError(f"a HiFi-GAN's tensors do not show its {name}, and {missing}; give its config with {_FLAG}")


def _joined(values: tuple[int, ...]) -> str:
    return ",".join(map(str, values))
