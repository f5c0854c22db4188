from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from epic_kit.core.settings import Settings
from epic_kit.models.transformer import network as network_module
from epic_kit.models.transformer import step
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Stepper, learning_rate_at

SETTINGS = Settings(window=16, patch=4, width=8, heads=2, layers=1, steps=10, weight_decay=0.5, loss="mse")
WINDOWS = torch.randn(20, 16, 3, generator=torch.Generator().manual_seed(0))
PICKS = torch.randint(20, (6, 2, 5), generator=torch.Generator().manual_seed(1))  # [steps, members, batch]


def batch(picks):
    return WINDOWS[picks], WINDOWS[picks][:, :, 0, :2]


def start(seeds=(3, 4), settings=SETTINGS):
    network = Network(settings, 3, 2, seeds)
    return network, Stepper(network, settings, batch)


def train(stepper, picks):
    return torch.stack([stepper.step(row) for row in picks])


def test_the_rate_warms_up_then_falls_in_cosines():
    settings = Settings(learning_rate=1, steps=10, warmup=0.2, cycles=2)
    cosine = [1, (1 + 0.5**0.5) / 2, 0.5, (1 - 0.5**0.5) / 2]
    assert [learning_rate_at(settings, at) for at in range(10)] == pytest.approx([0.5, 1, *cosine, *cosine])
    assert learning_rate_at(Settings(learning_rate=0.5, steps=1), 0) == 0.5


@pytest.mark.parametrize(("loss", "function"), [("mse", "mse_loss"), ("l1", "l1_loss")])
def test_steps_are_pytorchs_adamw_without_decay_on_norms_and_biases(loss, function, monkeypatch):
    monkeypatch.setattr(network_module, "training_dtype", lambda *_: torch.float32)
    settings = SETTINGS.model_copy(update={"loss": loss})
    (network, stepper), (twin, _) = start([3], settings), start([3], settings)
    plain = [w for name, w in twin.named_parameters() if name.endswith(("gain", "shift", "bias"))]
    decayed = [w for w in twin.parameters() if all(w is not other for other in plain)]
    optimiser = torch.optim.AdamW([{"params": plain, "weight_decay": 0}, {"params": decayed, "weight_decay": 0.5}])
    for at, picks in enumerate(PICKS[:, :1]):
        for group in optimiser.param_groups:
            group["lr"] = learning_rate_at(settings, at)
        windows, targets = batch(picks)
        expected = getattr(torch.nn.functional, function)(twin(windows), targets)
        optimiser.zero_grad()
        expected.backward()
        optimiser.step()
        torch.testing.assert_close(stepper.step(picks), expected[None])
    # Where a gradient's terms cancel, Adam magnifies their rounding. A decayed gain would be off by 1e-2.
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("changes", [{}, {"gaussian": False, "scales": 1}, {"width": 32, "layers": 2}])
def test_a_member_trains_as_it_would_alone(changes):
    settings = SETTINGS.model_copy(update=changes)
    (together, both), (alone, one) = start(settings=settings), start([4], settings)
    torch.testing.assert_close(train(both, PICKS)[:, 1:], train(one, PICKS[:, 1:]))
    torch.testing.assert_close({name: w[1:] for name, w in together.state_dict().items()}, dict(alone.state_dict()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_resuming_gives_the_same_bits(dtype, monkeypatch):
    monkeypatch.setattr(network_module, "training_dtype", lambda *_: dtype)
    (_, whole), (_, resumed) = start(), start([0, 0])
    train(whole, PICKS[:3])
    state = whole.state()
    later = train(whole, PICKS[3:])
    resumed.restore(safetensors.torch.load(safetensors.torch.save(state)))
    assert resumed.steps_done == 3
    assert torch.equal(train(resumed, PICKS[3:]), later)
    torch.testing.assert_close(resumed.state(), whole.state(), rtol=0, atol=0)


def test_capturing_leaves_no_trace_and_replays_follow_the_picks_and_the_schedule(monkeypatch):
    def capture(work):
        """As a CUDA graph behaves: warm-up runs, then replays that rewrite one result."""
        result = work()
        return SimpleNamespace(replay=lambda: result.copy_(work())), result

    monkeypatch.setattr(step, "capture", capture)
    (_, eager), (_, replayed) = start(), start()
    first = train(replayed, PICKS[:2])  # so that the moments are not zero
    replayed._capture(PICKS[0].clone())
    assert torch.equal(torch.cat([first, train(replayed, PICKS[2:])]), train(eager, PICKS))
    torch.testing.assert_close(replayed.state(), eager.state(), rtol=0, atol=0)
