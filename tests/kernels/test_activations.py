"""The polynomials, value by value: the contract's norms would hide an error far out in a tail."""

import pytest
import torch

from epic_kernels import library

ARGUMENTS = torch.cat([torch.linspace(-9, 9, 4090), torch.tensor([-3e4, -300, -30, 30, 300, 3e4])])


@pytest.fixture
def exact(device):
    if device.type == "cuda":
        pytest.skip("only the interpreter runs these kernels in float32")


def test_gelu_and_its_slope_are_right_to_float32(exact):
    from epic_kernels.wide import rows

    x, bias = ARGUMENTS.view(1, 64, 64), torch.zeros(1, 64)
    wide = x.double().requires_grad_()
    (value := torch.nn.functional.gelu(wide)).sum().backward()
    slope = rows.gelu_backward(torch.ones_like(x), x, bias, torch.empty_like(bias))
    torch.testing.assert_close(rows.biased(x, bias).double(), value.detach(), rtol=1e-7, atol=2e-7)
    torch.testing.assert_close(slope.double(), wide.grad, rtol=0, atol=3e-7)


def test_the_cosine_errs_about_as_much_as_rounding_its_argument_would(exact):
    width = len(ARGUMENTS)
    matrix, vector = torch.zeros(1, 3, 1, width), torch.zeros(1, 3, width)
    inputs = [matrix, vector, torch.zeros(1, 1, 1, 1), torch.zeros(1, width), matrix, vector + ARGUMENTS]
    found = library.embedding(inputs, 0)[0][0][1].flatten()
    assert ((found - ARGUMENTS.double().cos()).abs() < 4e-7 + 1.2e-7 * ARGUMENTS.abs()).all()
