"""Studies from end to end, on data frames in which the ratings follow a planted signal."""

import re

import numpy as np
import pandas as pd
import pytest

import epic_kit
from epic_kit import EpicError, Study

COMPETITION = re.compile(
    r"scenario|competition|EPiC |video|quadrant|submi|leaderboard|organiser|official", re.IGNORECASE
)
HOLDOUTS = "subjects", "stimuli", "time"


def planted(subjects=6, stimuli=4, seconds=lambda place: 120):
    """A slow private state moves the ratings, the pupil and the skin's temperature. The stimuli tell nothing."""
    rng, parts = np.random.default_rng(0), []
    for subject in [f"P{n}" for n in range(subjects)] if isinstance(subjects, int) else subjects:
        for stimulus in [f"film {n}" for n in range(stimuli)] if isinstance(stimuli, int) else stimuli:
            time = np.arange(0, seconds(len(parts)) + 0.1, 0.25)
            state = rng.uniform(-0.4, 0.4) + 0.5 * np.sin(time / rng.uniform(8, 14) + rng.uniform(0, 7))
            pupil, skt = (level + state + rng.normal(0, 0.02, len(time)) for level in rng.normal([4, 31], 0.02))
            columns = {"subject": subject, "stimulus": stimulus, "time": time, "pupil": pupil, "skt": skt}
            parts.append(pd.DataFrame(columns | {"arousal": state, "liking": -state / 2}))
    return pd.concat(parts, ignore_index=True)


def study_of(frame, targets=None, ratings=None, sensors=("skt", "pupil")):
    targets, ids = targets or {"arousal": (-1, 1)}, ["subject", "stimulus", "time"]
    ratings = frame[[*ids, *targets]][frame.time % 1 == 0] if ratings is None else ratings
    ready = [name for name in sensors if name == "pupil"]
    return Study.from_frames(frame[[*ids, *sensors]], ratings, targets, time_unit="s", ready_tracks=ready)


@pytest.fixture
def train(quick, tmp_path_factory, caplog):
    """Gives the run, and holds that nothing said on the way speaks of the competition."""
    caplog.set_level("INFO", "epic_kit")

    def run(study, holdout="subjects", folds=2, model="ridge", **settings):
        folder, settings = tmp_path_factory.mktemp("run"), quick | {"members": 3, "examples": 1024} | settings
        result = epic_kit.train(study, folder, holdout=holdout, folds=folds, model=model, settings=settings)
        assert not COMPETITION.search(str([caplog.messages, result.test.notes, result.test.table()]))
        run = epic_kit.open_run(folder)
        assert np.isfinite(run.predictions().iloc[:, 3:].to_numpy()).all()
        return run

    return run


@pytest.mark.parametrize("holdout", HOLDOUTS)
def test_a_planted_signal_is_found_and_a_fold_ignores_its_test_labels(train, assert_same, holdout):
    frame, models = planted(stimuli=6), ["ridge", "transformer"]
    run = train(study_of(frame), holdout, model=models)
    rmse = run.summary().rmse[holdout]
    assert max(rmse[run.final_stage], rmse["physiology"]) < 0.75 * rmse["constant"]

    keys = ["subject", "stimulus", "time"]
    predicted = run.predictions().assign(time=lambda found: found.time / 1000)
    assert not predicted.duplicated(keys).any()
    both = predicted.merge(frame, on=keys, validate="one_to_one")
    assert len(both) == len(predicted) and both.arousal_x.corr(both.arousal_y) > 0.7

    tested = frame.set_index(keys).index.isin(predicted[predicted.task == f"{holdout}/fold_0"].set_index(keys).index)
    other = train(study_of(frame.assign(arousal=frame.arousal.mask(tested, -frame.arousal))), holdout, model=models)
    assert_same(other.folder, run.folder, f"{holdout}/fold_0")
    assert not other.predictions().equals(run.predictions())


def test_a_few_stimuli_on_one_side_of_neutral_do_not_mislead_about_another(train):
    frame = planted(stimuli=5, seconds=lambda place: 30)
    misleading = frame.assign(arousal=np.where(frame.stimulus == "film 0", -0.5, 0.5))
    rmse = train(study_of(misleading), "stimuli", "all", members=5).summary().rmse["stimuli"]
    assert rmse["anchor"] == rmse["constant"] == pytest.approx(rmse["cohort"], abs=0.005)


