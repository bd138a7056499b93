import copy
import errno
import inspect
import io
import os
import pickletools
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import trtwave
from tests.compiler.live.modules import GpuOnly, Hub, NeMoModel, stock_gate
from tests.support import random_inputs, random_model, snr
from trtwave.compiler.live import session
from trtwave.compiler.live.messages import reworded
from trtwave.errors import EngineError, InputError, TrtwaveError, TrtwaveWarning
from trtwave.runtime.threads import Helper

pytestmark = pytest.mark.filterwarnings("error:.*(weights have changed|cannot run here):trtwave.TrtwaveWarning")

MODEL = random_model(channels=8, layers=2, widths=(8, 6, 4))
MEL = torch.from_numpy(random_inputs(MODEL.spec, 9, batch=2)[0])
PROFILE = [(1, 1), (1, 40), (4, 200)]


def compiled(module, **more):
    """All modules of `MODEL` share one bundle, through the cache."""
    return trtwave.compile(module, **{"device": "cpu", "profile": PROFILE, "precision": "fp16"} | more)


def seeded(call, *args, **kwargs):
    torch.manual_seed(5)
    return call(*args, **kwargs)


def changed_gate(signal, gate):
    return signal.tanh() * (1.02 * gate).sigmoid()


@pytest.fixture
def no_build(monkeypatch):
    return lambda: monkeypatch.setattr(session, "cached_build", lambda *_: pytest.fail("an engine was built"))


@pytest.mark.parametrize("arguments", [{}, {"sigma": 0.6}, {"sigma": torch.tensor(0.3)}, {"sigma": 0}], ids=str)
def test_infer_gives_the_modules_own_audio_for_a_seed(arguments):
    module = Hub(MODEL)
    expected, state = seeded(module.infer, MEL, **arguments), torch.get_rng_state()
    assert compiled(module) is module
    audio = seeded(module.infer, MEL, **arguments)
    assert (audio.dtype, audio.device, audio.requires_grad) == (expected.dtype, expected.device, False)
    assert 50 < snr(expected, audio) < 100
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(seeded(module.infer, spect=MEL.clone().requires_grad_(), **arguments), audio)


def test_one_utterance_gets_the_modules_own_noise_too():
    assert snr(seeded(Hub(MODEL).infer, MEL[:1], 0.6), seeded(compiled(Hub(MODEL)).infer, MEL[:1], 0.6)) > 50


def test_a_program_may_have_chosen_its_fp32_precision(request):
    """torch's older flags then raise when they are read."""
    conv = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    conv.fp32_precision = "ieee"
    assert snr(seeded(Hub(MODEL).infer, MEL), seeded(compiled(Hub(MODEL)).infer, MEL)) > 50
    assert conv.fp32_precision == "ieee"


def test_compiling_changes_nothing_else():
    module, other = Hub(MODEL), Hub(MODEL)
    signature, before = inspect.signature(module.infer), copy.deepcopy(module.state_dict())
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        compiled(compiled(module))
    assert torch.equal(torch.get_rng_state(), state)
    assert (inspect.signature(module.infer), module.infer.__doc__) == (signature, "Mel to audio.")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert inspect.ismethod(other.infer)
    assert inspect.ismethod(module.infer.original)
    assert module((MEL, module.infer(MEL)))[0].requires_grad


