import shutil

import numpy as np
import pandas as pd
import pytest

import epic_kit
from epic_kit import EpicError


@pytest.fixture
def recordings(simulated):
    return sorted((simulated / "data/scenario_1/train/physiology").iterdir())[:2]


@pytest.mark.parametrize("rows", [2, 37, 4996])
def test_any_length_gets_20_hz_ratings_and_their_spread(trained, recordings, tmp_path, rows):
    recording = pd.read_csv(recordings[0])[100:][:rows]
    recording.to_csv(path := tmp_path / "mine.csv", index=False)
    result = epic_kit.predict(path, trained, tmp_path / "out")
    written = pd.read_csv(tmp_path / "out/mine.csv")
    assert written.columns.tolist() == ["time", "valence", "arousal", "valence_sd", "arousal_sd", "gap"]
    assert written.time.tolist() == recording.time[::5].tolist()
    assert written[["valence", "arousal"]].stack().between(0.5, 9.5).all()
    assert (result.frames[path].valence_sd > 0).all()
    assert result.members == 24
    assert f"{result.validation_rmse:.3f}" in " ".join(result.notes)
    assert "only recording" in result.notes[-1]


def test_one_subjects_files_are_scaled_together(trained, recordings, tmp_path):
    renamed = [shutil.copy(path, tmp_path / f"{n}.csv") for n, path in enumerate(recordings)]
    by_id, together, apart = (
        next(iter(result.frames.values())).valence
        for result in (
            epic_kit.predict(recordings, trained),
            epic_kit.predict(renamed, trained, same_subject=True),
            epic_kit.predict(renamed, trained),
        )
    )
    np.testing.assert_array_equal(by_id, together)
    assert not np.array_equal(by_id, apart)


def test_it_overwrites_only_its_own_files(trained, recordings, tmp_path):
    path = shutil.copy(recordings[0], tmp_path / "mine.csv")
    with pytest.raises(EpicError, match="is an input"):
        epic_kit.predict(path, trained, tmp_path)
    assert path.read_bytes() == recordings[0].read_bytes()
    with pytest.raises(EpicError, match="2 recordings are named mine"):
        epic_kit.predict([path, tmp_path / "other/mine.csv"], trained, tmp_path / "out")
    for _ in range(2):
        epic_kit.predict(path, trained, tmp_path / "out")


def test_a_missing_sensor_is_named_with_what_it_costs(trained, recordings):
    frame = pd.read_csv(recordings[0])
    whole, partial = (epic_kit.predict(each, trained) for each in (frame, frame[["time", "skt"]]))
    assert partial.validation_rmse > whole.validation_rmse
    assert f"Without those, the RMSE in validation is {partial.validation_rmse:.3f}" in partial.notes[1]
    assert "heart_rate" in partial.notes[1]


def test_a_recording_without_any_signal_is_refused(trained, recordings, tmp_path):
    frame = pd.read_csv(recordings[0])
    frame.assign(**dict.fromkeys(frame.columns[1:], 1.0)).to_csv(tmp_path / "mine.csv", index=False)
    with pytest.raises(EpicError, match="nothing to predict from"):
        epic_kit.predict(tmp_path / "mine.csv", trained)
