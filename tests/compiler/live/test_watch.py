from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from trtwave.compiler.live import checksums
from trtwave.compiler.live.watch import Watch


def one_bit(module):
    module[1].weight.data.view(torch.int32)[-1, -1] ^= 1


def optimiser_step(module):
    with torch.no_grad():
        module[0].weight.sub_(1e-6)


CHANGES = {
    "one bit through .data": one_bit,
    "signs": lambda module: module[0].weight.data.neg_(),
    "rows swapped": lambda module: module[0].weight.data.copy_(module[0].weight.data.flip(0)),
    "transposed view": lambda module: setattr(module[0].weight, "data", module[0].weight.data.T),
    "new storage": lambda module: setattr(module[0].bias, "data", module[0].bias.data + 1),
    "new parameter": lambda module: setattr(module[0], "bias", nn.Parameter(module[0].bias + 1)),
    "removed parameter": lambda module: setattr(module[0], "bias", None),
    "new layer": lambda module: module.__setitem__(0, nn.Linear(8, 8)),
    "buffer of another type": lambda module: module.count.add_(1),
    "optimiser": optimiser_step,
    "cast": lambda module: module.half(),
    "weight norm": lambda module: nn.utils.parametrizations.weight_norm(module[0]),
    "setting": lambda module: setattr(module[1], "in_features", 3),
    "new setting": lambda module: setattr(module[1], "gain", 2),
    "setting in a config": lambda module: module.config.slopes.append(0.2),
    "tensor that is no buffer": lambda module: module.window.add_(1),
    "NumPy array": lambda module: module.config.taps.fill(2),
    "first buffer": lambda module: module[0].register_buffer("scale", torch.ones(1)),
    "hook": lambda module: module[0].register_forward_pre_hook(print),
    "eval": lambda module: module[1].eval(),
}


def layers():
    module = nn.Sequential(nn.Linear(8, 8), nn.Linear(99, 77))
    module.register_buffer("count", torch.zeros(3, dtype=torch.int8))
    module.config, module.window = SimpleNamespace(slopes=[0.1], taps=np.ones(3), names=np.array(["a"])), torch.ones(4)
    return module


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_every_kind_of_change_is_seen(device, change, monkeypatch):
    monkeypatch.setattr(checksums, "_GROUP_BYTES", 1000)
    module = layers().to(device)
    watched = Watch(module)
    module.state_dict()
    for changed in (False, True):
        if changed:
            change(module)
        run, answer = watched.around(abs)
        assert (run(-1), answer(), watched.changed()) == (1, changed, changed)


@pytest.mark.parametrize("name", [name for name in CHANGES if name != "hook"])
def test_only_a_cast_or_weight_norm_leaves_the_same_model(name):
    module = layers()
    before = Watch(module)
    CHANGES[name](module)
    assert Watch(module).is_cast_of(before, torch.float16) == (name in ("cast", "weight norm"))
    assert Watch(module).is_cast_of(before, torch.float32) == (name == "weight norm")


def test_another_parametrization_is_no_weight_norm():
    module = layers()
    nn.utils.parametrizations.weight_norm(module[0])
    before = Watch(module)
    nn.utils.parametrize.register_parametrization(module[0], "weight", nn.Tanh())
    assert not Watch(module).is_cast_of(before, torch.float16)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_running_the_old_weight_norm_is_no_change():
    module = layers()
    nn.utils.weight_norm(module[0])
    watched = Watch(module)
    module[0](torch.ones(8))
    assert not watched.changed()


def test_the_kernels_tiles_cover_every_word_once():
    tensors = [torch.zeros(size, dtype=torch.int8) for size in (1, 8, 9, 32768, 32769, 300_001)]
    tiles = zip(*checksums.tiles([*tensors, tensors[-1][5:]]), strict=True)
    assert sorted(start + 8 * word for start, words in tiles for word in range(words)) == sorted(
        at for each in tensors for at in range(each.data_ptr(), each.data_ptr() + each.nbytes, 8)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("way", [checksums.with_one_kernel, checksums.with_torch_operators])
def test_a_gpu_sees_one_bit_anywhere(way):
    data = torch.randint(0, 255, (300_001,), dtype=torch.uint8, device="cuda")
    flag = torch.zeros(1, dtype=torch.int32, pin_memory=True)
    for index in [*range(16), *range(0, 300_001, 8191), 300_000]:
        compare = way([data], flag)
        for changed in (False, True):
            torch.cuda.synchronize()
            flag.zero_()
            data[index] ^= 128 * changed
            compare()
            torch.cuda.synchronize()
            assert bool(flag) == changed