def test_a_module_that_infers_only_on_a_gpu_is_judged_by_its_forward(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert snr(seeded(Hub(MODEL).infer, MEL), seeded(compiled(GpuOnly(MODEL)).infer, MEL)) > 50


@torch.no_grad()
def test_nemos_call_keeps_its_defaults_and_its_denoiser(no_build):
    original, module = NeMoModel(MODEL), compiled(NeMoModel(MODEL))
    no_build()
    for arguments in ({}, {"sigma": 0.6, "denoise": False}):
        expected = seeded(original.convert_spectrogram_to_audio, spec=MEL, **arguments)
        assert 45 < snr(expected, seeded(module.convert_spectrogram_to_audio, spec=MEL, **arguments)) < 100
    z = torch.randn(2, 11, 9 * 32)
    assert snr(original.waveglow(spec=MEL, z=z).detach(), module.waveglow(spec=MEL, z=z)) > 50


@pytest.mark.parametrize("kind", [Hub, GpuOnly, NeMoModel])
@pytest.mark.parametrize("entry", [compiled, trtwave.build], ids=["compile", "build"])
def test_a_changed_gate_is_refused_with_the_figure(kind, entry, no_build):
    module = kind(MODEL, changed_gate)
    no_build()
    with pytest.raises(InputError, match=r"computes something other .* SNR is [345]\d\.\d dB, expected at least 80"):
        entry(module)
    assert not any(name in vars(each) for each in module.modules() for name in ("infer", "norm_dist_to_audio"))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"infer": lambda self, mel, sigma=1.0: Hub.infer(self, mel, sigma).clamp(-0.1, 0.1)}, "the SNR is"),
        ({"noise": lambda self, shape, device: torch.rand(shape, device=device)}, "the SNR is"),
        ({"infer": lambda self, mel, sigma=1.0: Hub.infer(self, mel, sigma) / 0}, "NaN or infinity"),
        ({"infer": lambda self, mel, sigma=1.0: (Hub.infer(self, mel, sigma), None)}, "returns a tuple"),
        ({"infer": lambda self, mel, temperature=1.0: Hub.infer(self, mel, temperature)}, "a mel and then `sigma`"),
        ({"infer": lambda self, mel, sigma=1.0: Hub.infer(self, mel.mT, sigma)}, "fails on the input .*RuntimeError"),
        ({"infer": None}, "neither NVIDIA's `infer`"),
    ],
    ids=["clips", "uniform noise", "not finite", "tuple", "no sigma", "fails", "no infer"],
)
def test_a_fork_whose_infer_alone_differs_is_refused(members, message):
    with pytest.raises(InputError, match=message):
        compiled(type("Fork", (Hub,), members)(MODEL))


