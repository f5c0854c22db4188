import pytest
import torch

from epic_kit.core.settings import resolve_settings
from epic_kit.models.transformer import network as network_module
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Stepper

REDUCED = {
    "compact": {"window": 30, "patch": 4, "width": 16, "heads": 2, "mlp_width": 32, "anchor": False},
    "paper": {"window": 21, "width": 16, "layers": 2, "mlp_width": 32, "head_width": 16, "cycles": 1},
    "paper-released": {"window": 32, "width": 16, "layers": 2, "mlp_width": 32, "encoder_width": 8, "head_width": 16},
}


@pytest.fixture(params=REDUCED)
def settings(request):
    return resolve_settings(request.param, overrides=REDUCED[request.param] | {"steps": 40, "learning_rate": 0.005})


def windows(settings, members, batch):
    return torch.randn(members, batch, settings.window, 3, generator=torch.Generator().manual_seed(0))


def test_paper_released_has_370_million_parameters():
    with torch.device("meta"):
        network = Network(resolve_settings("paper-released"), 8, 2, [0])
        assert network(torch.empty(1, 3, 2048, 8)).shape == (1, 3, 2)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6) == 370
    assert network.hidden_weight.shape == (1, 6144, 1024)


def test_members_can_be_saved_apart_and_stacked(settings):
    together = Network(settings, 3, 2, [7, 8, 9]).state_dict()
    apart = [Network(settings, 3, 2, [seed]).state_dict() for seed in (7, 8, 9)]
    stacked = {name: torch.cat([state[name] for state in apart]) for name in together}
    torch.testing.assert_close(stacked, dict(together), rtol=0, atol=0)
    assert not torch.equal(apart[0]["hidden_weight"], apart[1]["hidden_weight"])


def test_the_saved_state_decides_the_predictions(settings):
    saved, other, x = Network(settings, 3, 2, [1]), Network(settings, 3, 2, [2]), windows(settings, 1, 2)
    other.load_state_dict(saved.state_dict())
    assert torch.equal(other(x), saved(x))


def test_a_prediction_depends_on_its_own_member_and_window_alone(settings):
    x = windows(settings, 3, 4)
    with torch.inference_mode():
        together, alone = Network(settings, 3, 2, [7, 8, 9])(x), Network(settings, 3, 2, [8])(x[1:2, 2:3])
    assert together.shape == (3, 4, 2) and together.dtype == torch.float32
    torch.testing.assert_close(together[1, 2], alone[0, 0])


def test_a_residual_starts_at_zero():
    settings = resolve_settings(overrides={"anchor": True})
    assert not Network(settings, 3, 4, [0])(windows(settings, 1, 2)).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_preset_learns_with_every_weight_but_the_gaussian_transform(settings, dtype, monkeypatch):
    monkeypatch.setattr(network_module, "training_dtype", lambda *_: dtype)
    network, x = Network(settings, 3, 2, [0]), windows(settings, 1, 8)
    targets, before = x[:, :, :2].mean(3), {name: w.clone() for name, w in network.state_dict().items()}
    stepper = Stepper(network, settings, lambda _: (x, targets))
    losses = [stepper.step(torch.zeros(1, 8, dtype=torch.long)) for _ in range(settings.steps)]
    assert losses[-1] < losses[0] / 2
    with torch.inference_mode():
        assert (network(x) - targets).abs().mean() < targets.abs().mean() / 1.5
    unchanged = {name for name, weight in network.state_dict().items() if torch.equal(weight, before[name])}
    assert unchanged == {name for name in before if "frequency" in name or "phase" in name} != set()
    assert {weight.dtype for weight in network.state_dict().values()} == {torch.float32}
