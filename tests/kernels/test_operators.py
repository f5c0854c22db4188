"""The interface: registration with PyTorch, the choice of back end, and what is refused."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import epic_kernels as ops
from epic_kernels import accuracy, library, regimes
from epic_kernels.problems import Problems

TINY = {
    "resident_pool_attention": ("pool_attention", (1, 2, 9, 2, 2, 8, 1, False)),
    "resident_attention": ("attention_block", (1, 2, (3,), 8, 1)),
    "resident_mlp": ("mlp_block", (1, 2, (3,), 8, 8)),
    "embedding": ("pool_attention", (1, 2, 9, 16, 2, 40, 1, False)),
    "wide_pool_attention": ("pool_attention", (1, 2, 5, 2, 2, 40, 1)),
    "wide_attention_block": ("attention_block", (1, 2, (3,), 40, 1)),
    "wide_mlp_block": ("mlp_block", (1, 2, (3,), 136, 8)),
    "wide_attention": ("attention", (2, 17, 8, 1)),
    "wide_pool": ("pool", (2, 9, 3)),
    "wide_norm_mean": ("norm_mean", (2, 5, 8)),
}


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.arguments[function] = args
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", TINY)
def test_opcheck(name, make):
    operator, sizes = TINY[name]
    problem, function = getattr(make, operator)(*sizes), getattr(torch.ops.epic_kernels, name).default
    with Calls() as calls:
        problem.call(problem.tensors, "triton")
    inputs, heads = calls.arguments[function]
    inputs = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
    assert set(torch.library.opcheck(function, (inputs, heads)).values()) == {"SUCCESS"}


def test_opcheck_of_adamw(make):
    weight, working, gradient, mean, square = torch.rand(5, 10, device=make.device)
    arguments = weight.clone(), working.half(), gradient, mean.clone(), square.clone(), weight[:5] / 2, True
    assert set(torch.library.opcheck(library.adamw, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", TINY)
def test_compiles_as_one_graph(name, make):
    operator, sizes = TINY[name]
    problem = getattr(make, operator)(*sizes)
    torch.compiler.reset()
    # Inductor adds nothing to a graph of custom operators, and on a CPU would need a C++ compiler.
    compiled = torch.compile(
        problem.call, fullgraph=True, backend="inductor" if make.device.type == "cuda" else "aot_eager"
    )
    found = accuracy.solve(type(problem)(name, compiled, problem.tensors), "triton")
    torch.testing.assert_close(found, accuracy.solve(problem, "triton"), rtol=0, atol=0)


def test_a_shape_outside_every_kernel_is_refused_or_goes_to_pytorch(make):
    qkv, reason = make.random(1, 17, 3 * 300), "with 17 tokens the kernels take heads of up to 256, not 300"
    with pytest.raises(ops.NoKernelError, match=reason):
        ops.attention(qkv, 1, backend="triton")
    with pytest.warns(UserWarning, match=reason) if qkv.is_cuda else nullcontext():
        assert torch.equal(ops.attention(qkv, 1), ops.attention(qkv, 1, backend="torch"))


def test_a_dtype_that_would_come_out_wrong_is_refused(device):
    dtype = torch.float32 if device.type == "cuda" else torch.bfloat16
    with pytest.raises(ops.NoKernelError, match=f"not {dtype}"):
        ops.attention(torch.ones(1, 4, 24, device=device, dtype=dtype), 1, backend="triton")


@pytest.mark.parametrize(
    ("shape", "regime"),
    [
        ((64, 128, 4), "resident"),
        ((65, 128, 4), "streaming"),
        ((64, 128, 2), "streaming"),
        ((8, 2048, 4), "few tokens"),
        ((8, 32, 2, True), "few tokens"),
        ((2048, 1024, 4), "streaming"),
        ((17, 2048, 4), None),
        ((8, 2048, 2), None),
    ],
)
def test_regimes(shape, regime):
    assert regimes.regime(*shape) == regime


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("qkv", lambda x: x[:, :, :-1], r"qkv must be \[2, 3, 24, 8\]"),
        ("out", lambda x: x.double(), "out must be .* of torch.float32"),
        ("position", lambda x: x[:-1], r"position must be \[5, 8\]"),
        ("windows", lambda x: x[0], r"windows must be \[M, B, L, C\]"),
        ("windows", lambda x: x[:, :0], "not empty"),
        ("windows", lambda x: x.long(), "floating-point"),
        ("windows", lambda x: x.to("meta"), "on cpu, not .* on meta"),
        ("windows", lambda x: x[..., :2].repeat(1, 1, 1, 2), "no whole number of steps"),
    ],
)
def test_wrong_arguments_are_named(name, change, message):
    problem = Problems("cpu", torch.float32).pool_attention(1, 2, 9, 3, 2, 8, 1)
    with pytest.raises(ValueError, match=message):
        problem.call({**problem.tensors, name: change(problem.tensors[name])}, "auto")


def test_wrong_heads_tokens_and_back_ends_are_named():
    problem = Problems("cpu", torch.float32).mlp_block(1, 2, (4, 2), 8, 8)
    with pytest.raises(ValueError, match=r"tokens must be \[1, 2, 2, 8\]"):
        problem.call({**problem.tensors, "tokens 1": torch.ones(1, 3, 2, 8)}, "auto")
    with pytest.raises(ValueError, match="3 times 5 heads"):
        ops.attention(torch.ones(4, 24), 5)
    with pytest.raises(ValueError, match="unknown backend 'cuda'"):
        ops.pool(torch.ones(4, 2), backend="cuda")


@pytest.mark.parametrize("absent", [False, True])
def test_stands_alone_and_imports_triton_only_for_a_kernel(absent):
    script = f"""
import sys
if {absent}:
    sys.modules["triton"] = None
import torch, epic_kernels
assert epic_kernels.attention(torch.ones(2, 4, 24), 2).shape == (2, 4, 8)
assert not sys.modules.get("triton") and "epic_kit" not in sys.modules
if {absent}:
    epic_kernels.attention(torch.ones(2, 4, 24), 2, backend="triton")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Triton is not installed" in done.stderr if absent else done.returncode == 0, done.stderr