def test_code_that_cannot_run_draws_a_warning(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(TrtwaveWarning, match="cannot run here .*`forward` returns None"):
        compiled(type("Old", (GpuOnly,), {"forward": lambda self, pair: None})(MODEL))


def test_the_engine_itself_must_give_the_modules_audio(monkeypatch):
    right = trtwave.Vocoder.__call__
    compiled(Hub(MODEL))
    monkeypatch.setattr(trtwave.Vocoder, "__call__", lambda self, inputs: -right(self, inputs))
    with pytest.raises(EngineError, match="does not give the module's own audio: the SNR is"):
        compiled(Hub(MODEL))


def test_new_weights_are_compiled_once_and_never_served_stale():
    module = Hub(MODEL)
    before = seeded(module.infer, MEL)  # The module now holds cached inverses, which must not mislead the comparison.
    compiled(module)
    module.convinv[0].conv.weight.data.mul_(2)
    with pytest.warns(TrtwaveWarning, match="weights have changed") as caught, ThreadPoolExecutor(3) as pool:
        quiet = list(pool.map(lambda _: module.infer(MEL, sigma=0), range(3)))
    assert len(caught) == 1
    assert snr(Hub(MODEL).infer(MEL, 0) / 2, quiet[0]) > 50
    assert all(torch.equal(quiet[0], each) for each in quiet)
    assert snr(before / 2, seeded(module.infer, MEL)) > 50
    module.load_state_dict(Hub(MODEL).state_dict())
    with pytest.warns(TrtwaveWarning, match="weights have changed"):
        assert snr(before, seeded(module.infer, MEL)) > 50


def test_weights_that_cannot_be_compiled_fail_every_call():
    module = compiled(Hub(MODEL))
    module.WN[1].end.bias.data[0] = torch.nan
    for _ in range(2):
        with pytest.raises(InputError, match="NaN"):
            module.infer(MEL)


def test_a_cast_or_removing_weight_norm_keeps_the_engine(no_build):
    module = compiled(Hub(MODEL))
    expected = seeded(module.infer, MEL)
    no_build()
    module.remove_weightnorm()
    assert torch.equal(seeded(module.infer, MEL), expected)
    with torch.autocast("cpu"):
        assert module.infer(MEL).dtype == torch.bfloat16
    for dtype in (torch.float64, torch.float16, torch.float32):
        audio = seeded(module.to(dtype).infer, MEL.to(dtype))
        assert audio.dtype == dtype
        assert snr(expected, audio) > 50


@pytest.mark.parametrize(("dtype", "gain"), [(torch.float16, 1.001), (torch.bfloat16, 1.01), (torch.bfloat16, 1)])
@pytest.mark.parametrize("fused", [False, True])
def test_a_change_beside_a_cast_is_not_taken_for_rounding(dtype, gain, fused):
    module = compiled(Hub(MODEL))
    if fused:
        module.remove_weightnorm()
    module.to(dtype).upsample.weight.data.mul_(gain)
    with pytest.raises(TrtwaveWarning, match="weights have changed"):
        module.infer(MEL.to(dtype))


def test_a_hook_runs_until_it_is_removed(no_build):
    module, original = compiled(Hub(MODEL)), Hub(MODEL)
    no_build()
    hook, _ = (each.upsample.register_forward_hook(lambda _, __, x: 2 * x) for each in (module, original))
    with pytest.warns(TrtwaveWarning, match="forward hook on upsample") as caught:
        audios = [seeded(module.infer, MEL) for _ in range(2)]
    assert len(caught) == 1
    assert all(torch.equal(seeded(original.infer, MEL), audio) for audio in audios)
    hook.remove()
    assert 50 < snr(seeded(Hub(MODEL).infer, MEL), seeded(module.infer, MEL)) < 100


def test_the_second_thread_sees_a_change_while_the_engine_runs():
    module, threads = compiled(Hub(MODEL)), []
    watch = module.infer.serve._state.watch
    watch._thread, walk = Helper("watch"), watch._rearranged  # As for a module on a GPU.
    watch._rearranged = lambda: threads.append(threading.get_ident()) or walk()
    module.infer(MEL[:1])
    assert len(threads) == 1
    assert threads != [threading.get_ident()]
    module.upsample.register_forward_hook(lambda _, __, x: x)
    with pytest.warns(TrtwaveWarning, match="forward hook"):
        module.infer(MEL[:1])


def test_a_changed_dilation_is_compiled_again():
    module, original = compiled(Hub(MODEL)), Hub(MODEL)
    for stack in (*module.stacks, *original.stacks):
        stack.in_layers[1].dilation = stack.in_layers[1].padding = (3,)
    with pytest.warns(TrtwaveWarning, match="compiled again"):
        assert 50 < snr(seeded(original.infer, MEL), seeded(module.infer, MEL)) < 100


def test_a_change_that_no_engine_can_follow_runs_the_modules_own_code(no_build):
    module = Hub(MODEL)
    module.infer(MEL)
    compiled(module)
    no_build()
    for stack in module.stacks:
        stack.gate = changed_gate
    with pytest.warns(TrtwaveWarning, match="runs its own code .* computes something other") as caught:
        audios = [seeded(module.infer, MEL) for _ in range(2)]
    assert len(caught) == 1
    assert all(torch.equal(seeded(Hub(MODEL, changed_gate).infer, MEL), audio) for audio in audios)
    for stack in module.stacks:
        stack.gate = stock_gate
    assert 50 < snr(seeded(Hub(MODEL).infer, MEL), seeded(module.eval().infer, MEL)) < 100


def test_gradients_are_the_modules_own_for_the_same_noise():
    found = []
    for module in (NeMoModel(MODEL), compiled(NeMoModel(MODEL))):
        mel = MEL.clone().requires_grad_()
        audio = seeded(module.waveglow, spec=mel, sigma=0.6)
        state = torch.randn(3), torch.get_rng_state()
        (audio * torch.linspace(-1, 1, audio.shape[1])).sum().backward()
        assert torch.equal(torch.get_rng_state(), state[1])
        found.append([audio.detach(), mel.grad, module.waveglow.stacks[0].cond_layer.weight_v.grad])
    assert 50 < snr(found[0][0], found[1][0]) < 100
    torch.testing.assert_close(found[0][1:], found[1][1:])


def test_torch_func_runs_the_modules_own_code_and_a_second_derivative_is_refused():
    def loudness(module, mel):
        return seeded(module.waveglow, spec=mel, sigma=0.6).square().sum()

    own, module = NeMoModel(MODEL), compiled(NeMoModel(MODEL))
    mel = MEL.clone().requires_grad_()
    with pytest.raises(TrtwaveError, match="no second derivatives"):
        torch.autograd.grad(loudness(module, mel), mel, create_graph=True)
    gradient = torch.func.grad(loudness, 1)
    torch.testing.assert_close(gradient(module, MEL), gradient(own, MEL))


@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_no_sample_rate_is_needed_at_another_hop():
    model = random_model(channels=8, layers=2, widths=(8, 6), hop=200)
    assert snr(seeded(Hub(model).infer, MEL), seeded(compiled(Hub(model)).infer, MEL)) > 50


def test_advice_names_keywords_and_no_flags():
    module = Hub(MODEL)
    module.upsample.weight.data.mul_(1e7)
    with pytest.raises(TrtwaveError, match='precision="fp32"') as raised:
        compiled(module)
    assert "--" not in str(raised.value)
    assert "infer" not in vars(module)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("It overflows, or use `trtwave build --precision fp32`.", 'It overflows, or use precision="fp32".'),
        ("None fits. To go on, build with --backend cuda.", 'None fits. To go on, compile with backend="cuda".'),
        ("It runs on the CPU. Build one with `trtwave build x --arch sm_86 --backend cuda`.", "It runs on the CPU."),
        ("It failed: 3.5 dB; `trtwave verify x` tries it again. Or not.", "It failed: 3.5 dB. Or not."),
        ("It is old. Run `pip install --upgrade x`.", "It is old. Run `pip install --upgrade x`."),
    ],
)
def test_rewording(message, expected):
    assert reworded(message) == expected


