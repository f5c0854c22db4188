import pandas as pd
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


def test_a_recording_is_never_overwritten(data, tmp_path):
    other = data / RECORDING.replace("sub_2", "sub_10")
    before = (data / RECORDING).read_bytes()
    (link := tmp_path / "link.csv").symlink_to(data / RECORDING)
    for source, out in ((data / RECORDING, data / RECORDING), (link, data / RECORDING), (other, link)):
        with pytest.raises(EpicError, match="not an earlier export"):
            write_features(source, out)
    assert (data / RECORDING).read_bytes() == before


def test_a_broken_recording_leaves_an_earlier_export(tmp_path, epic):
    (source := tmp_path / "in.csv").write_text("time,ecg\n0,1\n10,x\n")
    (out := tmp_path / "out.csv").write_text("time,heart_rate_bpm")
    assert "in.csv, line 3" in epic("features", source, "--out", out, status=1).stderr
    assert out.read_text() == "time,heart_rate_bpm"
