import json
import shutil
import sys
import tempfile
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import polars as pl
import pytest
import wfdb
from hypothesis import given, settings
from hypothesis import strategies as st

from epic_kit import features
from epic_kit.core.errors import EpicError
from epic_kit.io import sheets
from epic_kit.io.devices import edf
from epic_kit.io.options import ReadOptions
from epic_kit.io.recording import files_of, is_recording, read_recording

NAMES = {"bvp": "PPG", "gsr": "EDA", "skt": "Temp"}
UNITS = {"bvp": "", "gsr": "uS", "skt": "degC"}
TOLERANCES = {"heart_rate_bpm": 1, "gsr_tonic_us": 0.02, "gsr_phasic_us": 0.02, "temperature_change_c_per_min": 0.03}


def body(rate_hz, bpm=70):
    """A minute of pulse, of skin conductance with one response, and of skin that warms by 0.5 °C."""
    t = np.arange(60 * rate_hz) / rate_hz
    after = (t - 30).clip(0)
    return pd.DataFrame(
        {
            "time": 1000 * t,
            "bvp": np.exp(3 * np.cos(2 * np.pi * (t * bpm / 60 + 0.05 * np.sin(t)))),
            "gsr": 5 + t / 200 + np.exp(-after / 5) - np.exp(-after),
            "skt": 32 + t / 120,
        }
    )


def as_edf(frame, rate_hz, folder, kind="Edf"):
    signal = getattr(edfio, f"{kind}Signal")
    signals = [signal(frame[s].to_numpy(), rate_hz, label=NAMES[s], physical_dimension=UNITS[s]) for s in NAMES]
    getattr(edfio, kind)(signals, annotations=[]).write(path := folder / f"rest.{kind.upper()}")
    return path


def as_wfdb(frame, rate_hz, folder):
    units, values = [unit or "NU" for unit in UNITS.values()], frame[[*NAMES]].to_numpy()
    wfdb.wrsamp("rest", rate_hz, units, [*NAMES.values()], values, fmt=["16"] * 3, write_dir=str(folder))
    return folder / "rest.hea"


def as_e4(frame, rate_hz, folder):
    (folder := folder / "e4").mkdir()
    for sensor, name in zip(NAMES, ("BVP", "EDA", "TEMP"), strict=True):
        np.savetxt(folder / f"{name}.csv", [1_600_000_000, rate_hz, *frame[sensor]], "%.6f")
    (folder / "tags.csv").touch()
    return folder


def as_e4_zip(frame, rate_hz, folder):
    return Path(shutil.make_archive(folder / "export", "zip", folder, as_e4(frame, rate_hz, folder).name))


def as_parquet(frame, rate_hz, folder):
    dated = pl.DataFrame(frame.to_dict("list")).with_columns((pl.col("time") * 1000).round().cast(pl.Datetime("us")))
    dated.write_parquet(path := folder / "rest[1].parquet")
    return path


def as_shimmer(frame, rate_hz, folder):
    names = ("Timestamp_Unix", "PPG_A13", "GSR_Skin_Resistance", "Skin_Temperature", "Temperature_BMP280")
    rows = frame.assign(time=frame.time + 1.6e12, gsr=1000 / frame.gsr, air=21, end="")
    head = '"sep=\t"\n' + "".join(f"Hand_{name}_CAL\t" for name in names) + "\nms\tmV\tkOhms\tDegrees Celsius\tC\t\n"
    (path := folder / "shimmer.csv").write_text(head + rows.to_csv(sep="\t", index=False, header=False))
    return path


def as_opensignals(frame, rate_hz, folder):
    device = {"device": "bitalino_rev", "sampling rate": rate_hz, "sensor": ["BVP", "EDABITREV", "TMP"]}
    device |= {
        "label": ["A1", "A2", "A3"],
        "column": ["nSeq", "I1", "A1", "A2", "A3"],
        "resolution": [4, 1, 20, 20, 20],
    }
    volts = [frame.bvp / 10, frame.gsr * 0.132, frame.skt / 100 + 0.5]
    rows = np.column_stack([frame.index % 16, 0 * frame.index, *(np.rint(v / 3.3 * 2**20) for v in volts)])
    head = f"OpenSignals Text File Format\n{json.dumps({'20:16': device})}\nEndOfHeader"
    np.savetxt(path := folder / "rest.txt", rows, "%d", "\t", header=head)
    return path