@pytest.mark.parametrize("holdout", HOLDOUTS)
def test_another_scale_changes_predictions_only_by_that_scale(train, holdout):
    frame = planted(4, 4)
    plain = train(study_of(frame, {"arousal": (-1, 1), "liking": (-1, 1)}), holdout).predictions()
    moved = frame.assign(arousal=50 + 50 * frame.arousal, liking=frame.liking / 1000)
    scaled = train(study_of(moved, {"arousal": (0, 100), "liking": (-0.001, 0.001)}), holdout).predictions()
    np.testing.assert_allclose(np.c_[scaled.arousal / 50 - 1, 1000 * scaled.liking], plain.iloc[:, 4:], atol=1e-4)
    assert plain.arousal.std() > 0.05


@pytest.mark.parametrize("holdout", ["subjects", "stimuli"])
def test_one_rating_for_each_trial_from_a_ready_track_alone(train, holdout):
    frame = planted(8, 8, lambda place: 40)
    ratings = frame.groupby(["subject", "stimulus"], as_index=False).arousal.mean()
    run = train(study_of(frame, ratings=ratings, sensors=["pupil"]), holdout)
    both = run.predictions().merge(ratings, on=["subject", "stimulus"], validate="one_to_one")
    assert len(both) == 64 and both.arousal_x.corr(both.arousal_y) > 0.5
    new = frame[:161]
    assert run.predict(new[["time", "pupil"]]).arousal.corr(pd.Series(new.arousal.repeat(5).to_numpy())) > 0.5


@pytest.mark.parametrize("holdout", HOLDOUTS)
def test_trials_may_be_missing_lack_sensors_and_have_any_length(train, holdout):
    frame = planted(5, 4, lambda place: (2, 600, 9, 45, 1, 130, 20)[place % 7])
    frame = frame.query("not (subject == 'P1' and stimulus != 'film 1') and (subject == 'P0' or stimulus != 'film 3')")
    frame = frame.assign(skt=frame.skt.mask(frame.subject == "P2"), pupil=frame.pupil.mask(frame.stimulus == "film 0"))
    run = train(study_of(frame), holdout, model=["trees", "transformer"])
    assert run.predictions().arousal.between(-1, 1).all()
    if holdout != "time":
        assert len(run.predictions()) == (frame.time % 1 == 0).sum()


@pytest.mark.parametrize(
    ("subjects", "stimuli", "holdout"),
    [(3, 1, "subjects"), (4, 2, "subjects"), (1, 3, "stimuli"), (2, 4, "stimuli"), (2, 1, "time"), (1, 2, "time")],
)
def test_tiny_studies_train(train, subjects, stimuli, holdout, tmp_path):
    run = train(study_of(frame := planted(subjects, stimuli)), holdout, None, model=["ridge", "transformer"])
    rmse = run.summary().rmse[holdout]
    assert rmse[run.final_stage] < 1.3 * rmse["constant"]
    assert run.predict(frame[:400][["time", "skt", "pupil"]]).arousal.between(-1, 1).all()


@pytest.mark.parametrize(
    ("subjects", "stimuli", "holdout"), [(2, 3, "subjects"), (3, 2, "stimuli"), (3, 1, "stimuli"), (1, 1, "time")]
)
def test_a_study_too_small_to_validate_is_refused_and_leaves_no_folder(subjects, stimuli, holdout, tmp_path):
    with pytest.raises(EpicError, match="at least two") as error:
        epic_kit.train(study_of(planted(subjects, stimuli)), tmp_path / "run", holdout=holdout, model="ridge")
    assert not COMPETITION.search(str(error.value))
    assert not (tmp_path / "run").exists()


