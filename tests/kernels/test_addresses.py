"""Where the kernels read and write. The interpreter runs them on made-up addresses, so any size costs no memory."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from epic_kernels.launching import launching_with, run
from epic_kernels.problems import Problems

SPACING = 2**44  # between made-up tensors, so that no stray offset lands in another

EMBEDDING = ["weight", "bias", "windows", "position", "frequency", "phase"]
ATTENTION = ["gain", "shift", "qkv", "out"]
MLP = ["gain", "shift", "up", "up_bias", "down", "down_bias"]
TOKENS = ["tokens 0", "tokens 1"]

# The module, its problem but for the first size, the order of its inputs, and its heads.
MODULES = {
    "resident.pool_attention": ("pool_attention", (3, 77, 5, 4, 24, 2), ATTENTION + EMBEDDING, 2),
    "resident.attention": ("attention_block", (3, (20, 7), 24, 2), ATTENTION + TOKENS, 2),
    "resident.mlp": ("mlp_block", (3, (25, 7), 24, 80), MLP + TOKENS, 0),
    "embedding": ("pool_attention", (3, 77, 5, 1, 136, 2), EMBEDDING, 0),
    "wide.pool_attention": ("pool_attention", (3, 77, 5, 1, 136, 2), ATTENTION + EMBEDDING, 2),
    "wide.attention_block": ("attention_block", (3, (70, 7), 136, 1), ATTENTION + TOKENS, 1),
    "wide.mlp_block": ("mlp_block", (3, (25, 7), 136, 80), MLP + TOKENS, 0),
    "wide.pool": ("pool", (1031, 3), ["windows"], 0),
    "wide.norm_mean": ("norm_mean", (37, 600), ["tokens"], 0),
}


class Memory:
    """Runs each launch's first and last program, and checks that every access lies inside one of its tensors."""

    def __init__(self, patch):
        from triton.runtime import interpreter

        self.furthest, self._tensors, self._program = 0, [], 0
        builder = interpreter.InterpreterBuilder
        set_index = builder.set_grid_idx

        def load(_, pointers, mask, *rest):
            self._check(pointers, mask)
            dtype = pointers.get_element_ty()
            return interpreter.TensorHandle(np.zeros_like(pointers.data, interpreter._get_np_dtype(dtype)), dtype)

        def jump(builder, *_):
            builder.set_grid_dim(self._program + 1, 1, 1)
            set_index(builder, self._program, 0, 0)

        patch.setattr(builder, "create_masked_load", load)
        patch.setattr(
            builder, "create_masked_store", lambda _, pointers, value, mask, *rest: self._check(pointers, mask)
        )
        patch.setattr(builder, "set_grid_idx", jump)
        patch.setattr(interpreter.GridExecutor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
        patch.setattr(interpreter.GridExecutor, "_restore_args_dev", lambda *_: None)

    def launch(self, kernel, programs, settings, arguments):
        assert programs < 2**31
        self._tensors = []
        placed = self._place(arguments)
        for self._program in (0, programs - 1):
            run(kernel, 1, settings, placed)

    def _place(self, argument):
        if isinstance(argument, tuple):
            return tuple(map(self._place, argument))
        if not isinstance(argument, torch.Tensor):
            return argument
        assert argument.is_contiguous()
        self._tensors.append(argument)
        address = len(self._tensors) * SPACING
        return SimpleNamespace(dtype=argument.dtype, data_ptr=lambda: address)

    def _check(self, pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if used.size:
            place, offset = divmod(int(used.max()), SPACING)
            tensor = self._tensors[place - 1]
            assert int(used.min()) >= place * SPACING and offset < tensor.nbytes, "out of bounds"
            self.furthest = max(self.furthest, offset // tensor.element_size())


@pytest.fixture
def memory(device, monkeypatch):
    if device.type == "cuda":
        pytest.skip("needs the interpreter; the GPU tests use real tensors of this size")
    memory = Memory(monkeypatch)
    with launching_with(memory.launch), torch.no_grad():
        yield memory


@pytest.mark.parametrize("name", MODULES)
def test_accesses_stay_in_bounds_beyond_two_to_the_31_elements(name, memory):
    operator, sizes, order, heads = MODULES[name]
    tensors = getattr(Problems("meta", torch.float16), operator)(2**24 + 1, *sizes).tensors
    module, inputs = importlib.import_module(f"epic_kernels.{name}"), [tensors[key] for key in order]
    outputs, saved = module.forward(inputs, heads)
    module.backward(outputs, inputs, saved, heads)
    assert memory.furthest > 2**32


def test_adamw_stays_in_bounds_beyond_two_to_the_31_elements(memory):
    from epic_kernels import optimiser

    weight = torch.empty(2**33 + 5, device="meta")
    optimiser.update(weight, weight.half(), weight.half(), weight, weight, weight[:5], True)
    assert memory.furthest == weight.numel() - 1


def test_a_tensor_that_is_too_short_is_noticed(memory):
    from epic_kernels import optimiser

    weight = torch.empty(100, device="meta")
    with pytest.raises(Exception, match="out of bounds"):
        optimiser.update(weight, None, weight[:99], weight, weight, weight[:5], True)
