from types import SimpleNamespace

import pytest
import torch

from epic_kernels import regimes
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings, resolve_settings
from epic_kit.models.transformer.backend import choose_backend

CARDS = {"H100": 9, "T4": 7}


@pytest.fixture
def machine(monkeypatch):
    def pretend(card=None, triton=True):
        monkeypatch.delenv("TRITON_INTERPRET", raising=False)
        monkeypatch.setattr(regimes, "HAS_TRITON", triton)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: card is not None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card)
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda _: SimpleNamespace(name=card, major=CARDS[card])
        )

    return pretend


@pytest.mark.parametrize(
    ("preset", "kernels"), [("compact", "resident"), ("paper", "streaming"), ("paper-released", "few tokens")]
)
def test_every_preset_goes_to_triton_on_a_capable_gpu(preset, kernels, machine):
    machine("H100")
    backend = choose_backend("auto", "auto", resolve_settings(preset), 8)
    assert (backend.name, backend.device) == ("triton", torch.device("cuda", 1))
    assert f"{kernels} kernels" in backend.reason and "H100" in backend.reason


@pytest.mark.parametrize(
    ("card", "triton", "overrides", "reason"),
    [
        (None, True, {}, "CUDA GPU"),
        ("H100", False, {}, "Triton is not installed"),
        ("T4", True, {}, "8.0 or more, not a T4"),
        ("H100", True, {"window": 512, "width": 600, "heads": 2}, "heads of up to 256, not 300"),
    ],
)
def test_auto_falls_back_with_the_reason_and_triton_does_not(card, triton, overrides, reason, machine):
    machine(card, triton)
    backend = choose_backend("auto", "auto", Settings(**overrides), 4)
    assert backend.name == "torch" and reason in backend.reason
    with pytest.raises(EpicError, match=reason):
        choose_backend("auto", "triton", Settings(**overrides), 4)


def test_what_is_asked_for_is_given_or_refused(machine):
    machine("H100")
    assert choose_backend("cpu", "auto", Settings(), 4).device.type == "cpu"
    assert choose_backend("cuda", "torch", Settings(), 4).name == "torch"
    machine()
    with pytest.raises(EpicError, match="no CUDA GPU"):
        choose_backend("cuda", "auto", Settings(), 4)
