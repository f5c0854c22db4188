import errno
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from epic_kit.competition.layout import find_folds
from epic_kit.competition.load import load_folds
from epic_kit.competition.survey import survey
from epic_kit.core.errors import EpicError
from epic_kit.io import cache, store
from epic_kit.io import inputs as loading
from epic_kit.io.inputs import load_inputs
from epic_kit.io.options import ReadOptions
from epic_kit.io.recording import as_inputs, read_recording

RECORDING = "scenario_1/train/physiology/sub_2_vid_3.csv"
LABELS = "scenario_1/train/annotations/sub_2_vid_3.csv"
TEMPLATE = "scenario_1/test/annotations/sub_7_vid_3.csv"
MS = ReadOptions.of(time_unit="ms")


def load(data, inputs="tracks", channels=()):
    return load_folds(find_folds(data), inputs, channels)


def contents(folds):
    trials = [trial for fold in folds for trial in fold.train + fold.test]
    return [(t.name, t.inputs.values.tobytes(), t.time_ms.tolist(), np.asarray(t.labels).tolist()) for t in trials]


def rewrite(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


@pytest.fixture
def parsed(monkeypatch):
    """The recordings that were parsed."""
    sources, parse = [], loading.read_session
    monkeypatch.setattr(loading, "read_session", lambda *a: sources.append(a[0]) or parse(*a))
    return sources


@pytest.fixture
def settled(monkeypatch):
    """Trust the stamps of files that were written a moment ago."""
    monkeypatch.setattr(cache, "SETTLED_NS", 0)


@pytest.mark.parametrize("inputs", ["tracks", "raw"])
def test_a_fold_holds_its_files(data, inputs):
    fold = load(data, inputs)[0]
    assert ([t.subject for t in fold.train], [t.name for t in fold.test]) == (["2", "10"], ["sub_7_vid_3"])
    assert fold.sensors == ("gsr", "skt") and len(fold.digests) == 6 and RECORDING in fold.digests
    trial, direct = fold.train[0], as_inputs(read_recording(data / RECORDING, MS), inputs)
    assert (trial.inputs.names, trial.inputs.rate_hz, len(trial.inputs)) == (direct.names, direct.rate_hz, len(direct))
    np.testing.assert_array_equal(trial.inputs.values, direct.values)
    np.testing.assert_array_equal(load_inputs([data / RECORDING], inputs, MS)[0].inputs.values, direct.values)
    np.testing.assert_allclose(trial.labels, np.column_stack([2 + trial.time_ms / 10_000, np.ones(401)]))
    assert (trial.about.rate_hz, trial.about.steps) == (20, 401)
    assert fold.test[0].labels is None and fold.test[0].time_ms[[0, -1]].tolist() == [5000, 15000]
    assert len(replace(trial.inputs, values=direct.values[:3])) == 3


def test_each_content_is_parsed_once_for_each_choice_of_channels(data, parsed):
    assert contents(load(data)) == contents(load(data))
    assert len(parsed) == 3
    assert load(data, channels=("gsr",))[0].sensors == ("gsr",)
    assert len(parsed) == 6


def test_a_new_version_of_the_tracks_is_not_served_from_the_cache(data, parsed, monkeypatch):
    load(data)
    monkeypatch.setattr("epic_kit.io.inputs.TRACKS_VERSION", -1)
    load(data)
    assert len(parsed) == 6


def test_unchanged_files_are_not_read_again(data, settled, monkeypatch):
    load(data)
    read, open_file = [], type(data).open
    monkeypatch.setattr(type(data), "open", lambda path, *a, **k: read.append(path.suffix) or open_file(path, *a, **k))
    load(data)
    assert ".csv" not in read
    (data / LABELS).touch()
    load(data)
    assert read.count(".csv") == 1


def test_a_change_that_keeps_size_and_modification_time_is_noticed(data, settled):
    before, status = load(data)[0], (data / LABELS).stat()
    (data / LABELS).write_text((data / LABELS).read_text().replace(",1.0", ",9.0"))
    os.utime(data / LABELS, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = load(data)[0]
    assert (data / LABELS).stat().st_size == status.st_size
    assert set(after.train[0].labels[:, 1]) == {9}
    assert [name for name in after.digests if after.digests[name] != before.digests[name]] == [LABELS]


@pytest.mark.parametrize("inputs", ["tracks", "raw"])
@pytest.mark.parametrize("damage", ["emptied", "cut", "flipped", "swapped"])
def test_damaged_entries_are_rebuilt(data, cache_root, settled, inputs, damage):
    expected = contents(load(data, inputs))
    entries = {path: path.read_bytes() for path in cache_root.rglob("*") if path.is_file()}
    for place, (path, content) in enumerate(entries.items()):
        flipped = content[:-20] + bytes([content[-20] ^ 1]) + content[-19:]
        swapped = list(entries.values())[place - 1]
        path.write_bytes({"emptied": b"", "cut": content[:-40], "flipped": flipped, "swapped": swapped}[damage])
    assert contents(load(data, inputs)) == expected
    assert all(store.load(path) for path in entries)


def test_a_full_disk_leaves_no_entry_behind(data, cache_root, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(type(data), "replace", full)
    with pytest.raises(EpicError, match=r"No space left.*EPIC_CACHE"):
        load(data)
    assert not [path for path in cache_root.rglob("*") if path.is_file()]


def test_values_in_a_template_change_nothing(data):
    before = load(data)
    rewrite(data / TEMPLATE, lambda frame: frame.assign(valence=9.0, arousal="secret"))
    after = load(data)
    assert contents(after) == contents(before) and after[0].digests == before[0].digests


def test_a_lived_in_folder_loads_the_same_and_is_left_untouched(data):
    expected = contents(load(data))
    root = data.parent / "Mes données 2023"
    shutil.copytree(data, root / "EPiC")
    for path in list(root.rglob("*.csv")):
        pd.read_csv(path).rename(columns=str.upper).to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")
        for name in (".DS_Store", f"._{path.name}", "Thumbs.db"):
            path.with_name(name).write_bytes(b"\0\5\26")
    for path in root.rglob("*.csv"):
        path.chmod(0o444)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    assert contents(load(root)) == expected
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_labels_beyond_their_recording_are_left_out(data, caplog):
    rewrite(data / RECORDING, lambda frame: frame[:300])
    trial = load(data)[0].train[0]
    assert 14_950 <= trial.time_ms[-1] < 16_000 and len(trial.labels) == len(trial.time_ms)
    assert "sub_2_vid_3.csv" in caplog.text


BREAKAGES = {
    "sub_2_vid_3.csv: its partner is missing from .*annotations": lambda data: (data / LABELS).unlink(),
    "sub_2_vid_3.csv: its partner is missing from .*physiology": lambda data: (data / RECORDING).unlink(),
    "sub_2_vid_3.csv, line 1: skt is missing .* --channels gsr": lambda data: rewrite(
        data / RECORDING, lambda frame: frame.drop(columns="skt")
    ),
    "sub_2_vid_3.csv, line 1: the header has ecg": lambda data: rewrite(data / RECORDING, lambda f: f.assign(ecg=1)),
    "sub_2_vid_3.csv: .* share one clock": lambda data: rewrite(data / LABELS, lambda f: f.assign(time=f.time + 1e5)),
    "sub_7_vid_3.csv: .* share one clock": lambda data: rewrite(data / TEMPLATE, lambda f: f.assign(time=f.time + 8e3)),
    "copy.csv: not named": lambda data: shutil.copy(data / LABELS, (data / LABELS).with_name("copy.csv")),
    "the same subject and video": lambda data: shutil.copy(data / LABELS, (data / LABELS).with_stem("sub_02_vid_3")),
    "physiology: no such folder": lambda data: shutil.rmtree((data / RECORDING).parent),
    "sub_2_vid_3.csv: the file is empty": lambda data: (data / RECORDING).write_bytes(b""),
}


@pytest.mark.parametrize("message", BREAKAGES)
def test_a_broken_folder_gives_one_fault(data, message):
    BREAKAGES[message](data)
    with pytest.raises(EpicError, match=message) as raised:
        load(data)
    assert survey(data).faults == [str(raised.value)]


def test_check_summarises_a_folder_and_lists_all_its_faults(data, epic):
    clean = epic("check", "--data", data).stdout
    assert "scenario_4/fold_1 2 1 3 1" in " ".join(clean.split()) and "skt (0.0% gaps), at 20 Hz" in clean
    (data / RECORDING).write_text("time,gsr,skt\n0,1,1\n50,oops,1\n")
    rewrite(data / LABELS, lambda frame: frame.assign(valence=11))
    (data / "scenario_4/fold_1/train/physiology/sub_10_vid_3.csv").unlink()
    broken = epic("check", "--data", data, status=1).stdout
    assert all(part in broken for part in ("line 3: gsr holds", "line 2: valence is 11", "partner", "3 faults"))
    with pytest.raises(EpicError, match="first of 3 faults"):
        load(data)


SCRIPT = """
import resource, sys
from epic_kit.competition.layout import find_folds
from epic_kit.competition.load import load_folds
resource.setrlimit(resource.RLIMIT_NOFILE, (40 + 2 * __import__("os").cpu_count(),) * 2)
folds = load_folds(find_folds(sys.argv[1]), "raw")
print(sum(float(trial.inputs["gsr"][0]) for trial in folds[0].train[2:]), "torch" in sys.modules)
"""


@pytest.mark.skipif(os.name == "nt", reason="limits open files")
def test_plain_scripts_share_a_cache_at_once_and_hold_few_files_open(data, tmp_path):
    for subject in range(100, 300):
        (data / RECORDING).with_stem(f"sub_{subject}_vid_3").write_text(f"time,gsr,skt\n0,{subject},1\n50,1,1\n")
        (data / LABELS).with_stem(f"sub_{subject}_vid_3").write_text("time,valence,arousal\n0,5,5\n50,5,5\n")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    ranks = [subprocess.Popen([sys.executable, script, data], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [rank.communicate()[0].split() for rank in ranks] == [["39900.0", "False"]] * 3
