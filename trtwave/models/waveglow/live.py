"""WaveGlow as a live module: NVIDIA/waveglow's, that of DeepLearningExamples and torch.hub, and NeMo's."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trtwave.bundle.cases import MEL, Case
from trtwave.errors import InputError
from trtwave.models.live import Call, NeedsGpuError, OwnBinding, Run, result_dtype
from trtwave.models.options import read_options
from trtwave.models.waveglow.spec import WaveGlowSpec
from trtwave.models.workload import SIGMA


def find(module: nn.Module) -> tuple[nn.Module, str] | None:
    owner = next((each for each in module.modules() if "convinv" in dict(each.named_children())), None)
    if owner is None:
        return None
    for kind in (_NeMo, _Nvidia):
        if callable(getattr(owner, kind.method, None)):
            return owner, kind.method
    raise InputError(
        f"{type(owner).__name__} has neither NVIDIA's `infer` nor NeMo's `{_NeMo.method}`. "
        "Give its `state_dict()` to `trtwave.build`, and call the vocoder that `trtwave.load` returns."
    )


def bind(owner: nn.Module, method: str, spec: WaveGlowSpec) -> OwnBinding:
    return (_NeMo if method == _NeMo.method else _Nvidia)(owner, spec)


class _Nvidia(OwnBinding):
    """`infer(spect, sigma=1.0)`, which draws a block of noise at the start and another at each early output."""

    method = "infer"
    is_random = True
    KNOWN: ClassVar[tuple[str, ...]] = ("sigma",)
    """The parameters after the mel whose meaning is known."""

    def __init__(self, owner: nn.Module, spec: WaveGlowSpec) -> None:
        self.owner, self.spec = owner, spec
        widths = sorted({0, *(flow.width for flow in spec.flows)})
        self.blocks = [wider - narrower for narrower, wider in pairwise(widths)]
        self.signature = inspect.signature(getattr(owner, self.method))
        names = list(self.signature.parameters)
        if "sigma" not in names[1:]:
            raise InputError(f"The module's `{self.method}` takes {self.signature}, expected a mel and then `sigma`.")
        self.mel_name = names[0]

    def serve(self, run: Run, call: Call) -> Tensor:
        arguments = call.arguments
        for name in arguments.keys() - {self.mel_name, *self.KNOWN}:
            if not _is_default(arguments[name], self.signature.parameters[name]):
                raise InputError(f"`{self.method}` was given `{name}`, which the engine does not have. Leave it out.")
        mel = _checked_mel(arguments[self.mel_name], self.spec)
        group, columns = self.spec.noise[0].shape(mel.shape[2])
        audio = run(mel, z=self.noise(arguments, mel, columns))
        if audio.shape[1] > group * columns:  # The module drops the samples past its last whole column.
            audio = audio[:, : group * columns]
        dtype = result_dtype(mel.device, mel.dtype)
        return audio if audio.dtype == dtype else audio.to(dtype)

    def noise(self, arguments: Mapping[str, Any], mel: Tensor, columns: int) -> Tensor:
        """Draws as the module does, so that a seed gives the same audio and leaves the generator in the same state."""
        sigma, batch = read_options(1, arguments["sigma"], 0, 0.0)[0].sigma, mel.shape[0]
        if batch > 1:
            draws = [mel.new_empty((batch, rows, columns), dtype=torch.float32) for rows in self.blocks]
            return torch.cat([each.normal_(0, sigma) for each in draws], 1)
        # One utterance's blocks are contiguous, so drawing them in place gives the same values with one launch less.
        z = mel.new_empty((batch, self.spec.group, columns), dtype=torch.float32)
        for block in z.split_with_sizes(self.blocks, 1):
            block.normal_(0, sigma)
        return z

    def own_case(self, owner: nn.Module, probe: Case) -> Case:
        device = next(owner.parameters()).device
        mel, z, audio = (torch.tensor(each, device=device) for each in (probe.mel, probe.inputs["z"], probe.audio))
        _forget_inverses(owner)
        try:
            with _GivenNoise(z / SIGMA), torch.enable_grad():
                result = getattr(owner, self.method)(**{self.mel_name: mel.clone().requires_grad_()}, sigma=SIGMA)
        except (RuntimeError, TypeError, AssertionError) as error:
            if device.type != "cpu" or self.method != _Nvidia.method or not re.search("(?i)cuda|nvidia", str(error)):
                raise
            # NVIDIA's `infer` makes its noise on a GPU, and detaches. Its `forward` runs anywhere, and is the inverse.
            self.differentiable = False
            return replace(probe, inputs={MEL: probe.mel, "z": self.noise_of(owner, mel, audio).numpy()})
        self.differentiable = _audio_of(result, audio.shape, self.method).requires_grad
        return replace(probe, audio=result.detach().float().cpu().numpy())

    def noise_of(self, owner: nn.Module, mel: Tensor, audio: Tensor) -> Tensor:
        """`forward` stacks the blocks in the order in which they leave, the reverse of the order of the draws."""
        result = owner((mel, audio))
        if result is None:
            raise NeedsGpuError("`infer` needs a GPU, and `forward` returns None")
        return torch.cat(result[0].split(self.blocks[::-1], 1)[::-1], 1)


class _NeMo(_Nvidia):
    """The method under `convert_spectrogram_to_audio`, whose own code goes on denoising. It draws one block."""

    method = "norm_dist_to_audio"
    KNOWN = ("sigma", "z")

    def __init__(self, owner: nn.Module, spec: WaveGlowSpec) -> None:
        super().__init__(owner, spec)
        if "z" in self.signature.parameters:  # Releases without it draw as NVIDIA's code does.
            self.blocks = [spec.group]

    def noise(self, arguments: Mapping[str, Any], mel: Tensor, columns: int) -> Tensor:
        z = arguments.get("z")
        if z is None:
            return super().noise(arguments, mel, columns)
        if not isinstance(z, Tensor) or z.ndim != 3:
            raise InputError(f"z is a {type(z).__name__}, expected a tensor [batch, {self.spec.group}, {columns}].")
        return z.detach()[:, : self.spec.group]  # NeMo ignores further rows, and its own example input has them.


class _GivenNoise(TorchFunctionMode):
    """Answers each draw of standard normal noise with the next rows of `z`. A draw of another kind stays random."""

    def __init__(self, z: Tensor) -> None:
        super().__init__()
        self._rest = z

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        standard = func in (torch.randn, torch.randn_like) or (func is Tensor.normal_ and len(args) == 1 and not kwargs)
        if standard and result.ndim == 3 and (rows := self._rest[:, : result.shape[1]]).shape == result.shape:
            self._rest = self._rest[:, result.shape[1] :]
            result.copy_(rows)
        return result


def _checked_mel(mel: object, spec: WaveGlowSpec) -> Tensor:
    """A caller's mel, which must be a tensor [B, bands, T] as it must for the module's own code."""
    if not isinstance(mel, Tensor):
        raise InputError(f"The mel is a {type(mel).__name__}, expected a torch tensor.")
    if mel.ndim != 3 or mel.shape[1] != spec.bands:
        raise InputError(f"The mel has shape {list(mel.shape)}, expected [batch, {spec.bands}, frames].")
    return mel.detach() if mel.requires_grad else mel


def _audio_of(result: object, shape: tuple[int, ...], method: str) -> Tensor:
    """What a module's own method returned, which must be audio of this shape."""
    if not isinstance(result, Tensor) or result.shape != shape or not result.is_floating_point():
        found = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(f"The module's `{method}` returns {found}, expected float audio {list(shape)}.")
    return result


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return not value if variadic else value is parameter.default


def _forget_inverses(owner: nn.Module) -> None:
    """The module caches each 1x1 convolution's inverse at its first call, and keeps it when the weights change."""
    for each in list(owner.modules()):
        if hasattr(each, "W_inverse"):
            del each.W_inverse
        if "inv_conv" in dict(each.named_children()):
            each.register_module("inv_conv", None)