FORMATS = {
    "EDF": as_edf,
    "BDF": lambda *given: as_edf(*given, "Bdf"),
    "WFDB": as_wfdb,
    "E4": as_e4,
    "E4 zip": as_e4_zip,
    "Parquet": as_parquet,
    "Shimmer": as_shimmer,
    "OpenSignals": as_opensignals,
}


def assert_same_tracks(tracks, expected):
    assert list(tracks) == list(expected) and len(tracks) == len(expected)
    for name, tolerance in TOLERANCES.items():
        assert expected[name][25:-25].notna().all()
        np.testing.assert_allclose(tracks[name][25:-25], expected[name][25:-25], atol=tolerance, err_msg=name)


@pytest.mark.parametrize("kind", FORMATS)
@settings(derandomize=True, database=None, deadline=None, max_examples=3)
@given(rate_hz=st.sampled_from([64, 50, 125]), bpm=st.integers(50, 120))
def test_a_change_of_format_or_rate_leaves_the_tracks_the_same(kind, rate_hz, bpm):
    with tempfile.TemporaryDirectory() as folder:
        path = FORMATS[kind](body(rate_hz, bpm), rate_hz, Path(folder))
        assert is_recording(path)
        assert_same_tracks(tracks := features(str(path)), features(body(100, bpm)))
    assert tracks.heart_rate_bpm.median() == pytest.approx(bpm, rel=0.03)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    gsr=st.sampled_from([("nS", lambda us: 1000 * us), ("kΩ", lambda us: 1000 / us), ("S", lambda us: us / 1e6)]),
    skt=st.sampled_from([("°F", lambda c: 1.8 * c + 32), ("K", lambda c: c + 273.15)]),
    time=st.sampled_from([("s", 1e-3), ("ms", 1), ("us", 1e3), ("min", 1 / 6e4)]),
    start_ms=st.floats(-1e5, 2e12),
    in_names=st.booleans(),
)
def test_a_change_of_unit_or_start_leaves_the_tracks_the_same(gsr, skt, time, start_ms, in_names):
    frame = body(100)
    changed = frame.assign(time=(frame.time + start_ms) * time[1], gsr=gsr[1](frame.gsr), skt=skt[1](frame.skt))
    units = {"gsr": gsr[0], "skt": skt[0]}
    if in_names:
        tracks = features(changed.rename(columns={n: f"{n} [{u}]" for n, u in (units | {"time": time[0]}).items()}))
    else:
        tracks = features(changed, units=units, time_unit=time[0])
    assert_same_tracks(tracks, features(frame))
    assert tracks.time[0] == pytest.approx(start_ms, abs=0.01)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_gives_a_message(kind, tmp_path):
    path = FORMATS[kind](body(50), 50, tmp_path)
    content = (victim := files_of(path)[-1]).read_bytes()
    for damaged in (b"", bytes(range(256)) * 9, content[:300] + b"x;\t," * 9):
        victim.write_bytes(damaged)
        with pytest.raises(EpicError, match=path.stem.replace("[", r"\[")):
            read_recording(path)


def test_each_sensor_keeps_its_rate_and_start(tmp_path):
    folder = as_e4(body(64), 64, tmp_path)
    (folder / "EDA.csv").write_text("2020-09-13 12:26:50\n4.0\n" + "0.05\n0.06\n" * 20)
    signals = read_recording(folder).signals
    assert [(s.start_ms - 1.6e12, s.rate_hz) for (s,) in signals.values()] == [(0, 64), (10_000, 4), (0, 64)]
    assert list(read_recording(folder / "EDA.csv").signals) == ["gsr"]


def test_an_edf_with_a_pause_keeps_it_however_it_is_cut_into_blocks(tmp_path, monkeypatch):
    content = (path := as_edf(frame := body(50), 50, tmp_path)).read_bytes().replace(b"EDF+C", b"EDF+D")
    for second in range(40, 60):
        content = content.replace(b"+%d\x14\x14" % second, b"+%d\x14\x14" % (second + 30))
    path.write_bytes(content)
    monkeypatch.setattr(edf, "BLOCK_BYTES", 2500)
    before, after = read_recording(path).signals["gsr"]
    assert (before.end_ms, after.start_ms) == (39_980, 70_000)
    np.testing.assert_allclose(np.r_[before.values, after.values], frame.gsr, atol=1e-4)


