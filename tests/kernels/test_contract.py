"""One contract over every operator and regime, with every new tensor pre-filled with NaN."""

import pytest
import torch

from epic_kernels import accuracy
from epic_kernels.launching import launching_with, run
from epic_kit.core.settings import Settings

DEFAULT = Settings()

# Errors of a few float32 roundings depend on the order in which this CPU's products add, and so does their ratio.
FLOAT32_NOISE = 3 * torch.finfo(torch.float32).eps

# The operator, its sizes as `Problems` takes them, and a kernel that they must reach.
SHAPES = {
    "partial pooling windows, patches and tiles": (
        "pool_attention",
        (2, 4, 77, 10, 4, 24, 2),
        "_pool_attention_forward",
    ),
    "the default's tokens and patches": (
        "pool_attention",
        (1, 9, DEFAULT.window, 3, DEFAULT.patch, DEFAULT.width, DEFAULT.heads, DEFAULT.gaussian, DEFAULT.scales),
        "_pool_attention_forward",
    ),
    "whole tiles, one branch": ("pool_attention", (1, 2, 128, 4, 4, 32, 1, False), "_pool_attention_forward"),
    "a window shorter than a patch": ("pool_attention", (1, 5, 3, 1, 4, 16, 1, False), "_pool_attention_forward"),
    "sequences that straddle tiles": ("pool_attention", (1, 2, 67, 3, 1, 32, 1), "_combine"),
    "two members with tables, the largest patch": ("pool_attention", (2, 3, 25, 10, 3, 48, 1), "_combine"),
    "a patch too large for a table": ("pool_attention", (2, 2, 9, 31, 1, 40, 1), "_embedding_forward"),
    "an embedding wider than a tile": ("pool_attention", (2, 1, 9, 2, 2, 136, 1, False), "_embedding_forward"),
    "resident, two scales": ("attention_block", (1, 5, (33, 3), 21, 3), "_attention_backward"),
    "few tokens in float32": ("attention_block", (2, 3, (8,), 144, 2, True), "_few_tokens"),
    "several runs of tiles and chunks": ("mlp_block", (1, 5, (37, 19), 24, 80), "_mlp_weight_gradients"),
    "several groups": ("mlp_block", (2, 1, (5, 3, 2), 16, 16), "_mlp_weight_gradients"),
    "wide, two scales": ("mlp_block", (2, 3, (7, 4), 300, 80, True), "_gelu_backward"),
    "a head of several chunks": ("attention", (3, 8, 320, 2), "_few_tokens"),
    "five sequences to a tile": ("attention", (7, 3, 24, 2), "_few_tokens"),
    "the widest head": ("attention", (1, 16, 512, 1), "_few_tokens"),
    "partial blocks": ("attention", (2, 150, 48, 2), "_streaming_keys"),
    "whole blocks": ("attention", (1, 128, 128, 1), "_streaming_keys"),
    "dK and dV apart": ("attention", (1, 70, 160, 1), "_streaming_keys"),
    "one step left over": ("pool", (3, 37, 5), "_pool"),
    "three steps left over, several blocks": ("pool", (2, 1031, 3), "_pool"),
    "one step": ("pool", (2, 1, 1), "_pool"),
    "one tile": ("norm_mean", (3, 13, 24), "_norm_mean"),
    "several spans": ("norm_mean", (2, 37, 600), "_norm_mean"),
}


@pytest.mark.parametrize("precision", ["make", "half"])
@pytest.mark.parametrize("name", SHAPES)
def test_errors_are_at_most_twice_pytorchs(name, precision, request):
    operator, sizes, _ = SHAPES[name]
    errors = accuracy.errors(getattr(request.getfixturevalue(precision), operator)(*sizes))
    assert [error for error in errors if not (error.passed or error.ours < FLOAT32_NOISE)] == []
    assert max(error.pytorch for error in errors) < 0.05  # or the bound above would mean nothing


@pytest.mark.parametrize("name", SHAPES)
def test_the_shape_reaches_its_kernel(name, half):
    operator, sizes, expected = SHAPES[name]
    kernels = []
    # One thread, so that the backward pass of a GPU's tensors sees this launcher too.
    with torch.autograd.set_multithreading_enabled(False), launching_with(lambda k, *_: kernels.append(k.fn.__name__)):
        accuracy.solve(getattr(half, operator)(*sizes), "triton")
    assert expected in kernels


@pytest.mark.parametrize("decay", [True, False])
def test_adamw(half, decay):
    assert all(error.passed for error in accuracy.adamw_errors(half, 1500, decay))


def test_a_tile_left_unwritten_fails_the_contract(make):
    with launching_with(lambda kernel, programs, *rest: run(kernel, programs - 1, *rest)):
        errors = accuracy.errors(make.attention(7, 3, 24, 2))
    assert errors[0].ours != errors[0].ours and not errors[0].passed


@pytest.mark.parametrize(
    ("operator", "sizes"),
    [
        ("pool_attention", (1, 2, 19, 3, 2, 8, 1, False)),
        ("attention_block", (2, 2, (19,), 40, 1)),
        ("mlp_block", (2, 2, (3,), 8, 8)),
        ("attention", (3, 5, 8, 2)),
        ("pool", (2, 9, 3)),
        ("norm_mean", (2, 5, 8)),
    ],
)
def test_strided_inputs_and_gradients_give_the_same_bits(operator, sizes, make):
    def scattered(x):
        return torch.stack([x, torch.full_like(x, torch.nan)], -1)[..., 0]

    problem = getattr(make, operator)(*sizes)
    dense, strided = accuracy.solve(problem, "triton"), problem.map(scattered)
    outputs = strided.call(strided.tensors, "triton")
    dys = [scattered(dy) for dy in accuracy.output_gradients(outputs, make.device)]
    found = [*outputs, *accuracy.differentiate(strided, outputs, dys)]
    assert all(torch.equal(a, b) for a, b in zip(found, dense.values(), strict=True))


def test_windows_position_and_gaussian_transform_get_gradients_when_asked(make):
    problem = make.pool_attention(1, 2, 19, 3, 2, 16, 1)
    for tensor in problem.tensors.values():
        tensor.requires_grad_()
    errors = accuracy.errors(problem)
    assert {"d windows", "d position", "d frequency", "d phase"} <= {error.tensor for error in errors if error.passed}


def test_an_unused_scale_counts_as_a_gradient_of_zero(make):
    problem = make.mlp_block(1, 1, (4, 2), 16, 16)
    problem.call(problem.tensors, "triton")[0].sum().backward()
    gradient = problem.tensors["up"].grad
    assert gradient[:, 0].any() and not gradient[:, 1].any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter, about rows of padding that are never stored
def test_scores_far_below_zero_do_not_turn_padding_into_nan(make):
    problem = make.attention(1, 19, 16, 1)
    with torch.no_grad():
        problem.tensors["qkv"][..., :16] += 12
        problem.tensors["qkv"][..., 16:32] -= 12
    assert all(tensor.isfinite().all() for tensor in accuracy.solve(problem, "triton").values())


def test_a_width_of_two_keeps_to_the_contract(half):
    """Its norm is so ill-conditioned that PyTorch errs by a fifth. A table in the first layer would err by more."""
    assert [error for error in accuracy.errors(half.pool_attention(2, 1, 67, 1, 1, 2, 1)) if not error.passed] == []
