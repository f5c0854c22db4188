"""These tests run the kernels on a GPU if there is a suitable one, and otherwise in Triton's interpreter."""

from dataclasses import replace

import pytest
import torch

from epic_kernels import regimes
from epic_kernels.problems import Problems

ON_GPU = torch.cuda.is_available() and not regimes.interpreted() and not regimes.device_obstacle(torch.device("cuda"))

if regimes.HAS_TRITON and not ON_GPU:
    # Triton decides at import. Import it now, before any test can, and keep the variable from other folders' tests.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        import triton.language  # noqa: F401
        from triton.runtime.interpreter import interpreter_builder

    # It works out whether each integer operation overflows, at great cost, and outside its debug mode never looks.
    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


@pytest.fixture
def device(monkeypatch):
    if not regimes.HAS_TRITON:
        pytest.skip("Triton is not installed")
    if not ON_GPU:
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    return torch.device("cuda" if ON_GPU else "cpu")


@pytest.fixture
def gpu():
    if not ON_GPU:
        pytest.skip("needs a GPU of compute capability 8.0 or more")
    return torch.device("cuda")


@pytest.fixture
def make(device):
    return Problems(device, torch.bfloat16 if ON_GPU else torch.float32)


@pytest.fixture
def half(device):
    return Problems(device, torch.float16)
