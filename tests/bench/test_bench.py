import json
import math
import re
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import epic_kit
from epic_kernels import accuracy, regimes
from epic_kernels.problems import Problems
from epic_kit import bench
from epic_kit.bench import run, timing, workloads
from epic_kit.bench.cases import CASES, select
from epic_kit.bench.clock import Clock, Timing
from epic_kit.bench.peers import Peer
from epic_kit.cli import bench as command
from epic_kit.core.errors import EpicError

needs_triton = pytest.mark.skipif(not regimes.HAS_TRITON, reason="Triton is not installed")

SMALL = {"members": 1, "batch": 2, "layers": 1, "window": 16, "width": 8, "heads": 2, "mlp_width": 8, "head_width": 4}


@needs_triton
def test_without_a_gpu_it_checks_and_says_that_it_timed_nothing(epic, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = epic(
        "bench-kernels", "--window", 21, "--width", 10, "--heads", 1, "--mlp-width", 8, "--json", tmp_path / "r.json"
    )
    assert "Timed nothing" in done.stdout and "6/3/2 tokens, width 10" in done.stdout
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["gpu"] is None and result["passed"] and len(result["checks"]) == 8
    assert [(r["what"], r["ms"], r["peers"]) for r in result["rows"]] == [
        ("pool_attention", None, {}),
        ("train_step", None, {}),
    ]
    assert all(0 < row["error"] < 0.01 for row in result["rows"])


def test_a_failed_check_fails_the_command_and_still_gives_valid_json(monkeypatch, tmp_path):
    errors = [accuracy.Error("output 0", 1e-3, 1e-3), accuracy.Error("d qkv", math.nan, 1e-3)]
    failed = bench.Benchmark(None, "float16", {}, {}, [run._summarise(CASES["paper"], "attention", errors)], [])
    monkeypatch.setattr(bench, "bench_kernels", lambda *_: failed)
    done = CliRunner().invoke(command.app, ["--json", str(tmp_path / "r.json")])
    assert isinstance(done.exception, EpicError) and "attention in paper" in str(done.exception)
    assert "FAILED: d qkv" in done.stdout
    assert json.loads((tmp_path / "r.json").read_text())["checks"][0]["error"] is None


@pytest.mark.parametrize(
    ("cases", "shape", "message"),
    [
        (["small"], {}, "Unknown case small"),
        ([], {"width": 10, "heads": 4}, "multiple of heads"),
        ([], {"members": 0}, "1 or more"),
        (["paper"], {"heads": 2}, "heads of up to 256, not 512"),
    ],
)
def test_bad_requests_are_refused(cases, shape, message):
    with pytest.raises(EpicError, match=message):
        bench.bench_kernels(cases, shape)


def test_without_triton_it_says_so(monkeypatch):
    monkeypatch.setattr(regimes, "HAS_TRITON", False)
    with pytest.raises(EpicError, match="Triton is not installed"):
        bench.bench_kernels()


def test_the_json_replaces_a_users_file_only_by_force_and_refuses_before_the_work(monkeypatch, tmp_path):
    runs, path = [], tmp_path / "notes.json"
    passed = bench.Benchmark(None, "float16", {}, {}, [bench.Check("paper", "pool", 1, 0.0, "", 0.0, True)], [])
    monkeypatch.setattr(bench, "bench_kernels", lambda *_: runs.append(1) or passed)
    path.write_text("mine")
    assert "--force" in str(CliRunner().invoke(command.app, ["--json", str(path)]).exception)
    assert (path.read_text(), runs) == ("mine", [])
    for options in (["--force"], []):
        assert CliRunner().invoke(command.app, ["--json", str(path), *options]).exit_code == 0
    assert json.loads(path.read_text())["passed"]


def test_a_run_that_checked_nothing_fails(monkeypatch):
    nothing = bench.Benchmark(None, "float16", {}, {}, [], [], ["pool in paper"])
    monkeypatch.setattr(bench, "bench_kernels", lambda *_: nothing)
    assert "Every check ran out of memory" in str(CliRunner().invoke(command.app).exception) and not nothing.passed


def test_the_default_case_has_the_windows_of_a_default_run(simulated):
    case, task = CASES["default"], epic_kit.windows(simulated / "data", scenario=4, fold=0)
    assert task.windows.shape[1:] == (case.settings.window, case.inputs)


def test_compact_is_another_name_for_64_tokens():
    (case,) = select(["compact"], {})
    assert case == replace(CASES["64-tokens"], name="compact") and "64/32/16 tokens, width 64" in case.describe()


def test_the_help_names_every_case():
    assert all(name in command.CASES_HELP for name in CASES)


def test_the_work_counted_for_paper_released_is_its_known_cost():
    operations, _ = workloads.TrainStep(CASES["paper-released"], Problems("cpu", torch.bfloat16)).least()
    assert operations == pytest.approx(4.55e12, rel=0.02)


class ScriptedClock:
    """Does each piece of work once, on the CPU, and reports 1 ms for the first, 2 ms for the next, and so on."""

    gpu, calls = "a scripted card", 0

    def ceilings(self):
        return {"tflop_s": 1e-3, "tb_s": 1e-3}

    def measure(self, build, captures_itself=False):
        build()()
        self.calls += 1
        return Timing(float(self.calls), 10.0, 0.5)


@pytest.fixture
def pytorch_as_kernels(monkeypatch):
    monkeypatch.setattr("epic_kernels.operators._use_kernels", lambda *_, **__: False)
    monkeypatch.setattr(run, "_versions", dict)


@pytest.mark.parametrize("name", ["default", "paper-released"])
def test_timing_fills_every_column_and_names_the_peers_left_out(name, pytorch_as_kernels, capsys):
    result = run.benchmark(select([name], SMALL), Problems("cpu", torch.float32), ScriptedClock(), deadline=0)
    assert [(row.what, row.ms, row.forward_ms) for row in result.rows] == [
        ("pool_attention", 1, 2),
        ("train_step", 3, 4),
    ]
    for row in result.rows:
        assert list(row.peers) == ["eager matmul", "eager flash"]  # a CPU has no other SDPA back end
        assert row.untimed["compiled matmul"] == timing.OUT_OF_TIME and "eager cudnn" in row.untimed
        assert row.ceiling_share > 0 and row.error < 1e-5
    result.rows[1].ms = 14.0
    command.show(result)
    printed = capsys.readouterr().out
    assert "5.00x faster" in printed and "2.00x SLOWER" in printed and "not timed: out of time" in printed


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA"), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")],
)
def test_what_runs_out_of_memory_is_named_and_the_rest_is_kept(error, pytorch_as_kernels, monkeypatch, capsys):
    for name in ("ours", "peer"):
        monkeypatch.setattr(workloads.TrainStep, name, raising(error))
    monkeypatch.setattr(Problems, "attention_block", raising(error))
    monkeypatch.setattr(workloads.problems, "encoders", raising(error))
    result = run.benchmark(select(["default"], SMALL), Problems("cpu", torch.float32), ScriptedClock(), deadline=0)
    kept, lost = result.rows
    assert (kept.ms, kept.out_of_memory, lost.ms, lost.out_of_memory) == (1, False, None, True)
    assert kept.speedup == 3 and lost.untimed["eager matmul"] == "out of memory"
    assert result.passed and len(result.checks) == 6
    command.show(result)
    printed = capsys.readouterr().out
    assert "Not checked, for lack of memory: attention_block in own default, encoders in own default." in printed
    assert re.search(r"train_step +not timed: out of memory", printed)


