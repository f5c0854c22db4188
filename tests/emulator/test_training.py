"""The default network's first steps through the compiled kernels, on real windows if EPIC_TEST_DATA names them."""

import os

import pytest
import torch

import epic_kit
from epic_kernels.resident import pool_attention
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Stepper
from ptx_emulator import emulating

# Beside an anchor the output's weights start at zero, and the first losses would not depend on the kernels.
SETTINGS = epic_kit.Settings(anchor=False)
MEMBERS, STEPS = 2, 4
TOLERANCE = 0.01  # of each loss
SAME_DIRECTION = 0.95  # the least cosine between the two back ends' updates


@pytest.fixture(scope="module")
def batches(request):
    """The windows and their standardised labels, and the rows that each step gives to each member."""
    folder = request.getfixturevalue("real_data" if os.environ.get("EPIC_TEST_DATA") else "simulated")
    task = epic_kit.windows(folder / "data", scenario=4, fold=0)
    windows, labels = (torch.tensor(array, dtype=torch.float32) for array in (task.windows, task.labels))
    rows = torch.randint(len(windows), (STEPS, MEMBERS, SETTINGS.batch), generator=torch.Generator().manual_seed(0))
    return windows, (labels - labels.mean(0)) / labels.std(0), rows


def train(backend, batches, warm_up=False):
    """The losses [steps, members], and how far the encoders' weights have moved."""
    windows, labels, rows = batches
    network = Network(SETTINGS, windows.shape[2], labels.shape[1], range(MEMBERS), backend)
    first = torch.nn.utils.parameters_to_vector(network.body.parameters()).detach()
    stepper = Stepper(network, SETTINGS, lambda picks: (windows[picks], labels[picks]))
    if warm_up:  # as before a graph is captured
        before = stepper.state()
        stepper._optimiser.schedule(None)
        stepper._run(rows[0])
        torch.testing.assert_close(stepper.state(), before, rtol=0, atol=0)
    losses = torch.stack([stepper.step(picks) for picks in rows])
    return losses, torch.nn.utils.parameters_to_vector(network.body.parameters()).detach() - first


def test_the_first_steps_have_pytorchs_losses(sm, batches):
    with emulating(sm) as findings:
        losses, update = train("triton", batches, warm_up=True)
    expected, expected_update = train("torch", batches)
    assert not findings
    torch.testing.assert_close(losses, expected, rtol=TOLERANCE, atol=0)
    assert torch.cosine_similarity(update, expected_update, 0) > SAME_DIRECTION


@pytest.mark.parametrize("sm", [90], ids=["sm_90"], indirect=True)
def test_with_a_kernels_output_shuffled_they_do_not(sm, batches, monkeypatch):
    def shuffled(*arguments, forward=pool_attention.forward):
        outputs, saved = forward(*arguments)
        return [y.flip(1) for y in outputs], saved

    monkeypatch.setattr(pool_attention, "forward", shuffled)
    with emulating(sm):
        losses, update = train("triton", batches)
    expected, expected_update = train("torch", batches)
    assert not torch.allclose(losses, expected, rtol=TOLERANCE, atol=0)
    assert torch.cosine_similarity(update, expected_update, 0) < SAME_DIRECTION
