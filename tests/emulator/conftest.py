"""These tests run the kernels' compiled bfloat16 PTX on the CPU. They need Linux and a C compiler: `make emulate`."""

import pytest
import torch

from epic_kernels import launching, regimes
from epic_kernels.problems import Problems


@pytest.fixture(params=[86, 90], ids=["sm_86", "sm_90"])
def sm(request, monkeypatch):
    """The compute capability of an RTX 3090 or an H100. The project takes the CPU's tensors for that card's."""
    monkeypatch.setattr(regimes, "device_obstacle", lambda device: None)
    monkeypatch.setattr(launching, "is_hopper", lambda device: request.param == 90)
    for name in ("compute_dtype", "training_dtype"):
        monkeypatch.setattr(f"epic_kit.models.transformer.network.{name}", lambda *_: torch.bfloat16)
    return request.param


@pytest.fixture
def make():
    return Problems("cpu", torch.bfloat16)
