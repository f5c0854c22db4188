import re
import shutil

import numpy as np
import pandas as pd
import polars as pl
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


def test_it_says_what_it_read_and_ignored_also_from_the_cache(trained, recordings, tmp_path, caplog):
    caplog.set_level("INFO", "epic_kit")
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for source, path in zip(recordings, paths, strict=True):
        pd.read_csv(source).rename(columns={"gsr": "Channel 3"}).assign(marker=0).to_csv(path, index=False)
    for _ in range(2):
        caplog.clear()
        epic_kit.predict(paths, trained, sensors={"gsr": "Channel 3"})
        (told,) = (message for message in caplog.messages if "Read " in message)
        assert re.search(r"a\.csv and 1 more: Read .*gsr from .Channel 3.*Ignored .marker", told)


def test_a_sensor_that_is_left_out_counts_as_missing(trained, recordings):
    frame = pd.read_csv(recordings[0])
    chosen, cut = epic_kit.predict(frame, trained, channels="eda,skt"), frame[["time", "gsr", "skt"]]
    pd.testing.assert_frame_equal(chosen.frames[0], epic_kit.predict(cut, trained).frames[0])
    assert "heart_rate" in chosen.notes[1]


def test_paths_may_be_text_and_recordings_data_frames(trained, recordings):
    by_text = epic_kit.predict(text := str(recordings[0]), str(trained)).frames
    assert text in by_text and by_text[text] is by_text[recordings[0]]
    run, frame = epic_kit.open_run(str(trained)), pd.read_csv(text)
    expected = by_text[text][["time", "valence", "arousal"]]
    pd.testing.assert_frame_equal(run.predict(frame), expected, atol=1e-4)
    untimed = run.predict(frame.drop(columns="time"), rate_hz=100)
    pd.testing.assert_frame_equal(untimed.assign(time=untimed.time + frame.time[0]), expected, atol=1e-4)


def test_any_table_is_one_recording_and_a_run_stands_for_its_folder(trained, recordings):
    run, frame = epic_kit.open_run(trained), pd.read_csv(recordings[0])
    for table in (frame.to_dict("list"), pl.read_csv(recordings[0])):
        (found,) = epic_kit.predict(table, run).frames.values()
        np.testing.assert_allclose(found.arousal, run.predict(frame).arousal, atol=1e-4)
    with pytest.raises(EpicError, match=r"^data frame 1: [^\n]*not ndarray\.$"):
        epic_kit.predict(frame.to_numpy(), run)


def test_a_recording_without_any_signal_is_refused(trained, recordings, tmp_path):
    frame = pd.read_csv(recordings[0])
    frame.assign(**dict.fromkeys(frame.columns[1:], 1.0)).to_csv(tmp_path / "mine.csv", index=False)
    with pytest.raises(EpicError, match="nothing to predict from"):
        epic_kit.predict(tmp_path / "mine.csv", trained)
