"""Settles a generator's strides and dilations: from its modules, else from its config, else from the known sizes."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import CHECKPOINT, Config, Setting
from trtwave.errors import InputError
from trtwave.models.hifigan.layouts import Kernels
from trtwave.models.hifigan.sizes import KNOWN
from trtwave.models.hifigan.spec import SLOPE, Block, Features, HifiGanSpec, Stage

_FLAG = "--config"
_STRIDES = "upsample_rates", "upsample_factors", "upsample_scales"
_DILATIONS = "resblock_dilation_sizes", "resblock_dilations"
_SLOPES = "leaky_relu_slope", "lrelu_slope"

Modules = Mapping[str, Any]
"""The attributes of a generator's modules, by their dotted paths within it. A state dict has none."""

T = TypeVar("T")


def settle(kernels: Kernels, modules: Modules, config: Config, features: Features) -> tuple[HifiGanSpec, list[Fact]]:
    _check_config(kernels, config)
    strides, strides_fact = _strides(kernels, modules, config)
    dilations, dilations_fact = _dilations(kernels, modules, config)
    stages, blocks = tuple(map(Stage, strides, kernels.stages)), tuple(map(Block, kernels.blocks, dilations))
    try:
        sizes = kernels.bands, math.prod(strides), kernels.channels
        spec = HifiGanSpec(*sizes, stages, blocks, kernels.paired, kernels.outer, features)
    except ValueError as error:
        raise InputError(
            f"it has strides {list(strides)} and kernels {list(kernels.stages)} and {list(kernels.blocks)}, {error}; "
            "no other HiFi-GAN can be compiled"
        ) from None
    _check_modules(spec, modules)
    return spec, [strides_fact, dilations_fact]


def _strides(kernels: Kernels, modules: Modules, config: Config) -> tuple[tuple[int, ...], Fact]:
    setting = _from_modules(modules, [f"ups.{i}.stride" for i in range(len(kernels.stages))]) or config.find(*_STRIDES)
    if setting is None:
        for name, known in KNOWN.items():
            if tuple(stage.kernel for stage in known.stages) == kernels.stages:
                strides = tuple(stage.stride for stage in known.stages)
                return strides, Fact("strides", _joined(strides), "assumed", f"as in {name}", _FLAG)
        raise _unknown("strides", kernels.stages)
    strides = _converted(setting, tuple[int, ...], "a list of whole numbers")
    if len(strides) != len(kernels.stages):
        raise _misfit(setting, f"the model has {len(kernels.stages)} stages")
    return strides, setting.fact("strides", _joined(strides), _FLAG)


def _dilations(kernels: Kernels, modules: Modules, config: Config) -> tuple[list[tuple[int, ...]], Fact]:
    convs = "convs1" if kernels.paired else "convs"
    paths = [[f"resblocks.{b}.{convs}.{j}.dilation" for j in range(steps)] for b, steps in enumerate(kernels.steps)]
    own = [setting.value for block in paths if (setting := _from_modules(modules, block))]
    setting = Setting(own, f"{CHECKPOINT}'s modules") if len(own) == len(paths) else config.find(*_DILATIONS)
    if setting is None:
        for name, known in KNOWN.items():
            shown = [(block.kernel, len(block.dilations)) for block in known.blocks], known.paired
            if shown == (list(zip(kernels.blocks, kernels.steps, strict=True)), kernels.paired):
                dilations = [block.dilations for block in known.blocks]
                return dilations, Fact("dilations", _listed(dilations), "assumed", f"as in {name}", _FLAG)
        raise _unknown("dilations", kernels.blocks)
    listed = _converted(setting, list[tuple[int, ...]], "a list of whole numbers for each block")
    # The authors' blocks take only as many of the config's dilations as they have convolutions.
    dilations = [each[:steps] for each, steps in zip(listed, kernels.steps, strict=False)]
    if len(listed) != len(kernels.steps) or tuple(map(len, dilations)) != kernels.steps:
        raise _misfit(setting, f"the model's blocks have {_joined(kernels.steps)} dilated convolutions")
    return dilations, setting.fact("dilations", _listed(dilations), _FLAG)


def _check_config(kernels: Kernels, config: Config) -> None:
    """Refuses a config that describes another generator, whose strides and dilations would give wrong audio."""
    for name, shown in ("upsample_kernel_sizes", kernels.stages), ("resblock_kernel_sizes", kernels.blocks):
        if (setting := config.find(name)) and _converted(setting, tuple[int, ...], "a list of whole numbers") != shown:
            raise _misfit(setting, f"the tensors have {list(shown)}")
    if (slope := config.find(*_SLOPES)) and not math.isclose(slope.number or 0, SLOPE, rel_tol=1e-6):
        raise InputError(f"{slope.origin} is {slope.text}, expected {SLOPE}; no other slope can be compiled")


def _check_modules(spec: HifiGanSpec, modules: Modules) -> None:
    """Refuses a fork whose convolutions have the stock shapes but compute something else."""
    expected: dict[str, tuple[object, ...]] = {}
    convolutions = [("conv_pre", spec.outer_kernel, 1), ("conv_post", spec.outer_kernel, 1)]
    for i, stage in enumerate(spec.stages):
        expected |= {f"ups.{i}.padding": (stage.padding,), f"ups.{i}.output_padding": (0,), f"ups.{i}.dilation": (1,)}
        for b, block in enumerate(spec.blocks):
            convolutions += [(name, block.kernel, each) for step in spec.convolutions(i, b) for name, each in step]
    for name, kernel, dilation in convolutions:
        expected[f"{name}.dilation"], expected[f"{name}.padding_mode"] = (dilation,), ("zeros",)
        expected[f"{name}.padding"] = dilation * (kernel // 2), "same"
    for path, values in expected.items():
        if path in modules and (found := Setting(modules[path], path).text) not in map(str, values):
            raise InputError(f"{path} is {found}, expected {values[0]}; this is another architecture than HiFi-GAN")


def _from_modules(modules: Modules, paths: list[str]) -> Setting | None:
    values = [Setting(modules[path], path).text for path in paths if path in modules]
    return Setting(values, f"{CHECKPOINT}'s modules") if len(values) == len(paths) else None


def _converted(setting: Setting, kind: type[T], expected: str) -> T:
    try:
        return msgspec.convert(setting.value, kind, strict=False)  # YAML's numbers are still strings.
    except msgspec.ValidationError:
        raise InputError(f"{setting.origin} is {str(setting.value)[:80]}, expected {expected}; correct it") from None


def _misfit(setting: Setting, shown: str) -> InputError:
    found = str(setting.value).replace("'", "")[:80]
    return InputError(f"{setting.origin} is {found}, and {shown}; give the config that it was trained with, by {_FLAG}")


def _unknown(name: str, kernels: tuple[int, ...]) -> InputError:
    return InputError(
        f"a HiFi-GAN's tensors do not show its {name}, and its kernels, {list(kernels)}, are not those of a released "
        f"size; put its config.json beside it, or name that with {_FLAG}"
    )


def _joined(values: tuple[int, ...]) -> str:
    return ",".join(map(str, values))


def _listed(blocks: list[tuple[int, ...]]) -> str:
    return "; ".join(map(_joined, blocks))