def test_samples_that_opensignals_lost_are_a_gap(tmp_path):
    (signal,) = read_recording(as_opensignals(body(50).drop(range(100, 110)), 50, tmp_path)).signals["gsr"]
    assert (len(signal.values), np.flatnonzero(np.isnan(signal.values)).tolist()) == (3000, [*range(100, 110)])


def test_a_record_is_all_its_files_and_may_be_named_by_any(tmp_path):
    header = as_wfdb(body(50), 50, tmp_path)
    assert files_of(header) == files_of(tmp_path / "rest") == [header, tmp_path / "rest.dat"]
    assert not is_recording(tmp_path / "rest.dat") and not is_recording(tmp_path)
    assert read_recording(tmp_path / "rest.dat", ReadOptions.of(channels="temp")).signals["skt"][0].rate_hz == 50


def test_a_record_of_several_segments_is_one_recording(tmp_path):
    as_wfdb(body(50), 50, tmp_path)
    layout = "".join(f"~ 0 1/{unit or 'NU'} 16 0 0 0 0 {NAMES[sensor]}\n" for sensor, unit in UNITS.items())
    (tmp_path / "layout.hea").write_text("layout 3 50 0\n" + layout)
    (path := tmp_path / "day.hea").write_text("day/4 3 50 6500\nlayout 0\nrest 3000\n~ 500\nrest 3000\n")
    (signal,) = read_recording(path).signals["gsr"]
    assert (len(signal.values), np.isnan(signal.values).sum(), signal.unit) == (6500, 500, "µS")
    assert {file.name for file in files_of(path)} == {"day.hea", "layout.hea", "rest.hea", "rest.dat"}


@pytest.mark.parametrize(("name", "module"), [("rest.hea", "wfdb"), ("rest.acq", "bioread.reader")])
def test_a_missing_library_names_the_extra(name, module, tmp_path, monkeypatch):
    (tmp_path / name).write_text("x")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(EpicError, match=r"epic-kit\[devices\]"):
        features(tmp_path / name)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_past_the_limit_is_refused(kind, tmp_path, monkeypatch):
    path = FORMATS[kind](body(50), 50, tmp_path)
    monkeypatch.setattr(sheets, "MOST_BYTES", 10_000)
    with pytest.raises(EpicError, match="the limit is"):
        features(path)


@pytest.mark.parametrize(
    ("name", "options", "medians"),
    [
        ("devices/empatica_e4", {}, {"gsr_tonic_us": 0.086}),
        ("devices/biopac.acq", {"sensors": {"gsr": "EDA - GSR100C"}}, {"heart_rate_bpm": 67, "gsr_tonic_us": 3.7}),
        ("devices/wfdb/a103l.hea", {}, {"heart_rate_bpm": 127}),
        ("devices/shimmer.csv", {}, {"gsr_tonic_us": 2.46}),
        ("devices/no_time_column_100hz.csv", {"rate_hz": 100}, {"heart_rate_bpm": 61, "gsr_tonic_us": 14.3}),
        ("devices/opensignals.txt", {}, {"heart_rate_bpm": 74}),
        ("faults/bvp_arrival_stamps.csv", {}, {"heart_rate_bpm": 69.7}),
        ("faults/gsr_time_in_seconds_4hz.csv", {"time_unit": "s"}, {"time": 87.5 * 30_000}),
    ],
)
def test_real_exports_give_their_values(real_data, name, options, medians):
    assert features(real_data / name, **options)[[*medians]].median().to_dict() == pytest.approx(medians, rel=0.02)


def test_real_exports_that_need_care(real_data):
    with pytest.raises(EpicError, match=r"more than one channel could be gsr.*--sensor"):
        features(real_data / "devices/biopac.acq")
    assert list(read_recording(real_data / "devices/shimmer.csv").signals) == ["gsr"]  # its temperature is the air's
    (ecg,) = read_recording(real_data / "devices/faros.EDF").signals["ecg"]
    assert (ecg.rate_hz, len(ecg.values), ecg.unit) == (500, 39_000, "mV")
    for name in ("mixed_rates", "units_in_header"):
        tracks, clean = (features(real_data / f"faults/{each}.csv") for each in (name, "clean"))
        pd.testing.assert_series_equal(tracks.median(), clean.median(), rtol=0.03, atol=0.03)