def test_a_full_disk_names_the_cache_variable(monkeypatch, tmp_path):
    def save(self, path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    monkeypatch.setenv("TRTWAVE_CACHE", str(tmp_path))
    monkeypatch.setattr(type(MODEL), "save", save)
    with pytest.raises(TrtwaveError, match=r"no room .* TRTWAVE_CACHE"):
        compiled(Hub(MODEL))


def test_a_copy_or_a_saved_module_runs_its_own_code():
    module, stream = Hub(MODEL), io.BytesIO()
    module.remove_weightnorm()
    expected = seeded(Hub(MODEL).infer, MEL)
    torch.save(compiled(module), stream)
    archive = zipfile.ZipFile(stream)
    pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    assert not any(str(argument).startswith("trtwave") for _, argument, _ in pickletools.genops(pickled))
    stream.seek(0)
    for other in (copy.deepcopy(module), torch.load(stream, weights_only=False)):
        assert snr(expected, seeded(other.infer, MEL)) > 100
        assert 50 < snr(expected, seeded(compiled(other).infer, MEL)) < 100


def test_a_wrapper_and_a_forward_that_is_infer_are_served():
    module = Hub(MODEL)
    module.forward = module.infer
    wrapper = torch.nn.DataParallel(module)
    assert compiled(wrapper) is wrapper
    assert 50 < snr(seeded(Hub(MODEL).infer, MEL), seeded(module.cpu(), MEL)) < 100


def test_a_call_that_the_engine_cannot_serve_is_refused():
    module = compiled(
        type("Fork", (Hub,), {"infer": lambda s, x, sigma=1.0, speaker=None: Hub.infer(s, x, sigma)})(MODEL)
    )
    assert module.infer(MEL, speaker=None).shape == (2, 9 * 256)
    for arguments, message in [
        ((MEL.numpy(),), "is a ndarray"),
        ((MEL[0],), r"expected \[batch, 5, frames\]"),
        ((MEL, "0.6"), "sigma is '0.6'"),
        ((MEL, 0.6, 3), "was given `speaker`"),
    ]:
        with pytest.raises(InputError, match=message):
            module.infer(*arguments)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_on_a_gpu_the_cuda_engine_follows_the_module():
    model = random_model(channels=64, bands=80, layers=3, widths=(8, 6, 4))
    mel = torch.from_numpy(random_inputs(model.spec, 30, batch=2)[0]).cuda()
    expected = seeded(GpuOnly(model).cuda().infer, mel)
    module = trtwave.compile(GpuOnly(model), backend="cuda", profile=PROFILE, options={"no_tune": True})
    assert module.infer(mel.cpu()).device.type == "cpu"
    with torch.inference_mode():
        assert snr(expected.cpu(), seeded(module.cuda().infer, mel).cpu()) > 45
    audio = seeded(module.half().infer, mel.half())
    assert (audio.dtype, audio.device) == (torch.float16, mel.device)
    assert snr(expected.cpu(), audio.cpu()) > 45
    module.convinv[0].conv.weight.data.mul_(2)
    with pytest.warns(TrtwaveWarning, match="weights have changed"):
        assert snr(expected.cpu() / 2, seeded(module.infer, mel.half()).cpu()) > 45
