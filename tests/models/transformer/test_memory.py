import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings, resolve_settings
from epic_kit.models.transformer import memory
from epic_kit.models.transformer.memory import available_bytes, require_memory, training_bytes
from epic_kit.models.transformer.network import Network


@pytest.fixture
def free(monkeypatch):
    return lambda size: monkeypatch.setattr(memory, "available_bytes", lambda: size)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("compact", {"batch": 64}),
        ("compact", {"batch": 1, "width": 128, "scales": 1, "gaussian": False}),
        ("paper-released", {"window": 64, "width": 64, "mlp_width": 128, "encoder_width": 32, "batch": 32}),
    ],
)
def test_the_estimate_covers_what_a_real_step_holds(preset, changes):
    settings, held = resolve_settings(preset, overrides=changes), {}

    def count(x):
        held[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    network = Network(settings, 8, 2, [0])
    with torch.autograd.graph.saved_tensors_hooks(count, lambda x: x):
        predictions = network(torch.randn(1, settings.batch, settings.window, 8))
    predictions.sum().backward()
    least = sum(held.values()) + 3 * sum(weight.nbytes for weight in network.parameters())  # gradients and moments
    assert least < training_bytes(settings, 8, 2, 4, on_gpu=False) < 3 * least


@pytest.mark.parametrize(
    ("preset", "changes", "advice"),
    [
        ("paper", {}, "Lower (layers|width|batch|window)"),
        ("compact", {"batch": 10**6}, "batch .now 1000000"),
        ("compact", {"width": 2**16}, "Lower width"),
        (
            "compact",
            {"head_width": 2**16, "encoder_width": 2**13},
            "Lower (head|encoder)_width .* or (head|encoder)_width",
        ),
    ],
)
def test_what_cannot_fit_is_refused_with_the_setting_to_lower(preset, changes, advice, free):
    free(8e9)
    with pytest.raises(EpicError, match=f"has 8.0 GB free.*{advice}"):
        require_memory(resolve_settings(preset, overrides=changes), 8, 2, 1, "cpu")


def test_members_and_processes_share_what_is_free(free, monkeypatch):
    monkeypatch.setattr(memory, "_value_bytes", lambda _: 4)
    settings = Settings(batch=64)
    free(2 * (memory.PROCESS_BYTES + 3.5 * training_bytes(settings, 8, 2, 4, False)))
    assert [require_memory(settings, 8, 2, 5, "cpu", processes) for processes in (1, 2, 100)] == [5, 3, 0]


@pytest.mark.parametrize(
    ("line", "folder", "version"), [("0::/job/step", "job", ""), ("9:memory:/docker/hidden", "memory", "memory")]
)
def test_a_containers_limit_counts(line, folder, version, monkeypatch, tmp_path):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=5000))
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    assert available_bytes() == 5000
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    (group := tmp_path / folder).mkdir()
    limit, used, cache = memory.GROUP_FILES[version]
    (group / used).write_text("700\n")
    (group / "memory.stat").write_text(f"anon 500\n{cache} 200\n")
    for text, expected in [("1000\n", 500), ("max\n", 5000)]:
        (group / limit).write_text(text)
        assert available_bytes() == expected


def test_the_default_is_judged_without_pytorch():
    script = """
import sys
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.memory import require_memory
assert require_memory(Settings(), 14, 4, 5, "cpu") == 5 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
