"""Whole runs: what they may depend on, and what they may not."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

import epic_kit
from epic_kit import EpicError
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.training import _with_networks, train_jobs
from epic_kit.models.neural import Neural

FOLD_0, FOLD_1 = "scenario_4/fold_0", "scenario_4/fold_1"


def rewrite(folder, change):
    for path in folder.glob("*.csv"):
        change(pd.read_csv(path)).to_csv(path, index=False)


def test_a_fold_ignores_other_folds_and_template_values(own_data, quick, trained, predictions, assert_same, tmp_path):
    rewrite(own_data / FOLD_1 / "train/annotations", lambda frame: frame.assign(valence=10 - frame.valence))
    rewrite(own_data / FOLD_1 / "test/physiology", lambda frame: frame.assign(rsp=frame.rsp[::-1].to_numpy()))
    rewrite(own_data / FOLD_0 / "test/annotations", lambda frame: frame.assign(valence=9.0, arousal=1.0))
    epic_kit.train(own_data, tmp_path / "run", settings=quick)
    changed, plain = predictions(tmp_path / "run"), predictions(trained)
    assert_same(tmp_path / "run", trained, FOLD_0)
    assert np.abs(changed[FOLD_1] - plain[FOLD_1]).mean() > 0.1


def test_the_seed_decides(simulated, quick, trained, predictions, tmp_path):
    for seed in (0, 1):
        epic_kit.train(simulated / "data", tmp_path / str(seed), scenario=1, settings=quick | {"seed": seed})
    first = predictions(trained)["scenario_1"]
    np.testing.assert_array_equal(predictions(tmp_path / "0")["scenario_1"], first)
    assert not np.array_equal(predictions(tmp_path / "1")["scenario_1"], first)


def test_more_members_than_the_data_allows_are_told(simulated, quick, tmp_path, caplog):
    epic_kit.train(simulated / "data", tmp_path, scenario=4, fold=0, model="ridge", settings=quick | {"members": 9})
    assert "members is 9, more than the data allows: scenario_4 has 4 videos" in caplog.text
    assert epic_kit.open_run(tmp_path).outcome("scenario_4/fold_0").test.members == 4


def test_only_the_cohort_pools_other_test_subjects(own_data, quick, predictions, tmp_path):
    def first_subject(name, cohort):
        epic_kit.train(own_data, tmp_path / name, fold=0, settings=quick | {"cohort": cohort})
        return predictions(tmp_path / name)[FOLD_0][:7]

    last = max((own_data / FOLD_0 / "test/physiology").iterdir(), key=lambda path: int(path.name.split("_")[1]))
    for path in (own_data / FOLD_0 / "train").glob(f"*/sub_{last.name.split('_')[1]}_*"):
        path.unlink()  # or the changed file would rescale its subject's training recordings
    before = first_subject("a", False), first_subject("b", True)
    frame = pd.read_csv(last)
    frame.assign(gsr=frame.gsr + np.sin(frame.time / 1000)).to_csv(last, index=False)
    np.testing.assert_array_equal(first_subject("c", False), before[0])
    assert np.abs(first_subject("d", True) - before[1]).max() > 1e-3


def test_a_group_too_large_for_the_gpu_is_halved(simulated, quick, trained, assert_same, tmp_path, monkeypatch):
    together, sizes = Neural._train, []

    def cramped(model, members):
        sizes.append(len(members))
        if len(members) > 1:
            raise torch.OutOfMemoryError
        together(model, members)

    monkeypatch.setattr(Neural, "_train", cramped)
    epic_kit.train(simulated / "data", tmp_path / "run", scenario=1, settings=quick)
    assert sizes == [2, 1, 1]
    assert_same(tmp_path / "run", trained, atol=1e-4)


def test_folds_trained_in_one_batch_as_on_a_gpu_stay_independent(own_data, quick, trained, assert_same, monkeypatch):
    monkeypatch.setattr(
        "epic_kit.jobs.training.train_jobs", lambda jobs, count: train_jobs(_with_networks(jobs), count)
    )
    assert_same(epic_kit.train(own_data, own_data.parent / "run", settings=quick).run_dir, trained, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "size"), [("paper", {"window": 24, "width": 16}), ("paper-released", {"window": 32, "width": 16})]
)
def test_the_paper_presets_train_predict_and_submit(own_data, tmp_path, preset, size):
    small = {"steps": 3, "batch": 64, "layers": 1, "mlp_width": 16, "head_width": 8, "encoder_width": 8, "stride_s": 5}
    small |= {"examples": 256}
    result = epic_kit.train(own_data, tmp_path / "run", preset=preset, settings=small | size)
    assert list(result.validation.rmse[4]) == ["constant", "physiology"]
    assert epic_kit.check(epic_kit.submit(tmp_path / "run", tmp_path).path, own_data).ok
    recording = next((own_data / FOLD_0 / "test/physiology").iterdir())
    assert epic_kit.predict(recording, tmp_path / "run").frames[recording].valence.std() > 0


def test_training_learns_from_physiology(simulated, tmp_path):
    settings = {"model": "transformer", "steps": 80, "members": 1, "layers": 1}
    rmse = epic_kit.train(simulated / "data", tmp_path, scenario=2, fold=0, settings=settings).validation.rmse[2]
    assert rmse["physiology"] < 0.7 * rmse["constant"]


def test_broken_sensors_give_finite_predictions(own_data, quick, predictions, tmp_path):
    rng = np.random.default_rng(0)

    def ruin(frame):
        frame = frame.assign(ecg=rng.normal(size=len(frame)), gsr=5.0, bvp=np.nan)
        frame.loc[frame.time.between(20_000, 30_000), frame.columns[1:]] = np.nan
        return frame

    rewrite(own_data / FOLD_0 / "test/physiology", ruin)
    rewrite(own_data / FOLD_0 / "train/physiology", lambda frame: frame.assign(gsr=5.0))
    epic_kit.train(own_data, tmp_path / "run", fold=0, settings=quick)
    assert np.isfinite(predictions(tmp_path / "run")[FOLD_0]).all()


def test_a_loss_that_is_not_finite_never_reaches_a_zip(own_data, quick, tmp_path):
    diverging = quick | {"learning_rate": 1, "weight_decay": 100, "steps": 60}
    with pytest.raises(EpicError, match=r"loss of scenario_4/fold_0 member \d is (nan|inf) at step \d+.*learning_rate"):
        epic_kit.train(own_data, tmp_path / "run", settings=diverging)
    with pytest.raises(EpicError, match="has not finished"):
        epic_kit.submit(tmp_path / "run", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_lone_viewer_is_no_cohort(own_data, quick, tmp_path):
    paths = sorted((own_data / FOLD_0 / "test/physiology").iterdir())
    for path in (own_data / FOLD_0 / "test").glob(f"*/*_vid_{paths[0].name.split('_')[-1]}"):
        if path.name != paths[0].name:
            path.unlink()
    epic_kit.train(own_data, tmp_path / "run", fold=0, settings=quick)
    (outcome,) = Run.open(tmp_path / "run").outcomes().values()
    pooled, alone = (outcome.test.predict(stage, outcome.weights) for stage in ("cohort", "network"))
    moved = outcome.test.by_trial(np.abs(pooled - alone))
    assert [name for name, change in moved.items() if change.max() < 1e-9] == [paths[0].stem]


def test_the_run_folder_holds_no_pickle_and_says_what_made_it(trained, quick):
    assert {path.suffix for path in trained.rglob("[!.]*") if path.is_file()} == {".json", ".jsonl", ".safetensors"}
    assert len({path.stat().st_mode for path in (trained / FOLD_0).iterdir()}) == 1
    stored = json.loads((trained / "run.json").read_text())
    assert stored["format_version"] == 2
    assert stored["settings"].items() >= (quick | {"model": ["transformer", "ridge"]}).items()
    assert stored["versions"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert len(json.loads((trained / FOLD_0 / "data.json").read_text())["hashes"]) == 80
    assert load_file(trained / FOLD_0 / "member_1.safetensors")["output_bias"].shape == (4,)
    steps = pd.read_json(trained / FOLD_0 / "member_1.jsonl", lines=True)
    assert steps.step.tolist() == [1, 2, 3, 4, 5, 6]
    assert (steps[["loss", "learning_rate"]] > 0).all().all()


def test_tensorboard_gets_every_step(own_data, quick, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    epic_kit.train(own_data, tmp_path / "run", fold=0, settings=quick, tensorboard=True)
    logged = events.EventAccumulator(str(tmp_path / "run" / FOLD_0 / "member_0")).Reload().Scalars("loss")
    expected = pd.read_json(tmp_path / "run" / FOLD_0 / "member_0.jsonl", lines=True).loss
    assert [event.value for event in logged] == pytest.approx(expected.tolist())


def test_files_as_people_save_them_give_the_same_predictions(own_data, quick, trained, assert_same, tmp_path):
    for path in (own_data / FOLD_0).rglob("*.csv"):
        frame = pd.read_csv(path).rename(columns={"gsr": "EDA", "time": " Time "})
        frame[frame.columns[::-1]].to_csv(path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    moved = shutil.move(own_data, tmp_path / "mes données")
    epic_kit.train(moved, tmp_path / "run", fold=0, settings=quick)
    assert_same(tmp_path / "run", trained)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_run_through_the_kernels_agrees_with_the_cpu(own_data, predictions, tmp_path):
    for name, device in (("triton", "cuda"), ("torch", "cpu")):
        epic_kit.train(own_data, tmp_path / name, settings={"steps": 30}, device=device, backend=name)
    for fold, values in predictions(tmp_path / "triton").items():
        np.testing.assert_allclose(values, predictions(tmp_path / "torch")[fold], atol=0.05)
