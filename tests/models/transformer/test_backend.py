"""The choice of device and back end, on pretended cards. Proofs that run do so in Triton's interpreter."""

import logging
import shutil
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from epic_kernels import regimes
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings, resolve_settings
from epic_kit.models.transformer import backend as choosing
from epic_kit.models.transformer import memory, proof, step
from epic_kit.models.transformer.backend import choose_backend, choose_device

CARDS = {"H100": (9, 0), "T4": (7, 5), "V100": (7, 0), "RTX 4090": (8, 9)}
TINY = Settings(window=8, patch=4, scales=1, gaussian=False, width=16, heads=1, layers=1, mlp_width=16, batch=2)
RUN_PROOF = choosing._run_proof

needs_triton = pytest.mark.skipif(not regimes.HAS_TRITON, reason="Triton is not installed")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Pretend to have a card. Returns the proofs that are asked for; those of the back ends in `failing` fail."""
    monkeypatch.setenv("EPIC_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)

    def pretend(card=None, triton=True, failing=(), driver="580.65", free_gb=80):
        asked = []

        def run_proof(request):
            asked.append(request["backend"])
            return f"a fault of {request['backend']}" if request["backend"] in failing else None

        def properties(_):
            return SimpleNamespace(name=card, major=CARDS[card][0], minor=CARDS[card][1], uuid=card)

        monkeypatch.setattr(choosing, "_run_proof", run_proof)
        monkeypatch.setattr(choosing, "_driver_version", lambda: driver)
        monkeypatch.setattr(memory, "_free_on_gpu", lambda _: free_gb * 1e9)
        monkeypatch.setattr(regimes, "HAS_TRITON", triton)
        monkeypatch.setattr(regimes, "BUILD_OBSTACLE", None)
        monkeypatch.setattr(torch.version, "cuda", "13.0" if card else None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: card is not None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card)
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_120"])
        return asked

    return pretend


def assert_steps_down(device_type, reason, settings=TINY):
    """`auto` says why, and what is named fails for the same reason."""
    backend = choose_backend("auto", "auto", settings, 4)
    assert (backend.name, backend.device.type, backend.stepped_down) == ("torch", device_type, True)
    assert reason in backend.reason
    with pytest.raises(EpicError, match=f"was asked for, but .*{reason}"):
        choose_backend(*(("auto", "triton") if device_type == "cuda" else ("cuda", "auto")), settings, 4)


@pytest.mark.parametrize("card", ["H100", "RTX 4090"])
@pytest.mark.parametrize(
    ("preset", "kernels"), [("compact", "resident"), ("paper", "streaming"), ("paper-released", "few tokens")]
)
def test_every_preset_goes_to_triton_on_a_capable_gpu(preset, kernels, card, machine):
    asked = machine(card)
    backend = choose_backend("auto", "auto", resolve_settings(preset), 8)
    assert (backend.name, backend.device, asked) == ("triton", torch.device("cuda", 1), ["triton"])
    assert f"{kernels} kernels" in backend.reason and card in backend.reason and not backend.stepped_down


def test_without_a_gpu_nothing_is_started_or_written(machine, monkeypatch, tmp_path):
    asked = machine()
    monkeypatch.delattr(subprocess, "Popen")
    backend = choose_backend("auto", "auto", TINY, 4)
    assert (backend.reason, backend.stepped_down) == ("PyTorch on the CPU, because there is no CUDA GPU.", False)
    assert choose_device("auto") == torch.device("cpu") and asked == [] and list(tmp_path.iterdir()) == []
    for named in (("cuda", "auto"), ("auto", "triton")):
        with pytest.raises(EpicError, match="no CUDA GPU"):
            choose_backend(*named, TINY, 4)


def test_what_is_asked_for_is_given(machine):
    asked = machine("H100")
    assert choose_backend("cpu", "auto", TINY, 4).device.type == "cpu" and asked == []
    assert choose_backend("cuda", "torch", TINY, 4).name == "torch" and asked == ["torch"]


@pytest.mark.parametrize(
    ("pretended", "changes", "device_type", "reason"),
    [
        ({"card": "H100", "triton": False}, {}, "cuda", "Triton is not installed"),
        ({"card": "T4"}, {}, "cuda", "8.0 or more, not a T4"),
        ({"card": "H100"}, {"window": 512, "width": 300}, "cuda", "heads of up to 256, not 300"),
        ({"card": "H100", "failing": ["triton"]}, {}, "cuda", "a fault of triton"),
        ({"card": "H100", "failing": ["triton", "torch"]}, {}, "cpu", "a fault of torch"),
        ({"card": "V100"}, {}, "cpu", "no code for the V100"),
        ({"card": "H100", "free_gb": 1}, {"batch": 10**6}, "cpu", "Lower batch"),
    ],
)
def test_auto_steps_down(pretended, changes, device_type, reason, machine):
    machine(**pretended)
    assert_steps_down(device_type, reason, TINY.model_copy(update=changes))


@pytest.mark.parametrize("missing", ["a C compiler", "Python.h"])
def test_triton_without_its_build_tools(missing, machine, monkeypatch, tmp_path):
    machine("H100")
    if missing == "Python.h":
        monkeypatch.setenv("CC", shutil.which("true"))
        monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    else:
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(regimes, "BUILD_OBSTACLE", regimes.build_obstacle())
    assert_steps_down("cuda", f"Triton needs {missing}")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("The NVIDIA driver on your system is too old (found version 12040).", "driver is too old for this PyTorch"),
        ("CUDA unknown error - this may be due to an incorrectly set up environment", "does not start: CUDA unknown"),
        ("Found no NVIDIA driver on your system.", None),
        ("No CUDA GPUs are available", None),
    ],
)
def test_a_driver_that_fails_is_told_from_no_gpu(error, reason, machine, monkeypatch):
    def init():
        raise RuntimeError(error)

    machine()
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", init)
    if reason:
        assert_steps_down("cpu", reason)
    else:
        assert choosing.gpu_obstacle() == choosing.NO_GPU


def test_a_users_module_gets_a_proved_gpu_or_the_cpu_and_the_reason(machine, caplog):
    machine("V100")
    with caplog.at_level(logging.WARNING):
        choosing.log.addHandler(caplog.handler)
        assert choose_device("auto").type == "cpu"
        choosing.log.removeHandler(caplog.handler)
    assert "no code for the V100" in caplog.text
    asked = machine("T4")
    assert choose_device("auto").type == "cuda" and asked == ["torch"]


def test_a_pass_is_remembered_for_its_own_circumstances_and_a_failure_never(machine, monkeypatch):
    def proofs(card="H100", settings=TINY, inputs=4, **pretended):
        asked = machine(card, **pretended)
        choose_backend("auto", "auto", settings, inputs)
        return asked.count("triton")

    assert [proofs(failing=["triton"]), proofs(), proofs()] == [1, 1, 0]
    assert proofs(settings=TINY.model_copy(update={"seed": 1, "learning_rate": 0.5})) == 0
    assert proofs(settings=TINY.model_copy(update={"batch": 3})) == proofs(inputs=5) == 1
    assert proofs("RTX 4090") == proofs(driver="590.1") == proofs(driver=None) == proofs(driver=None) == 1
    monkeypatch.setattr(torch, "__version__", "3.0")
    assert proofs() == 1


@needs_triton
def test_real_kernels_pass_and_once_they_are_wrong_or_fault_they_fail(machine, monkeypatch, tmp_path):
    """A copy of the kernels is spoilt, and the pretended card's proofs are interpreted on the CPU."""

    def interpreted(request):
        with monkeypatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            return RUN_PROOF(request | {"device": "cpu"}) if request["backend"] == "triton" else None

    kernels = shutil.copytree(Path(regimes.__file__).parent, tmp_path / "copy/epic_kernels")
    monkeypatch.syspath_prepend(kernels.parent)
    monkeypatch.setattr(regimes, "__file__", str(kernels / "regimes.py"))
    machine("H100")
    monkeypatch.setattr(choosing, "_run_proof", interpreted)
    assert choose_backend("auto", "auto", TINY, 4).name == "triton"

    source = (path := kernels / "resident/pool_attention.py").read_text()
    path.write_text(source.replace("return list(ys),", "return [y.flip(1) for y in ys],"))
    backend = choose_backend("auto", "auto", TINY, 4)
    assert (backend.name, backend.device.type) == ("torch", "cuda") and "a wrong result: the output" in backend.reason

    path.write_text(source + "\nimport os, signal\nos.kill(os.getpid(), signal.SIGKILL)\n")
    with pytest.raises(EpicError, match=r"--backend triton was asked for, but .* a crash \(Killed"):
        choose_backend("auto", "triton", TINY, 4)


def test_a_gpu_that_raises_is_left_for_the_cpu(machine, monkeypatch):
    """The child sees through the pretence."""
    machine("T4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(choosing, "_run_proof", RUN_PROOF)
    backend = choose_backend("auto", "auto", TINY, 4)
    assert backend.device.type == "cpu" and "the check of PyTorch on the GPU ended in " in backend.reason


@pytest.mark.parametrize("replays", [True, False])
def test_a_graph_that_does_not_replay_fails_the_proof(replays, monkeypatch):
    def capture(work):
        result = work()
        return SimpleNamespace(replay=lambda: replays and result.copy_(work())), result

    class Capturing(step.Stepper):
        def step(self, picks):
            if self._graph and not self.steps_done:
                self._capture(picks.clone())
            return super().step(picks)

    monkeypatch.setattr(step, "capture", capture)
    monkeypatch.setattr(proof, "Stepper", Capturing)
    own = proof.Proof(TINY, 4, 2, torch.device("cpu"))
    own.check_device()
    if replays:
        own.check_replay("torch")
    else:
        with pytest.raises(proof.WrongResultError, match="replayed graph"):
            own.check_replay("torch")
