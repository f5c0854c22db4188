"""Training through the kernels, against training through PyTorch."""

import pytest
import torch

from epic_kernels import regimes
from epic_kit.core.settings import resolve_settings
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.parameters import compute_dtype
from epic_kit.models.transformer.step import Stepper
from epic_kit.models.transformer.tokens import encoder_shapes

SMALL = {"layers": 1, "heads": 1, "mlp_width": 16, "head_width": 8, "steps": 3, "learning_rate": 0.002, "anchor": False}
PRESETS = {
    "compact": ("resident", {"window": 22, "patch": 4, "width": 16, "layers": 2}),
    "paper": ("streaming", {"window": 18, "width": 48, "cycles": 1}),
    "paper-released": ("few tokens", {"window": 144, "width": 72, "encoder_width": 16}),
}


def prepare(preset, backend, device, **overrides):
    settings = resolve_settings(preset, overrides=SMALL | PRESETS[preset][1] | overrides)
    windows = torch.randn(6, settings.window, 3, generator=torch.Generator().manual_seed(0)).to(device)
    network = Network(settings, 3, 2, [5], backend).to(device)
    stepper = Stepper(network, settings, lambda picks: (windows[picks], 1 + windows[picks][:, :, 0, :2]))
    return settings, network, stepper, windows


def train(stepper, device, steps):
    picks = torch.arange(6, device=device).view(2, 1, 3)
    return torch.cat([stepper.step(picks[stepper.steps_done % 2]) for _ in range(steps)])


@pytest.mark.parametrize("dtype", [None, torch.float16], ids=["the device's own", "float16 copies, as a GPU keeps"])
@pytest.mark.parametrize("preset", PRESETS)
def test_both_back_ends_follow_the_same_loss(preset, dtype, device, monkeypatch):
    for name in ("compute_dtype", "training_dtype"):
        monkeypatch.setattr(f"epic_kit.models.transformer.network.{name}", lambda *_: dtype or compute_dtype(device))
    results, scales = [], 1 if dtype else 3  # the copies are the same at every scale
    for backend in ("torch", "triton"):
        settings, network, stepper, windows = prepare(preset, backend, device, scales=scales)
        losses = train(stepper, device, settings.steps)
        with torch.inference_mode():
            results.append((losses, network(windows[None, :1])))
    shapes = encoder_shapes(settings, 3)
    assert PRESETS[preset][0] in {regimes.regime(*shape, settings.heads) for shape in shapes}
    assert losses[2] < losses[0]  # on the same windows
    tolerance = 0.05 if device.type == "cuda" else 0.01 if dtype else 1e-4
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("scales", "gaussian"), [(1, True), (2, False)])
@pytest.mark.parametrize("preset", PRESETS)
def test_fewer_encoders_predict_and_learn_alike_on_both_back_ends(preset, scales, gaussian, device):
    results = []
    for backend in ("torch", "triton"):
        _, network, _, windows = prepare(preset, backend, device, scales=scales, gaussian=gaussian, layers=1)
        predictions = network(windows[None, :2])
        gradients = torch.autograd.grad(predictions.sum(), list(network.parameters()))
        results.append((predictions, gradients))
    assert network.hidden_weight.shape[1] == scales * (1 + gaussian) * (48 if preset == "paper" else 16)
    tolerance = 0.05 if device.type == "cuda" else 1e-4
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("backend", ["torch", "triton"])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_replayed_graph_trains_as_eager_steps_do(preset, backend, gpu, monkeypatch):
    replayed = train(prepare(preset, backend, gpu)[2], gpu, 3)
    monkeypatch.setattr(Stepper, "_capture", lambda *_: None)
    torch.testing.assert_close(replayed, train(prepare(preset, backend, gpu)[2], gpu, 3))
    assert len(replayed.unique()) == 3


@pytest.mark.parametrize("preset", PRESETS)
def test_steps_after_the_first_never_wait_for_the_gpu(preset, gpu):
    stepper = prepare(preset, "triton", gpu)[2]
    train(stepper, gpu, 1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = train(stepper, gpu, 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


@pytest.mark.parametrize("preset", PRESETS)
def test_resuming_on_a_gpu_gives_the_same_bits(preset, gpu):
    whole, resumed = (prepare(preset, "triton", gpu)[2] for _ in range(2))
    train(whole, gpu, 1)
    resumed.restore(whole.state())
    assert torch.equal(train(whole, gpu, 2), train(resumed, gpu, 2))
    torch.testing.assert_close(whole.state(), resumed.state(), rtol=0, atol=0)