def test_odd_ids_and_target_names_survive(train, tmp_path):
    subjects, stimuli = ["01", "1", "Zoë/2", "a.b", "<b>", "=1+1"], ["../up", "fold_0", "猫 1"]
    frame = planted(subjects, stimuli, lambda place: 40).rename(columns={"arousal": "Erregung (0.1)", "liking": "gap"})
    run = train(study_of(frame, {"Erregung (0.1)": (-1, 1), "gap": (-2, 2)}))
    predicted = run.predictions()
    assert (set(predicted.subject), set(predicted.stimulus)) == (set(subjects), set(stimuli))
    assert list(predicted.columns[4:]) == ["Erregung (0.1)", "gap"]
    assert list(run.predict(frame[:161][["time", "skt", "pupil"]]).columns) == ["time", "Erregung (0.1)", "gap"]


def test_a_run_predicts_without_a_sensor_and_says_what_that_is_worth(train):
    frame = planted()
    frame["skt"] = 31 + np.random.default_rng(0).normal(0, 0.003, len(frame)).cumsum() % 1  # it tells nothing now
    run, new = train(study_of(frame)), frame[:481]
    both, pupil, skt = (epic_kit.predict(new[["time", *x]], run.folder) for x in (["skt", "pupil"], ["pupil"], ["skt"]))
    assert pupil.validation_rmse == pytest.approx(both.validation_rmse, rel=0.15)
    assert skt.validation_rmse == pytest.approx(skt.constant_rmse, rel=0.15)
    assert both.validation_rmse < 0.75 * both.constant_rmse
    assert "no pupil" in skt.notes[1] and not COMPETITION.search(str(skt.notes))
    assert np.corrcoef(pupil.frames[0].arousal[::5], new.arousal)[0, 1] > 0.8


def test_a_studys_unit_is_presumed_only_where_a_new_recording_states_none(train, caplog):
    frame, ids = planted(4, 4), ["subject", "stimulus", "time"]
    celsius = frame[:481][["time", "skt"]]
    frame["skt"] = 32 + 1.8 * frame.skt
    ratings, options = frame[[*ids, "arousal"]], {"time_unit": "s", "units": {"skt": "f"}}
    run = train(Study.from_frames(frame[[*ids, "skt"]], ratings, {"arousal": (-1, 1)}, **options))
    for unit, new in {"f": frame[:481][["time", "skt"]], "°C": celsius.rename(columns={"skt": "skt (°C)"})}.items():
        caplog.clear()
        run.predict(new)
        assert f"(4 Hz, {unit})" in caplog.text


def test_studies_resume_blend_and_report_but_have_no_zip(train, quick, tmp_path):
    study = study_of(frame := planted(4, 3))
    first, second = train(study), train(study, model="trees")
    blended = epic_kit.blend([first.folder, second.folder], tmp_path / "both")
    assert blended.test.rmse["subjects"]["physiology"] < blended.test.rmse["subjects"]["constant"]
    page = epic_kit.report(tmp_path / "report.html", blended.run_dir).path.read_text(encoding="utf-8")
    assert "arousal" in page
    with pytest.raises(EpicError, match="has no zip"):
        epic_kit.submit(first.folder, tmp_path)
    again = {"settings": first.settings.model_dump(), "folds": 2}
    assert epic_kit.train(study, first.folder, **again).folds == ["subjects/fold_0", "subjects/fold_1"]
    with pytest.raises(EpicError, match="holdout is 'subjects' there"):
        epic_kit.train(study, first.folder, holdout="time", **again)
    with pytest.raises(EpicError, match=r"other data.*the ratings of P0"):
        epic_kit.train(study_of(frame.assign(arousal=frame.liking)), first.folder, **again)


@pytest.mark.parametrize("holdout", HOLDOUTS)
def test_windows_give_the_splits_that_training_uses(train, holdout):
    run = train(study := study_of(planted(4, 4)), holdout)
    task = epic_kit.windows(study, holdout=holdout, folds=2, fold=1, settings=run.settings.model_dump())
    assert task.windows.shape == (len(task.rows), run.settings.window, len(task.inputs))
    assert len(task.features) == len(task.labels) == len(task.rows)
    for (known, held), stored in zip(task.splits, run.outcome(task.task).held, strict=False):
        assert len(known) and not set(known) & set(held)
        assert set(task.rows.subject[held] + "/" + task.rows.stimulus[held]) == set(stored.names)
    assert task.rows.merge(task.test_rows).empty
