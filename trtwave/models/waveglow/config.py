"""What a WaveGlow's tensors do not show: its hop, its dilations and its coupling, each with its source."""

from collections.abc import Mapping, Sequence
from typing import Any

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config, Setting
from trtwave.checkpoints.facts import CHECKPOINT, has_published_bands
from trtwave.checkpoints.mel_config import reading
from trtwave.errors import InputError
from trtwave.models.waveglow.spec import WaveGlowSpec, stock_dilations
from trtwave.torchfile import Inert

STOCK_RATE, STOCK_HOP, STOCK_BANDS, STOCK_UPSAMPLE_KERNEL, STOCK_LAYERS = 22050, 256, 80, 1024, 8


class Modules:
    """The attributes of a pickled or live WaveGlow's modules. A state dict has none."""

    def __init__(self, entries: Mapping[str, Any], prefix: str) -> None:
        self._entries, self._prefix = entries, prefix
        root = entries.get(prefix.removesuffix("."))
        self.name = root.name if isinstance(root, Inert) else None
        """The WaveGlow's class."""

    def get(self, name: str) -> Setting | None:
        for path in self._prefix + name, self._prefix + name.replace("WN.", "wavenet."):  # The second is NeMo's name.
            if path in self._entries:
                return Setting(self._entries[path], f"{CHECKPOINT}: {path}")
        return None

    @property
    def stride(self) -> tuple[int, str] | None:
        """The hop, and its origin."""
        stride = self.get("upsample.stride")
        return (int(stride.number), stride.origin) if stride and stride.number is not None else None

    def dilations(self, layers: int) -> Setting | None:
        """Those of the first flow. `check` holds the others to them."""
        found = [self.get(f"WN.0.in_layers.{i}.dilation") for i in range(layers)]
        values = [each.text for each in found if each]
        return Setting(values, f"{CHECKPOINT}'s modules") if len(values) == layers else None

    def check(self, spec: WaveGlowSpec) -> None:
        """Refuses a fork whose convolutions have the stock shapes but compute something else."""
        expected: dict[str, tuple[object, ...]] = {"upsample.padding": (0,), "upsample.dilation": (1,)}
        for k in range(len(spec.flows)):
            for i, dilation in enumerate(spec.dilations):
                expected[f"WN.{k}.in_layers.{i}.dilation"] = (dilation,)
                expected[f"WN.{k}.in_layers.{i}.padding"] = dilation * (spec.kernel // 2), "same"
                expected[f"WN.{k}.in_layers.{i}.padding_mode"] = ("zeros",)
        for name, values in expected.items():
            if (found := self.get(name)) and found.text not in map(str, values):
                raise InputError(
                    f"{name} is {found.text}, expected {values[0]}; this is another architecture than NVIDIA's "
                    "WaveGlow, whose flows share their dilations and pad both ends with zeros"
                )


def doubts(spec: WaveGlowSpec, hop: Fact) -> dict[str, str]:
    """Why the stock hop or window should not be assumed."""
    found = {}
    if hop.source == "assumed" and (spec.bands, spec.upsample_kernel) != (STOCK_BANDS, STOCK_UPSAMPLE_KERNEL):
        found["hop"] = f"its upsampler has {spec.bands} bands and {spec.upsample_kernel} taps, unlike NVIDIA's"
    if spec.upsample_kernel != STOCK_UPSAMPLE_KERNEL:
        found["window"] = f"the upsampler has {spec.upsample_kernel} taps, which is usually the window"
    return found


def published_rate(spec: WaveGlowSpec) -> int | None:
    """NVIDIA's sample rate, if the model has NVIDIA's upsampler."""
    is_stock = (spec.hop, spec.upsample_kernel) == (STOCK_HOP, STOCK_UPSAMPLE_KERNEL)
    return STOCK_RATE if is_stock and has_published_bands(spec.bands) else None


def settle_hop(given: int | None, own: tuple[int, str] | None, config: Config) -> tuple[int, Fact]:
    """`own` is what the model's modules or its saved metadata record."""
    unreadable: list[str] = []
    if recorded := own or reading(config, "hop", unreadable):
        hop, origin = recorded
        if given not in (None, hop):
            raise InputError(f"it records a hop of {hop} samples, not {given}; leave --hop out")
        return hop, Fact("hop", str(hop), "read", origin, "--hop")
    if given is not None:
        return given, Fact("hop", str(given), "given", flag="--hop")
    if unreadable:
        raise InputError(f"{unreadable[0]}; correct it, or give --hop")
    return STOCK_HOP, Fact("hop", str(STOCK_HOP), "assumed", flag="--hop")


def configured_dilations(config: Config, layers: int) -> Setting | None:
    """A config's list of one dilation for each layer. Forks have many other ways to say it, which are refused."""
    for source in config.sources:
        setting = source.find("dilations", "dilation_rates", "dilation_sizes")
        if setting and len(_whole_numbers(setting.value) or ()) == layers:
            return setting
    for source in config.sources:
        for *section, key in (path for name, paths in source.places.items() if "dilation" in name for path in paths):
            # What has a `padding_mode` is a convolution, perhaps of another model. A `resblock` is HiFi-GAN's.
            if ".".join([*section, "padding_mode"]) not in source.file.entries and "resblock" not in key:
                origin = f"{source.file.name}: {'.'.join([*section, key])}"
                raise InputError(
                    f"{origin} may set its dilations, and is no list of {layers}; give them with --dilations, which is "
                    f"{_text(stock_dilations(layers))} if they double as NVIDIA's do"
                )
    return None


def settle_dilations(
    given: Sequence[int] | None, recorded: Setting | None, layers: int
) -> tuple[tuple[int, ...], Fact]:
    """The dilations, which are empty if they are the stock ones, and their fact."""
    stock = stock_dilations(layers)
    asked = None if given is None else _checked(given, layers, "--dilations")
    if recorded is not None:
        dilations = _checked(recorded.value, layers, recorded.origin)
        if asked not in (None, dilations):
            raise InputError(f"it records the dilations {_text(dilations)}; leave --dilations out")
        fact = recorded.fact("dilations", _text(dilations), "--dilations")
    else:
        dilations = asked or stock
        fact = Fact("dilations", _text(dilations), "given" if asked else "assumed", flag="--dilations")
    return () if dilations == stock else dilations, fact


def settle_coupling(given: bool | None, recorded: Setting | None) -> tuple[bool, Fact]:
    """Whether odd flows swap their halves."""
    glow_old = given or bool(recorded and recorded.value)
    value = "glow_old" if glow_old else "stock"
    if recorded and recorded.value == glow_old:
        return glow_old, recorded.fact("coupling", value, "--glow-old")
    return glow_old, Fact("coupling", value, "assumed" if given is None else "given", flag="--glow-old")


def _checked(values: object, layers: int, origin: str) -> tuple[int, ...]:
    dilations = _whole_numbers(values)
    if dilations is None or len(dilations) != layers:
        found = _text(dilations) if dilations else repr(values)[:80]
        raise InputError(f"{origin} gives {found}, expected a positive whole dilation for each of its {layers} layers")
    return dilations


def _whole_numbers(values: Any) -> tuple[int, ...] | None:
    if isinstance(values, str):
        values = values.split(",")
    try:
        numbers = [float(value) for value in values]
    except (OverflowError, TypeError, ValueError):
        return None
    return tuple(map(int, numbers)) if all(number.is_integer() and 0 < number < 2**31 for number in numbers) else None


def _text(dilations: Sequence[int]) -> str:
    return ",".join(map(str, dilations))
