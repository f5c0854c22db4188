"""What only a GPU can show: the presets' own shapes, reproducibility under real parallelism, and great sizes."""

import pytest
import torch

from epic_kernels import accuracy
from epic_kernels.problems import Problems
from epic_kit.core.settings import Settings

DEFAULT = Settings()
PRESET_SHAPES = [
    ("pool_attention", (4, 64, 256, 16, 4, 64, 4)),
    ("pool_attention", (4, DEFAULT.batch, DEFAULT.window, 27, DEFAULT.patch, DEFAULT.width, DEFAULT.heads)),
    ("pool_attention", (1, 2, 2048, 8, 1, 1024, 4)),
    ("attention_block", (4, 64, (64, 32, 16), 128, 4)),
    ("attention_block", (1, 256, (8,), 2048, 4, True)),
    ("mlp_block", (4, 64, (64, 32, 16), 64, 256)),
    ("mlp_block", (4, 256, (8,), 1024, 4096, True)),
]

# The first size is the number of groups or sequences, which are independent.
GREAT_SHAPES = [
    ("pool_attention", (2**12 + 1, 128, 256, 1, 4, 32, 2)),
    ("mlp_block", (2**13 + 1, 128, (64,), 32, 32)),
    ("attention", (2**17 + 1, 8, 768, 3)),
    ("attention", (2**17, 100, 64, 1)),
    ("pool", (2**17 + 1, 2048, 8)),
    ("norm_mean", (2**20 + 1, 64, 32)),
]


@pytest.mark.parametrize(("operator", "sizes"), PRESET_SHAPES)
def test_bfloat16_is_accurate_and_reproducible(operator, sizes, gpu):
    problem = getattr(Problems(gpu, torch.bfloat16), operator)(*sizes)
    assert [error for error in accuracy.errors(problem) if not error.passed] == []
    torch.testing.assert_close(accuracy.solve(problem, "triton"), accuracy.solve(problem, "triton"), rtol=0, atol=0)


@pytest.mark.parametrize(("operator", "sizes"), GREAT_SHAPES)
def test_more_than_65535_sequences_and_two_to_the_31_elements(operator, sizes, gpu):
    """The last group must come out as it does alone."""
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 72 * 2**30:
        pytest.skip("needs 72 GiB of free GPU memory")

    def last(x):
        return x[-(len(x) // sizes[0]) :].clone() if len(x) >= sizes[0] else x

    def solve(problem):
        outputs = problem.call(problem.tensors, "triton")
        return [*outputs, *accuracy.differentiate(problem, outputs, [y.detach() for y in outputs])]

    problem = getattr(Problems(gpu, torch.bfloat16), operator)(*sizes)
    together = solve(problem)
    assert max(x.numel() for x in together) > 2**31
    torch.testing.assert_close([last(x) for x in together], solve(problem.map(last)))


def test_streaming_memory_is_linear_in_the_length(gpu):
    def peak(tokens):
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        accuracy.solve(Problems(gpu, torch.bfloat16).attention(1, tokens, 256, 4), "triton")
        return torch.cuda.max_memory_allocated() - held

    assert peak(32_768) < 5 * peak(8192)
