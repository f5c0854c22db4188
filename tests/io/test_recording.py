import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epic_kit.core.constants import DIMENSIONS, SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording, Series
from epic_kit.io import sheets, table
from epic_kit.io.annotations import template_times, training_labels, true_labels
from epic_kit.io.options import ReadOptions
from epic_kit.io.recording import as_inputs, read_recording, read_session
from epic_kit.io.table import read_table, read_tables

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)

FRAME = pd.DataFrame({"time": np.arange(200) * 10, "gsr": np.arange(200) / 8 + 3, "emg_zygo": -np.arange(200) / 4})
CLEAN = FRAME.to_csv(index=False, float_format="%.3f", lineterminator="\n")


def header(text):
    return CLEAN.replace("time,gsr,emg_zygo", text)


def line(number, text):
    lines = CLEAN.split("\n")
    lines[number - 1] = text
    return "\n".join(lines)


def session(text, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "my.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_session(path, ReadOptions.of(**options))


def parse(text, channels=(), **options):
    """A recording whose sensors share one clock."""
    signals = {
        name: signal for name, (signal,) in session(text, channels=channels, **options).recording.signals.items()
    }
    ((start_ms, rate_hz),) = {(signal.start_ms, signal.rate_hz) for signal in signals.values()}
    return Series(start_ms, rate_hz, tuple(signals), np.column_stack([signal.values for signal in signals.values()]))


def timed(times, name="time", **form):
    return FRAME.assign(time=times).rename(columns={"time": name}).to_csv(index=False, **form)


def as_r_writes(separator):
    rows = [f'"{number}",{row}' for number, row in enumerate(CLEAN.split()[1:], 1)]
    return "\n".join(['"time","gsr","emg.zygo"', *rows, ""]).replace(",", separator)


def ratings(content):
    return read_table(content, "my.csv", DIMENSIONS)


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "column order": FRAME[["emg_zygo", "time", "gsr"]].to_csv(index=False),
    "case and padding": header(" Time , GSR,EMG Zygo  "),
    "padded cells": CLEAN.replace(",", " , "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "index column": FRAME.to_csv(),
    "text column": FRAME.assign(note='a, "b"\nc').to_csv(index=False),
    "text column in another encoding": FRAME.assign(café="é").to_csv(index=False).encode("cp1252"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("zygo,", "zygo"),
    "empty lines": "\n" + CLEAN.replace("\n50,", "\n\n  \n50,") + "\n\n",
    "empty rows": CLEAN.replace("\n50,", "\n,,\n50,") + ",,\n",
    "times with decimals": FRAME.astype(float).to_csv(index=False),
    "daqtime and eda": header("daqtime,eda,emg_zygo"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "title": "ECG and EDA, session 4\n\n" + CLEAN,
    "facts above": "Time,12:00:00\nSubject,4\nChannels,EDA,zygo\nRate,100\n100\n" + CLEAN,
    "comments": "# time, gsr\n# in ms\n" + CLEAN.replace("\n50,", "\n# pause, then, more\n50,") + "#end\n",
    "header as a comment": "# " + CLEAN,
    "sep line": "sep=;\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
    "row of units": timed(FRAME.time / 1000).replace("zygo\n", "zygo\ns,uS,uV\n"),
    "units in names": timed(FRAME.time / 1000).replace("time,gsr,emg_zygo", "Time (s),EDA [µS],Zygomaticus/µV"),
    "units as suffixes": timed(FRAME.time * 1000).replace("time,gsr", "timestamp_us,eda_uS"),
    "units as R mangles them": timed(FRAME.time / 1000).replace("time,gsr", "Time..s.,EDA..µS."),
    "Windows' encoding": header("time,EDA (µS),emg_zygo").encode("cp1252"),
    "UTF-16": header("time,EDA (µS),emg_zygo").replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "R's write.table": as_r_writes(" "),
    "R's write.table with tabs": as_r_writes("\t"),
    "aligned with spaces": FRAME.to_string(index=False),
    "a logger's names": header("lsl_timestamp,GSR Conductance CAL (µSiemens),emg_zygo"),
    "mhos": header("time,EDA umho,emg_zygo"),
    "bars": CLEAN.replace(",", "|"),
    "a derived column beside": FRAME.assign(gsr_tonic=1, room_temp=21, ecg_rate=60).to_csv(index=False),
    "seconds, which no other unit fits": timed(FRAME.time / 1000),
    "time of day": timed([f"0:00:{time / 1000:06.3f}" for time in FRAME.time]),
    "minutes and seconds": timed([f"00:{time / 1000:05.2f}" for time in FRAME.time]),
    "durations": timed(pd.to_timedelta(FRAME.time, "ms")),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block_bytes", [700, sheets.BLOCK_BYTES])
def test_files_as_people_have_them_read_the_same(form, block_bytes, monkeypatch):
    monkeypatch.setattr(sheets, "BLOCK_BYTES", block_bytes)
    series = parse(FORMS[form])
    assert (series.start_ms, series.rate_hz, series.names) == (0, 100, ("gsr", "emg_zygo"))
    np.testing.assert_array_equal(series.values, FRAME[["gsr", "emg_zygo"]])


FAULTS = {
    "no header": (CLEAN.split("\n", 1)[1], "line 1: no ecg or .* 'column 1', 'column 2'.* --sensor"),
    "no sensor": (header("time,a,b"), "line 1: no ecg or bvp"),
    "no times": (header("x,gsr,b"), "line 1: no time column.* --rate"),
    "twin columns": (header("time,gsr,EDA"), "line 1: more than one column could be gsr.* --sensor gsr='EDA'"),
    "numbered twins": (header("time,ECG1,ECG2"), "line 1: more than one column could be ecg"),
    "twins of one name": (header("time,ecg,ecg"), "line 1: .* --sensor ecg='column 2'"),
    "seconds at 4 Hz": (timed(FRAME.index / 4), "line 3: .* 4 Hz .* seconds, or 4000 Hz .* --time-unit"),
    "seconds at 1 Hz": (timed(FRAME.index).replace("emg_zygo", "x"), "line 3: .* 1 Hz .* --time-unit"),
    "microseconds": (timed(FRAME.time * 1000), "line 3: .* microseconds.* --time-unit"),
    "a grouped number": (CLEAN.replace("70,3.875", '70,"3,875"'), "line 9: .*'3,875' is ambiguous.* --decimal"),
    "a bad date": (timed([f"2024-02-30 10:00:{t / 1000}" for t in FRAME.time]), "line 2: .* not a date"),
    "a date in digits": (timed(20240301140559 + FRAME.time / 1000), "line 2: .* a date in digits"),
    "a resistance": (header("time,GSR Resistance,emg_zygo"), ": 'GSR Resistance' names no unit.* --unit gsr="),
    "two people": (
        pd.concat([FRAME, FRAME + np.array([0, 4, 9])]).sort_values("time", kind="stable").to_csv(index=False),
        "line 3: time repeats, and the rows hold 2 recordings by turns",
    ),
    "binary": (b"PK\3\4\0\0", "line 1: not text"),
    "backwards": (line(9, "55,1,1"), "line 9: time runs backwards, from 60 to 55"),
    "backwards after blank lines": (line(9, "\n\n55,1,1"), "line 11: time runs backwards"),
    "thousands": (line(102, "1.000,1,1"), "line 102: .* thousands separator"),
    "repeat": (line(9, "60,1,1"), "line 9: time repeats 60"),
    "jump": (CLEAN + "1e15,1,1\n", "line 202: time jumps"),
    "no time": (line(9, ",1,1"), "line 9: the row has no time"),
    "cut between cells": (CLEAN[:-12], "line 201: the last row is truncated"),
    "cut in a number": (CLEAN[:-3], "line 201: the last row is truncated"),
    "cut after a separator": (CLEAN[:-8], "line 201: the last row is truncated"),
    "cut in the index": (FRAME.to_csv() + "20", "line 202: the last row is truncated"),
    "short row": (line(9, "70,1"), "line 9: the row is short"),
    "long row": (line(9, "70,1,5,2"), "line 9: the row has 4 cells"),
    "text": (line(9, "70,loose,1"), "line 9: gsr holds the text 'loose'"),
    "infinite": (line(9, "70,1,-inf"), "line 9: emg_zygo is -inf"),
    "two decimal marks": (
        FRAME.to_csv(index=False, sep=";", decimal=",").replace("70;3,875", "70;3.875"),
        "line 9: gsr mixes points and commas",
    ),
    "empty": ("", ": the file is empty"),
    "header alone": ("time,gsr\n\n", "line 1: the file is empty below"),
    "one row": ("time,gsr\n0,1\n", "line 2: the file has one row"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("block_bytes", [300, sheets.BLOCK_BYTES])
def test_a_fault_names_file_line_and_cause(fault, block_bytes, monkeypatch):
    monkeypatch.setattr(sheets, "BLOCK_BYTES", block_bytes)
    text, message = FAULTS[fault]
    with pytest.raises(EpicError, match=f"my.csv(, )?{message}"):
        parse(text)


MIDNIGHT_MS = 1_711_929_600_000  # between 31 March and 1 April 2024
DATES = pd.Series(pd.to_datetime(MIDNIGHT_MS - 1000 + FRAME.time, unit="ms"))


@pytest.mark.parametrize(
    "text",
    [
        timed(DATES, "timestamp"),
        timed(DATES, ""),
        timed(DATES.map(pd.Timestamp.isoformat) + "Z", "datetime"),
        timed(DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")),
        timed(DATES.dt.strftime("%d.%m.%Y %H:%M:%S,%f"), sep=";"),
        timed(DATES.dt.strftime("%m/%d/%Y %I:%M:%S.%f %p")),
        timed(DATES.dt.strftime("%d %b %Y %H:%M:%S.%f")),
        *(timed((MIDNIGHT_MS - 1000 + FRAME.time) * scale, "timestamp") for scale in (1e-3, 1, 1000, 10**6)),
    ],
    ids=lambda text: text.split("\n")[1][:32],
)
def test_dates_and_epoch_numbers_give_ms_since_1970(text):
    series = parse(text)
    assert (series.start_ms, series.rate_hz) == (pytest.approx(MIDNIGHT_MS - 1000, abs=0.01), 100)
    np.testing.assert_array_equal(series["gsr"], FRAME.gsr)


def test_times_without_a_certain_date_count_from_midnight():
    assert parse(timed(DATES.dt.strftime("%H:%M:%S.%f"))).end_ms == 86_400_990
    assert parse(timed([f"01/02/2024 10:00:{time / 1000}" for time in FRAME.time])).start_ms == 36_000_000


def test_options_say_what_the_file_does_not():
    assert parse(timed(FRAME.index / 4), time_unit="s").rate_hz == parse(timed(FRAME.index / 4), rate_hz=4).rate_hz == 4
    assert parse(timed(FRAME.index), rate_hz=51.2).rate_hz == 51.2
    assert parse(timed(MIDNIGHT_MS), rate_hz=50).end_ms == MIDNIGHT_MS + 199 * 20
    assert parse(header("x,gsr,b"), rate_hz=999).rate_hz == 999
    assert parse(header("clock,A,B"), sensors={"time": "clock", "eda": "a"})["gsr"].tolist() == FRAME.gsr.tolist()
    assert parse("1.5\n3\n", sensors="ecg=column 1", rate_hz=100)["ecg"].tolist() == [1.5, 3]
    assert parse(CLEAN, units={"gsr": "kohm"})["gsr"][8] == 250
    with pytest.raises(EpicError, match="does not fit --rate 250"):
        parse(CLEAN, rate_hz=250)
    with pytest.raises(EpicError, match="no 'C' column"):
        parse(CLEAN, sensors={"ecg": "C"})


def test_without_times_an_empty_row_is_a_missing_sample():
    assert np.isnan(parse("ecg,rsp\n1,2\n,\n\n3,4\n", rate_hz=100)["ecg"]).tolist() == [False, True, False]
    with pytest.raises(EpicError, match="line 3: a blank line in a lone column"):
        parse("ecg\n1\n\n3\n", rate_hz=100)


@pytest.mark.parametrize(("separator", "cell"), [(",", '"1,005"'), ("\t", "1,005"), (";", "1.005")])
def test_a_mark_that_may_stand_between_thousands_is_asked_about(separator, cell):
    text = "time|bvp\n0|997\n10|998\n20|999\n30|?\n".replace("|", separator).replace("?", cell)
    with pytest.raises(EpicError, match=r"line 5: bvp .*1005.* --decimal"):
        parse(text)
    grouping, decimal = ("point", "comma") if "," in cell else ("comma", "point")
    assert parse(text, decimal=grouping)["bvp"][3] == 1005
    assert parse(text, decimal=decimal)["bvp"][3] == pytest.approx(1.005)


@pytest.mark.parametrize("cell", ["1,005.5", "1.005,5", "1 005,5", "1'005.5"])
def test_thousands_beside_a_decimal_mark_are_clear(cell):
    assert parse(f"time;bvp\n0;998\n10;{cell}\n")["bvp"].tolist() == [998, 1005.5]


def test_it_tells_what_was_read_and_what_was_ignored():
    assert session(header("Time (ms),EDA [nS],pupil")).notes == [
        "Read time from 'Time (ms)' (in ms), gsr from 'EDA [nS]' (100 Hz, nS).",
        "Ignored 'pupil'.",
    ]


def test_a_stimulus_column_gives_its_stretches_as_text():
    text = FRAME.assign(Video=["01"] * 50 + [""] * 50 + ["Käse"] * 100).to_csv(index=False)
    assert session(text, stimulus_column="video").stimuli == [("01", 0, 490), ("", 500, 990), ("Käse", 1000, 1990)]


def test_channels_select_and_must_be_there():
    assert parse(line(9, "70,1,loose"), ("gsr",)).names == ("gsr",)
    assert parse(CLEAN, ("zygo", "EDA")).names == ("gsr", "emg_zygo")
    with pytest.raises(EpicError, match="line 1: no ecg column"):
        parse(CLEAN, ("ecg", "gsr"))


@pytest.mark.parametrize("empty", ["", "NaN", "NA", "#N/A"])
def test_an_empty_cell_is_a_gap_of_one_sample(empty):
    assert np.argwhere(np.isnan(parse(line(9, f"70,{empty},1")).values)).tolist() == [[7, 0]]


def test_a_hole_in_time_is_a_gap_but_a_dropped_sample_is_bridged():
    series = parse(FRAME.drop([20, *range(50, 120)]).to_csv(index=False))
    assert series.rate_hz == 100
    np.testing.assert_allclose(series["gsr"], FRAME.gsr.mask((FRAME.index >= 50) & (FRAME.index < 120)))


def test_raw_inputs_are_at_1_khz_without_aliasing():
    slow = as_inputs(Recording.of(parse(CLEAN)), "raw")
    assert (slow.rate_hz, len(slow)) == (1000, 1991)
    np.testing.assert_allclose(slow["gsr"], 3 + np.arange(1991) / 80, rtol=1e-6)
    hum = np.cos(2 * np.pi * np.arange(5001) / 5)[:, None]  # 1 kHz, which plain picking would turn into a constant
    assert np.abs(as_inputs(Recording.of(Series(0, 5000, ("ecg",), hum)), "raw").values[1:-1]).max() < 1e-6


@seeded
@given(
    seed=st.integers(0, 2**32),
    names=st.lists(st.sampled_from(SENSORS), min_size=1, unique=True),
    rows=st.sampled_from([2, 3, 50, 2500]),
    rate_hz=st.sampled_from([4, 20, 100, 256, 1000]),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    index=st.booleans(),
)
def test_what_pandas_writes_is_read_back(seed, names, rows, rate_hz, dialect, ending, index):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(30, 3, (rows, len(names))).round(3), columns=names)
    frame.insert(rng.integers(len(names) + 1), "time", 777 + np.arange(rows) * 1000 / rate_hz)
    series = parse(frame.to_csv(sep=dialect[0], decimal=dialect[1], lineterminator=ending, index=index), time_unit="ms")
    assert (series.start_ms, series.rate_hz) == (777, rate_hz)
    np.testing.assert_array_equal(series.values, frame[[s for s in SENSORS if s in names]].to_numpy(np.float32))


@seeded
@given(at=st.integers(0, 400), drop=st.integers(0, 12), junk=st.text(',;\t"\n\r .-e0x\0é', max_size=4))
def test_quick_and_careful_parsing_agree_on_a_damaged_file(at, drop, junk):
    """Alone, between sound files or row by row, it gives the same numbers or the same fault, and no other error."""
    files = [(text.encode(), "my.csv") for text in (CLEAN, CLEAN[:at] + junk + CLEAN[at + drop :], CLEAN.rstrip())]

    def outcomes(*groups):
        tables = [each for group in groups for each in read_tables(group, ("gsr", "emg_zygo"))]
        return [str(t) if isinstance(t, EpicError) else repr([t.time_ms.tolist(), t.values.tolist()]) for t in tables]

    together, alone = outcomes(files), outcomes(*([file] for file in files))
    with pytest.MonkeyPatch.context() as patch:
        for module in (table, sheets):
            patch.setattr(module, "regular_cells", lambda *_: None)
        assert together == alone == outcomes(files)


@seeded
@given(
    seed=st.integers(0, 2**32),
    sensor_hz=st.sampled_from([20, 64, 250, 1000]),
    label_hz=st.sampled_from([2, 20, 30, 60]),
    start_ms=st.floats(0, 1e6),
    jitter=st.floats(0, 0.4),
)
def test_sensors_and_labels_stay_aligned_whatever_their_clocks(seed, sensor_hz, label_hz, start_ms, jitter):
    rng = np.random.default_rng(seed)

    def ramp(rate_hz, columns):
        time_ms = start_ms + (np.arange(8 * rate_hz) + rng.uniform(-jitter, jitter, 8 * rate_hz)) * 1000 / rate_hz
        return pd.DataFrame({"time": time_ms} | dict.fromkeys(columns, 1 + (time_ms - start_ms) / 1000)).to_csv()

    series = parse(ramp(sensor_hz, ["gsr"]), time_unit="ms")
    time_ms, labels = training_labels(ratings(ramp(label_hz, DIMENSIONS).encode()))
    assert series.rate_hz == pytest.approx(sensor_hz, rel=0.01)
    assert set(np.diff(time_ms)) == {50} and time_ms[0] % 50 == 0
    inner = (time_ms > start_ms + 300) & (time_ms < start_ms + 7200)
    np.testing.assert_allclose(np.interp(time_ms, series.time_ms, series["gsr"])[inner], labels[inner, 0], atol=6e-3)
    np.testing.assert_allclose(labels[inner, 1], 1 + (time_ms[inner] - start_ms) / 1000, atol=6e-3)


def test_unrated_stretches_are_left_out_of_training_but_refused_for_scoring():
    content = b"jstime,arousal,valence\n0,1,2\n50,,3\n100,4,5\n"
    time_ms, labels = training_labels(ratings(content))
    assert (time_ms.tolist(), labels.tolist()) == ([0, 100], [[2, 1], [5, 4]])
    with pytest.raises(EpicError, match="line 3: arousal is empty"):
        true_labels(ratings(content))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,5,5\n50,9.6,5", "line 3: valence is 9.6, outside the range 0.5 to 9.5"),
        ("0,5,0.4\n50,5,0", "line 2: arousal is 0.4, outside .*2 cells"),
        ("0,,\n50,,", "this is a template"),
        ("0,5,5\n1,5,5\n2,5,5", "in seconds"),
    ],
)
def test_bad_labels(rows, message):
    with pytest.raises(EpicError, match=message):
        training_labels(ratings(f"time,valence,arousal\n{rows}\n".encode()))


def test_a_templates_values_are_not_parsed():
    template = read_table(b"time,valence,arousal\n10000.0,secret,99\n10050,,\n", "my.csv")
    assert template_times(template).tolist() == [10000, 10050]


def test_cases_own_format(real_data):
    signals = read_recording(real_data / "waveforms/all_sensors_1khz_2.csv").signals
    assert [(name, s.rate_hz, s.start_ms) for name, (s,) in signals.items()] == [(name, 1000, 1.01) for name in SENSORS]