def test_any_other_fault_of_the_kernels_is_raised(pytorch_as_kernels, monkeypatch):
    monkeypatch.setattr(workloads.PoolAttention, "ours", raising(RuntimeError("an illegal memory access")))
    with pytest.raises(RuntimeError, match="illegal"):
        run.benchmark(select(["default"], SMALL), Problems("cpu", torch.float32), ScriptedClock(), deadline=0)


def test_every_row_meets_its_most_promising_compiled_peer_first(monkeypatch):
    eager = {"short": {"matmul": 3, "cudnn": 2, "flash": 4}, "long": {"matmul": 9, "cudnn": 2, "flash": 3}}
    rows = [
        bench.Row(name, "train_step", "", peers={f"eager {k}": v for k, v in ms.items()}) for name, ms in eager.items()
    ]
    order = []
    monkeypatch.setattr(timing, "_time_peer", lambda row, _, peer, clock: order.append((row.case, peer.name)))
    timing.time_peers([(row, workloads.TrainStep) for row in rows], None, deadline=math.inf)
    assert order[8:10] == [("short", "compiled matmul"), ("long", "compiled cudnn")] and len(set(order)) == 18
    assert order[10:12] == [("short", "max-autotune matmul"), ("long", "max-autotune cudnn")]


@pytest.mark.parametrize(
    ("workload", "peer", "mode"),
    [(workloads.PoolAttention, "max-autotune", "max-autotune-no-cudagraphs"), (workloads.TrainStep, "compiled", None)],
)
def test_a_compiled_peer_is_one_graph(workload, peer, mode, monkeypatch):
    graphs, compile = [], torch.compile

    def record(graph, _, mode=None):
        graphs.append((graph, mode))
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **options: compile(function, backend=record, **options))
    workload(select(["paper-released"], SMALL)[0], Problems("cpu", torch.float32)).peer(Peer("flash", peer))()
    ((graph, used),) = graphs
    assert "scaled_dot_product_attention" in graph.code and used == mode


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_clock_sees_the_memory_of_the_work():
    def build():
        x = torch.ones(2**24, device="cuda")
        return lambda: x + 1

    measured = Clock().measure(build)
    assert 128 <= measured.peak_mib < 200 and measured.ms > 0
