import tracemalloc

import numpy as np
import pandas as pd
import pytest

from epic_kit.core.errors import EpicError
from epic_kit.io import clock
from epic_kit.io.columns import read_columns
from epic_kit.io.options import ReadOptions
from epic_kit.io.recording import read_recording

TRUE_MS = np.arange(135 * 120) * 1000 / 135
PACKET = np.arange(len(TRUE_MS)) // 18
LATE_MS = np.random.default_rng(0).exponential(25, PACKET[-1] + 1)
ARRIVAL_MS = np.maximum.accumulate(TRUE_MS[::18] + LATE_MS - LATE_MS[0])[PACKET]
STAMPS = {
    "one stamp a packet": TRUE_MS[::18][PACKET],
    "a millisecond apart": TRUE_MS[::18][PACKET] + np.arange(len(TRUE_MS)) % 18,
    "late packets": ARRIVAL_MS,
    "a stall": TRUE_MS[::18][np.where((PACKET > 400) & (PACKET < 425), 425, PACKET)],
    "whole seconds": TRUE_MS // 1000 * 1000,
    "ticks of 16 ms": TRUE_MS // 15.625 * 15.625,
}


def read(**columns):
    return read_recording(pd.DataFrame(columns), ReadOptions(time_unit="ms")).signals


@pytest.mark.parametrize("kind", STAMPS)
def test_stamps_in_bursts_give_each_sample_its_true_time(kind):
    (signal,) = read(time=STAMPS[kind], bvp=TRUE_MS)["bvp"]
    assert signal.rate_hz == 135
    assert np.abs(signal.values - signal.time_ms).max() < 15


@pytest.mark.parametrize("kind", ["one stamp a packet", "a millisecond apart", "late packets"])
def test_lost_packets_are_a_gap_and_shift_nothing(kind):
    kept = ~np.isin(PACKET, [200, 201, *range(500, 560)])
    (signal,) = read(time=STAMPS[kind][kept], bvp=TRUE_MS[kept])["bvp"]
    assert np.nanquantile(np.abs(signal.values - signal.time_ms), 0.99) < 15
    assert np.isnan(signal.values).sum() == pytest.approx((~kept).sum(), abs=25)


def test_frequent_losses_under_true_stamps_are_not_taken_for_bursts():
    kept = np.arange(len(TRUE_MS)) % 135 < 120
    (signal,) = read(time=TRUE_MS[kept], bvp=TRUE_MS[kept])["bvp"]
    assert signal.rate_hz == 135 and np.nanmax(np.abs(signal.values - signal.time_ms)) < 0.1


@pytest.mark.parametrize("rates_hz", [(100, 25), (100, 64), (256, 4), (64, 1)])
def test_an_outer_join_leaves_each_sensor_its_own_clock(rates_hz):
    clocks = [
        start + np.arange(30 * rate_hz) * 1000 / rate_hz for start, rate_hz in zip((0, 503), rates_hz, strict=True)
    ]
    parts = [pd.Series(time_ms, time_ms, name=name) for name, time_ms in zip(("ecg", "rsp"), clocks, strict=True)]
    signals = read_recording(pd.concat(parts, axis=1).sort_index().rename_axis("time_ms")).signals
    for (signal,), time_ms, rate_hz in zip(signals.values(), clocks, rates_hz, strict=True):
        assert (signal.start_ms, signal.rate_hz) == (time_ms[0], rate_hz)
        np.testing.assert_allclose(signal.values, time_ms, rtol=1e-6)


def test_a_long_pause_takes_no_memory():
    time_ms = np.r_[np.arange(20_000), 15 * 3.6e6 + np.arange(20_000)]
    tracemalloc.start()
    before, after = read(time=time_ms, ecg=np.sin(time_ms / 99))["ecg"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (before.end_ms, after.start_ms, len(after.values)) == (19_999, 15 * 3.6e6, 20_000)
    assert peak < 10e6


def test_blocks_leave_no_seams(monkeypatch):
    time_ms = np.delete(TRUE_MS + np.random.default_rng(1).uniform(0, 3, len(TRUE_MS)), range(990, 1100))
    (whole,) = read(time=time_ms, bvp=np.sin(time_ms / 99))["bvp"]
    monkeypatch.setattr(clock, "BLOCK_ROWS", 1000)
    np.testing.assert_allclose(read(time=time_ms, bvp=np.sin(time_ms / 99))["bvp"][0].values, whole.values, atol=1e-6)


def test_ratings_keep_their_ids_as_text_and_their_lines(tmp_path):
    text = "Ratings\nSubject;Start (s);Valence\n007;1,5;3,25\n\n;;\nMüller;2;\n"
    for encoding in ("utf-8", "cp1252", "utf-16"):
        (path := tmp_path / "ratings.csv").write_text(text, encoding)
        table = read_columns(path, numbers=["valence", "absent"], texts=["subject"], times=["start"])
        assert (table.texts["subject"].tolist(), table.times_ms["start"].tolist()) == (["007", "Müller"], [1500, 2000])
        np.testing.assert_equal(table.numbers, {"valence": [3.25, np.nan]})
        assert str(table.fault(1, "why.")).endswith("line 6: why.")


def test_a_row_without_numbers_is_neither_a_header_nor_units(tmp_path):
    (path := tmp_path / "ratings.csv").write_text(
        "subject,stimulus,valence\nA,NA,NA\nA,rest,2\nA,breathing,\nB,rest,3\n"
    )
    table = read_columns(path, numbers=["valence"], texts=["stimulus"])
    assert table.texts["stimulus"].tolist() == ["NA", "rest", "breathing", "rest"]


@pytest.mark.parametrize(("step", "step_ms"), [(50, 50), (0.5, 500), (1, None), (2, None)])
def test_the_unit_of_ratings_times_is_evident_or_asked_for(step, step_ms):
    frame = pd.DataFrame({"time": np.arange(300) * step})
    if step_ms:
        assert read_columns(frame, times=["time"]).times_ms["time"][1] == step_ms
    else:
        with pytest.raises(EpicError, match=r"seconds or in milliseconds.*time_unit"):
            read_columns(frame, times=["time"])
