"""What happens with hardware that is missing, too small or shared. GPUs are mocked."""

from types import SimpleNamespace

import pytest
import torch

import ivae_da
from ivae_da import UserError, machine
from ivae_da.data.pairs import Pairs
from ivae_da.nn.networks import Network
from ivae_da.processes import ProcessGroup
from ivae_da.training import devices
from tests.helpers import TINY, build, fit, strokes


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(machine, "_try_gpu", lambda _: None)


def test_each_process_gets_its_own_gpu_or_a_message(two_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert devices.choose_device("auto") == torch.device("cuda", 1)
    with pytest.raises(UserError, match="cannot share cuda:0"):
        devices.choose_device("cuda:0")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(UserError, match="3 processes need a GPU each"):
        devices.choose_device("auto")
    assert devices.choose_device("cpu").type == "cpu"


def test_a_card_that_the_build_lacks_falls_back_or_is_refused(two_gpus, monkeypatch):
    def unsupported(_):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(machine, "_try_gpu", unsupported)
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="no kernel image"):
        devices.choose_device("cuda")


def test_data_too_large_for_the_gpu_stays_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 1000))
    _, pairs = build(strokes(40))
    with pytest.warns(UserWarning, match="does not fit"):
        assert devices.place_data(pairs, torch.device("cuda")).data.x.is_cpu


def test_a_users_augment_gets_cpu_tensors_whatever_the_device():
    model, pairs = build(strokes(40))
    meta = torch.device("meta")
    seen_devices = set()

    def augment(item):
        seen_devices.add(item.device.type)
        return item

    custom_pairs = devices.place_data(Pairs(pairs.data, pairs.policy, True, augment), meta)
    drawn = custom_pairs.draw(torch.arange(3), 1, model.to(meta).prepare)
    assert seen_devices == {"cpu"}
    assert drawn.views.is_meta
    assert drawn.condition.is_meta


def test_the_device_is_printed_and_compiling_without_a_compiler_is_refused(capsys, monkeypatch):
    def no_compiler(_):
        raise RuntimeError("InvalidCxxCompiler: No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", lambda _: no_compiler)
    with pytest.raises(UserError, match=r"needs a C\+\+ compiler"):
        fit(strokes(40), compile=True, device="cpu")
    ivae_da.fit(strokes(40), **TINY, device="cpu")
    assert "device: cpu" in capsys.readouterr().err


def test_only_the_training_step_is_compiled(monkeypatch):
    calls = []

    def counting_compile(function):
        def compiled(inputs):
            calls.append(function)
            return function(inputs)

        return compiled

    monkeypatch.setattr(torch, "compile", counting_compile)
    run = fit(strokes(40), compile=True, steps=2)
    networks = sum(isinstance(module, Network) for module in run.model.modules())
    run.encode()
    assert len(calls) == 1 + 2 * networks  # the trial, then two steps


def test_a_process_that_falls_back_or_is_refused_takes_the_others_with_it(two_gpus):
    def with_other_process(is_refused=False, is_on_cpu=False):
        return SimpleNamespace(largest=lambda refused, on_cpu: [refused or is_refused, on_cpu or is_on_cpu])

    assert devices.agreed_device("auto", with_other_process()).type == "cuda"
    with pytest.warns(UserWarning, match="all of them train on the CPU"):
        assert devices.agreed_device("auto", with_other_process(is_on_cpu=True)).type == "cpu"
    with pytest.raises(UserError, match="another process"):
        devices.agreed_device("cuda", with_other_process(is_refused=True, is_on_cpu=True))


def test_a_device_with_no_gradient_for_the_warp_is_left_or_refused(monkeypatch):
    def unsupported(*_):
        raise NotImplementedError("aten::grid_sampler_2d_backward")

    monkeypatch.setattr(devices, "choose_device", lambda _: torch.device("meta"))
    assert devices.agreed_device("auto", ProcessGroup(), must_warp=True).type == "meta"
    monkeypatch.setattr(devices, "sample_at", unsupported)
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert fit(strokes(40), model="equivariant", latents=8).outcome.steps == 10
    with pytest.raises(UserError, match="cannot learn through a warp"):
        fit(strokes(40), model="equivariant", latents=8, device="mps")


def test_a_full_gpu_gets_advice_of_its_own(refused, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("ivae_da.api.fit", full)
    assert "--device cpu" in refused("train", "--data", "sample", "--out", "run")
