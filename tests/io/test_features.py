import numpy as np
import pandas as pd
import polars as pl
import pytest

from epic_kit.core.errors import EpicError
from epic_kit.io.tracks import features, write_features

RECORDING = "scenario_1/train/physiology/sub_2_vid_3.csv"


def test_the_command_writes_the_tracks_in_physical_units(data, epic, tmp_path):
    epic("features", data / RECORDING, "--out", out := tmp_path / "new" / "tracks.csv")
    written = pd.read_csv(out)
    pd.testing.assert_frame_equal(written, features(data / RECORDING), check_dtype=False)
    assert written.time.tolist()[:3] == [0, 200, 400]
    assert written.gsr_tonic_us.median() == pytest.approx(pd.read_csv(data / RECORDING).gsr.median(), abs=0.5)


def test_the_command_takes_what_the_file_does_not_say_and_draws_it(epic, tmp_path):
    frame = pd.DataFrame({"Channel 3": 200 + np.sin(np.arange(100) / 9), "temp": 32, "marker": 0})
    frame.to_csv(source := tmp_path / "in.csv", index=False)
    options = ("--rate", 4, "--sensor", "eda=Channel 3", "--unit", "gsr=kohm", "--channels", "eda")
    told = epic("features", source, *options, "--out", tmp_path / "out.csv", "--plot", tmp_path / "out.png").stderr
    assert "gsr from 'Channel 3' (4 Hz, kohm)" in told and "Ignored 'temp', 'marker'" in told
    assert pd.read_csv(tmp_path / "out.csv").gsr_tonic_us.median() == pytest.approx(5, abs=0.05)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_a_sensor_that_gives_only_gaps_is_named(epic, tmp_path):
    wave = np.sin(np.arange(240) / 20)
    pd.DataFrame({"EDA (uS)": 5000 + wave, "temp": 32 + wave / 10}).to_csv(source := tmp_path / "in.csv", index=False)
    told = epic("features", source, "--rate", 4, "--out", tmp_path / "out.csv").stderr
    assert "gsr is 100% gap" in told and "skt is" not in told


def test_data_frames_give_what_their_file_does(data):
    frame, expected = pd.read_csv(data / RECORDING), features(data / RECORDING)
    bare = frame.drop(columns="time")
    for given in (
        frame,
        frame.astype(str),
        frame.convert_dtypes().set_index("time"),
        bare.set_index(pd.to_timedelta(frame.time.to_numpy(), "ms")),
        bare.set_index(pd.to_datetime(frame.time.to_numpy(), unit="ms", utc=True).tz_convert("Asia/Tokyo")),
        pl.read_csv(data / RECORDING),
    ):
        pd.testing.assert_frame_equal(features(given), expected)
    pd.testing.assert_frame_equal(features(bare.to_dict("list"), rate_hz=20), expected)


def test_the_epic_layout_is_always_in_milliseconds(data, tmp_path):
    for path in (data / RECORDING, elsewhere := tmp_path / "sub_2_vid_3.csv"):
        pd.DataFrame({"time": np.arange(3001), "gsr": 5 + np.arange(3001) / 9000}).to_csv(path, index=False)
    assert features(data / RECORDING).time.max() == 3000
    with pytest.raises(EpicError, match="--time-unit"):
        features(elsewhere)


def test_every_fault_of_the_user_is_an_epic_error(data):
    frame = pd.read_csv(data / RECORDING)
    for source, options, message in (
        (data, {}, "it is a folder"),
        (data / "absent.csv", {}, "cannot be read"),
        (data / "absent.edf", {}, "cannot be read"),
        (np.zeros(9), {}, "Expected a path, a data frame"),
        (frame[:0], {}, "empty"),
        (frame.drop(columns="time"), {}, "--rate"),
        (frame.assign(gsr="x"), {}, "in row 0, .* gsr holds the text 'x'"),
        (frame, {"rate_hz": 0}, "sampling rate"),
        (frame, {"time_unit": "weeks"}, "Unknown time unit"),
        (frame, {"units": {"eeg": "uV"}}, "Unknown sensor"),
        (frame, {"plot": data / RECORDING}, "must end in .png"),
    ):
        with pytest.raises(EpicError, match=message):
            features(source, **options)


def test_an_input_is_never_replaced_and_another_file_only_by_force(data, tmp_path):
    other = data / RECORDING.replace("sub_2", "sub_10")
    before = (data / RECORDING).read_bytes()
    (link := tmp_path / "link.csv").symlink_to(data / RECORDING)
    for source, out in ((data / RECORDING, data / RECORDING), (link, data / RECORDING), (data / RECORDING, link)):
        with pytest.raises(EpicError, match="is an input"):
            write_features(source, out, force=True)
    with pytest.raises(EpicError, match="--force"):
        write_features(other, link)
    assert (data / RECORDING).read_bytes() == before
    write_features(link, other, force=True)
    write_features(link, other)
    assert other.read_text().startswith("time,gsr_tonic_us")


def test_a_broken_recording_leaves_an_earlier_export(tmp_path, epic):
    (source := tmp_path / "in.csv").write_text("time,ecg\n0,1\n10,x\n")
    (out := tmp_path / "out.csv").write_text("time,heart_rate_bpm")
    assert "in.csv, line 3" in epic("features", source, "--out", out, "--force", status=1).stderr
    assert out.read_text() == "time,heart_rate_bpm"
