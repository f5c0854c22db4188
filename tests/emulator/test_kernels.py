"""Each operator keeps to its contract, to its bounds and free of races; and the checks notice when it does not."""

import re
from functools import partial

import pytest

from epic_kernels import accuracy, machine_code
from epic_kernels.launching import launching_with, run
from epic_kit.bench import problems
from epic_kit.bench.cases import CASES
from ptx_emulator import emulating

# Methods of `Problems` and their arguments: small batches at the shapes of the benchmark, and at some that need masks.
SHAPES = {
    "64 tokens, first layer": ("pool_attention", (1, 2, 256, 16, 4, 64, 4)),
    "64 tokens, later layer": ("attention_block", (1, 2, (64, 32, 16), 64, 4)),
    "64 tokens, MLP": ("mlp_block", (1, 2, (64, 32, 16), 64, 256)),
    "odd first layer": ("pool_attention", (1, 3, 150, 7, 3, 48, 3)),
    "odd MLP": ("mlp_block", (1, 3, (50, 25, 13), 48, 100)),
    "odd few tokens": ("attention", (3, 5, 600, 3)),
    "odd streaming": ("attention", (1, 150, 192, 2)),
    "paper, streaming": ("attention", (1, 256, 256, 1)),
    "paper, first layer": ("pool_attention", (1, 2, 128, 8, 1, 256, 4)),
    "paper-released, few tokens": ("attention", (3, 8, 1024, 2)),
    "paper-released, attention": ("attention_block", (1, 2, (8,), 512, 4, True)),
    "paper-released, MLP": ("mlp_block", (1, 2, (8,), 1024, 256, True)),
    "paper-released, pool": ("pool", (2, 2048, 8)),
}


def failed(errors):
    return [error for error in errors if not error.passed]


@pytest.mark.parametrize("name", SHAPES)
def test_operator(name, sm, make):
    operator, sizes = SHAPES[name]
    with emulating(sm) as findings:
        assert failed(accuracy.errors(getattr(make, operator)(*sizes))) == []
    assert not findings


def test_the_default_network_up_to_its_head(sm, make):
    """With all eight sensors, and a batch that leaves tiles partly empty."""
    with emulating(sm) as findings:
        assert failed(accuracy.errors(problems.encoders(CASES["default"].changed(members=1, batch=9), make))) == []
    assert not findings


def test_adamw(sm, make):
    with emulating(sm) as findings:
        assert failed(accuracy.adamw_errors(make, 5000)) == []
    assert not findings


def first_layer(make):
    operator, sizes = SHAPES["64 tokens, first layer"]
    return getattr(make, operator)(*sizes)


def test_without_barriers_there_are_races(sm, make):
    with emulating(sm, edit_ptx=partial(re.sub, r"\b(bar|barrier)\.sync\s+0;", "")) as findings:
        accuracy.solve(first_layer(make), "triton")
    assert any("without a barrier" in finding.problem for finding in findings)


def test_a_program_too_many_is_out_of_bounds(sm, make):
    problem = first_layer(make)
    with emulating(sm) as findings, launching_with(lambda kernel, programs, *rest: run(kernel, programs + 1, *rest)):
        problem.call(problem.tensors, "triton")
    assert "global write out of bounds" in {finding.problem for finding in findings}


@pytest.mark.parametrize("sm", [90], ids=["sm_90"], indirect=True)
def test_machine_code_that_does_not_wait_is_refused_and_only_a_pass_is_kept(sm, make, monkeypatch, tmp_path):
    real, problem = machine_code.disassemble, first_layer(make)

    def without_waits(cubin):
        return [i._replace(opcode="NOP") if i.opcode.startswith("WARPGROUP.DEPBAR") else i for i in real(cubin)]

    def as_a_new_process(disassemble):
        monkeypatch.setattr(machine_code, "_safe", set())
        monkeypatch.setattr(machine_code, "disassemble", disassemble)
        with emulating(sm):
            problem.call(problem.tensors, "triton")

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine_code, "SOUND_ASSEMBLER", (99, 0))
    for _ in range(2):
        with pytest.raises(machine_code.UnsafeCodeError, match="code of _pool_attention_forward"):
            as_a_new_process(without_waits)
    as_a_new_process(real)
    as_a_new_process(lambda cubin: pytest.fail("it was disassembled again"))
