"""The `torch.nn` modules, as other people's models use them."""

import copy

import pytest
import torch
from torch import nn

from epic_kernels import MultiScaleEncoder, PooledAttention, modules


def windows(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("steps", "tokens"), [(1, [1, 1, 1]), (50, [13, 7, 4]), (300, [75, 38, 19])])
def test_one_module_takes_any_length(steps, tokens):
    x = windows(2, steps, 3)
    assert [y.shape for y in PooledAttention(3, 8)(x)] == [(2, count, 8) for count in tokens]
    assert [y.shape for y in PooledAttention(3, 8, gaussian=True, scales=1)(x)] == [(2, tokens[0], 16)]
    encoder = MultiScaleEncoder(3, 8)
    assert encoder(x).shape == (2, encoder.features) == (2, 48)


def test_a_long_window_has_the_same_positions_as_a_short_one(monkeypatch):
    encoder, x = MultiScaleEncoder(3, 8), windows(2, 50, 3)
    stored = encoder(x)
    monkeypatch.setattr(modules, "RESIDENT_TOKENS", 0)
    torch.testing.assert_close(encoder(x), stored)


def test_the_first_branch_comes_first():
    both, plain, x = PooledAttention(3, 8, gaussian=True), PooledAttention(3, 8), windows(2, 20, 3)
    state = {name: w[:, :1] if name.startswith("layer") else w for name, w in both.state_dict().items()}
    plain.load_state_dict(state, strict=False)
    torch.testing.assert_close([y[..., :8] for y in both(x)], plain(x))


@pytest.mark.parametrize("module", [PooledAttention, MultiScaleEncoder])
def test_weights_follow_the_global_seed_and_a_member_its_own(module):
    x = windows(2, 2, 20, 3)
    torch.manual_seed(5)
    first, second = module(3, 8), module(3, 8)
    assert not torch.equal(first.embedding_weight, second.embedding_weight)
    together = module(3, 8, seeds=[4, 5])(x)
    member = [y[1] for y in together] if module is PooledAttention else together[1]
    torch.testing.assert_close(member, copy.deepcopy(first)(x[1]))


@pytest.mark.parametrize("autocast", [False, True])
def test_a_model_learns_through_the_encoder(autocast):
    torch.manual_seed(0)
    x, encoder = windows(16, 24, 2), MultiScaleEncoder(3, 8, layers=1)
    model = nn.Sequential(nn.Linear(2, 3), encoder, nn.Linear(encoder.features, 1))
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.01), []
    for _ in range(30):
        with torch.autocast("cpu", enabled=autocast):
            losses.append((model(x) - x[:, :8, :1].mean(1) - 1).square().mean())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 5
    assert all(w.grad.dtype == torch.float32 and w.grad.any() for w in model.parameters())


@pytest.mark.parametrize("module", [PooledAttention, MultiScaleEncoder])
def test_under_autocast_the_kernels_give_pytorchs_result(module, device):
    results, x = [], windows(2, 21, 3).to(device)
    for backend in ("torch", "triton"):
        torch.manual_seed(0)
        layer = module(3, 16, 1, scales=1, gaussian=False, backend=backend).to(device)
        with torch.autocast(device.type, torch.float16):
            y = layer(x)[0]
        results.append((y, torch.autograd.grad(y[..., 0].sum(), layer.embedding_weight)))
    assert y.dtype == (torch.float16 if module is PooledAttention else torch.float32)
    torch.testing.assert_close(*results, rtol=0.02, atol=0.02)


def test_the_encoder_compiles_as_one_graph():
    encoder, x = MultiScaleEncoder(3, 8, layers=1, scales=2), windows(2, 20, 3)
    torch.testing.assert_close(torch.compile(encoder, fullgraph=True, backend="eager")(x), encoder(x))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: MultiScaleEncoder(3, 10, 4), "multiple of heads"),
        (lambda: MultiScaleEncoder(3, layers=0), "layers must be 1 or more"),
        (lambda: PooledAttention(3, scales=4), "scales must be 3 or fewer"),
        (lambda: PooledAttention(3)(windows(20, 3)), r"must be \[batch, steps, channels\]"),
        (lambda: PooledAttention(4)(windows(5, 4, 2)), r"with 4 channels, not \[5, 4, 2\]"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(ValueError, match=message):
        use()
