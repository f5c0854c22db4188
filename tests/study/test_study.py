"""Studies laid out as labs lay them out give the right trials, or a fault that names the cause."""

import logging
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epic_kit
from epic_kit import EpicError, Extractor, Study
from epic_kit.cli import app

SUBJECTS = ("P1", "P2", "P10")
NAMES = [f"{subject}/{stimulus}" for subject in SUBJECTS for stimulus in ("calm", "sad_film")]
SESSIONS = "signals/{subject}.csv", "ratings/{subject}.csv"
TARGETS = {"arousal": (-1, 1)}


def contents(data):
    return [
        (t.name, t.inputs.start_ms, t.inputs.values.tobytes(), t.time_ms.tolist(), t.labels.tolist())
        for t in data.trials
    ]


def require_aligned(data):
    """The skin conductance rises by 1 in 30 s of the session, so it tells whether a trial got its own stretch."""
    assert [trial.name for trial in data.trials] == NAMES
    for trial, start_s in zip(data.trials, [10, 50] * 3, strict=True):
        middle_ms = trial.time_ms[0] + 15_000
        level = trial.inputs["gsr_tonic_us"] + trial.inputs["gsr_phasic_us"]
        assert level[trial.inputs.step_at(middle_ms)] == pytest.approx(3 + (start_s + 15) / 30, abs=0.025)
        assert trial.inputs.end_ms - trial.inputs.start_ms == pytest.approx(30_000, abs=1600)


def require_one_rating_each(data):
    require_aligned(data)
    assert all(trial.rated_once for trial in data.trials)
    assert [np.unique(trial.labels).tolist() for trial in data.trials] == [[n / 10] for n in range(6)]


def test_sessions_are_cut_by_their_column(lab):
    lab.sessions()
    require_aligned(data := lab.load())
    trial = data.trials[1]
    assert (trial.subject, trial.stimulus, trial.rated_once, data.sensors) == ("P1", "sad_film", False, ("gsr", "skt"))
    assert trial.time_ms.tolist() == list(range(50_000, 80_000, 500))
    np.testing.assert_allclose(trial.labels[:, 0], trial.time_ms / 100_000)
    assert data.warnings == []


def test_raw_inputs_are_cut_too(lab):
    lab.sessions()
    inputs = lab.load(inputs="raw").trials[1].inputs
    assert (inputs.start_ms, inputs.rate_hz, inputs.names) == (50_000, 1000, ("gsr", "skt"))
    np.testing.assert_allclose(inputs["gsr"][::125], lab.session("P1").gsr[400:640], rtol=1e-6)


@pytest.mark.parametrize(
    "pattern", ["{subject}_{stimulus}.csv", "{stimulus}/{subject}.csv", "{stimulus}_{subject}.csv"]
)
def test_a_file_for_each_trial_with_one_table_of_ratings(lab, pattern):
    lab.trial_files(pattern)
    require_one_rating_each(lab.load())


def test_wristbands_are_cut_by_the_dates_in_the_ratings(lab):
    lab.wristbands("{subject}")
    (lab.folder / "notes").mkdir()
    require_one_rating_each(lab.load())


def test_events_with_an_onset_and_a_duration(lab):
    lab.wristbands()
    events = lab.answers().assign(onset=[10, 50] * 3, duration=30).rename(columns={"stimulus": "trial_type"})
    lab.write("events.tsv", events, sep="\t")
    keys = {"stimulus_column": "trial_type", "start_column": "onset", "time_unit": "s"}
    lab.define("e4/{subject}", "events.tsv", **keys)
    with pytest.raises(EpicError, match="ratings_from"):
        lab.load()
    lab.define("e4/{subject}", "events.tsv", ratings_from="recording", **keys)
    require_one_rating_each(lab.load())


def test_a_time_zone_is_asked_about_and_can_be_stated(lab):
    lab.wristbands()
    later = pd.Timedelta("2h")
    lab.change(
        "ratings.csv", lambda f: f.assign(start=pd.to_datetime(f.start) + later, end=pd.to_datetime(f.end) + later)
    )
    with pytest.raises(EpicError, match=r"run from 2023-11-15 00:13:30 .* from 2023-11-14 22:13:20 .* UTC.* time zone"):
        lab.load()
    lab.define("e4/{subject}", "ratings.csv", ratings_shift_s=-7200)
    require_one_rating_each(lab.load())


def test_times_of_day_beside_dated_recordings_are_asked_for_their_dates(lab):
    lab.wristbands()
    lab.change("ratings.csv", lambda f: f.assign(start=f.start.str[11:], end=f.end.str[11:]))
    with pytest.raises(EpicError, match="write them with their dates"):
        lab.load()


def test_a_trace_counts_from_the_start_of_its_own_dated_file(lab):
    lab.trial_files()
    for path in (lab.folder / "signals").iterdir():
        lab.change(path, lambda frame: frame.assign(time=frame.time + 1.7e12))
    lab.write("ratings.csv", lab.answers().merge(pd.DataFrame({"time": np.arange(30) * 1000}), how="cross"))
    require_aligned(data := lab.load())
    assert data.trials[0].time_ms.tolist() == list(range(0, 30_000, 1000))


def test_files_with_different_sensors_of_one_recording_are_joined(lab):
    lab.sessions()
    expected = contents(lab.load())
    for subject in SUBJECTS:
        lab.write(f"{subject}/skin.csv", lab.session(subject)[["time", "skt"]])
        lab.write(f"{subject}/sweat.csv", lab.session(subject).drop(columns="skt"))
    lab.define(["{subject}/skin.csv", "{subject}/sweat.csv"], SESSIONS[1])
    assert contents(lab.load()) == expected
    lab.change("P1/sweat.csv", lambda frame: frame.assign(gsr=frame.gsr + 1))
    assert contents(lab.load())[0] != expected[0]
    lab.write("P1/sweat again.csv", lab.session("P1")[["time", "gsr"]])
    lab.define("{subject}/s*.csv", SESSIONS[1])
    with pytest.raises(EpicError, match="could belong with"):
        lab.load()


def test_one_wristband_may_stop_early_but_not_most(lab):
    lab.wristbands()
    for subject in SUBJECTS[:2]:
        for path in (lab.folder / "e4" / subject).glob("[ET]*.csv"):
            path.write_text("\n".join(path.read_text().split()[: 4 * 55]) + "\n")
        found = epic_kit.survey(lab.folder / "study.toml")
        assert found.warnings == ["Left out for want of a recording: P1/sad_film."] * (subject == "P1")
    assert "time zone" in found.faults[0]


def test_accents_in_a_file_name_match_however_they_are_composed(lab):
    lab.trial_files()
    (lab.folder / "signals/P1_calm.csv").rename(lab.folder / "signals/P1_cafe\N{COMBINING ACUTE ACCENT}.csv")
    lab.change("ratings.csv", lambda frame: frame.assign(stimulus=frame.stimulus.mask(frame.index == 0, "café")))
    assert lab.load().trials[0].name == "P1/café"


def test_the_time_stamp_of_a_questionnaire_is_no_trace(lab):
    lab.trial_files()
    lab.change("ratings.csv", lambda frame: frame.assign(timestamp="Tuesday, after lunch", duration=3))
    require_one_rating_each(lab.load())


def test_ratings_that_count_from_the_start_of_each_trial(lab):
    lab.sessions()
    for subject in SUBJECTS:
        lab.change(
            f"ratings/{subject}.csv", lambda f: f.assign(time=f.time - f.groupby("stimulus").time.transform("min"))
        )
    with pytest.raises(EpicError, match="ratings_from"):
        lab.load()
    lab.define(*SESSIONS, ratings_from="trial")
    require_aligned(data := lab.load())
    assert data.trials[1].time_ms[0] == 0 and data.trials[1].labels[0] == 0.5


@pytest.mark.parametrize("folder", ["signals", "ratings"])
def test_one_side_is_enough_to_name_the_stimulus(lab, folder):
    lab.sessions()
    for subject in SUBJECTS:
        lab.change(f"{folder}/{subject}.csv", lambda frame: frame.drop(columns="stimulus"))
    require_aligned(lab.load())


def test_ratings_may_lie_in_the_recordings(lab):
    for subject in SUBJECTS:
        lab.write(f"{subject}.csv", lab.session(subject).merge(lab.traces(subject), how="left"))
    lab.define("{subject}.csv", "{subject}.csv")
    require_aligned(lab.load())


def test_ratings_beside_their_recordings_are_no_recordings(lab):
    for subject in SUBJECTS:
        lab.write(f"{subject}.csv", lab.session(subject))
        lab.write(f"{subject}_ratings.csv", lab.traces(subject))
    lab.define("{subject}.csv", "{subject}_ratings.csv")
    require_aligned(lab.load())


@pytest.mark.parametrize("order", ["as written", "by time", "shuffled", "reversed"])
def test_one_table_of_traces_in_any_order(lab, order):
    lab.sessions()
    expected = contents(lab.load())
    table = pd.concat([lab.traces(subject).assign(subject=subject) for subject in SUBJECTS])
    orders = {
        "by time": table.sort_values("time"),
        "shuffled": table.sample(frac=1, random_state=0),
        "reversed": table[::-1],
    }
    lab.write("all.csv", orders.get(order, table))
    lab.define(SESSIONS[0], "all.csv")
    assert contents(lab.load()) == expected


def test_data_frames_give_what_files_give(lab):
    lab.sessions()
    expected = lab.load()
    sessions, traces = ({subject: make(subject) for subject in SUBJECTS} for make in (lab.session, lab.traces))
    long = [pd.concat(frames, names=["subject", None]).droplevel(1) for frames in (sessions, traces)]
    for given in ((sessions, traces), long):
        data = Study.from_frames(*given, TARGETS, time_unit="ms").load()
        assert [t.time_ms.tolist() for t in data.trials] == [t.time_ms.tolist() for t in expected.trials]
        for ours, theirs in zip(data.trials, expected.trials, strict=True):
            np.testing.assert_allclose(ours.inputs.values, theirs.inputs.values, atol=1e-5)


def test_a_long_frame_whose_time_starts_anew_in_each_trial(lab):
    long = pd.concat([lab.session(subject).assign(subject=subject) for subject in SUBJECTS]).query("stimulus != ''")
    long["time"] -= long.groupby(["subject", "stimulus"]).time.transform("min")
    require_one_rating_each(Study.from_frames(long, lab.answers(), TARGETS, time_unit="ms").load())
    with pytest.raises(EpicError, match="needs a subject"):
        Study.from_frames(long.drop(columns="subject"), lab.answers(), TARGETS)


def test_missing_trials_and_sensors_are_named(lab, caplog):
    lab.trial_files()
    (lab.folder / "signals/P1_calm.csv").unlink()
    lab.change("signals/P2_calm.csv", lambda frame: frame.drop(columns="gsr")[:40])
    lab.change("ratings.csv", lambda frame: frame.assign(arousal=frame.arousal.mask(frame.index == 5)))
    with caplog.at_level(logging.INFO, "epic_kit"):
        data = lab.load()
    assert [trial.name for trial in data.trials] == NAMES[1:5]
    assert len({trial.inputs.names for trial in data.trials}) == 1
    assert np.isnan(data.trials[1].inputs["gsr_tonic_us"]).all() and data.gaps["P2/calm"]["gsr"] == 1
    for told in ("a recording: P1/calm", "ratings: P10/sad_film", "gsr is dead or missing in P2/calm", "gsr 25.0%"):
        assert told in caplog.text


def test_a_stimulus_that_is_shown_again_is_another_trial(lab):
    lab.sessions()
    for folder in ("signals", "ratings"):
        lab.change(f"{folder}/P1.csv", lambda frame: frame.replace("sad_film", "calm"))
    trials = lab.load().trials
    assert [(t.name, t.stimulus, t.time_ms[0]) for t in trials[:2]] == [
        ("P1/calm", "calm", 10_000),
        ("P1/calm#2", "calm", 50_000),
    ]


@pytest.mark.parametrize("column", ["subject", "stimulus"])
def test_totals_below_the_ratings_are_no_ratings(lab, column):
    lab.trial_files()
    totals = pd.DataFrame({column: ["Total", "Mean:"], "arousal": [1.5, 0.25]})
    lab.write("ratings.csv", pd.concat([lab.answers(), totals]))
    require_one_rating_each(data := lab.load())
    assert data.warnings == []


def test_what_is_skipped_is_not_judged(lab):
    lab.sessions()
    (lab.folder / "signals/P2.csv").write_text("broken")
    lab.change("ratings/P1.csv", lambda frame: frame.assign(arousal=frame.arousal.mask(frame.stimulus == "calm", -99)))
    lab.define(*SESSIONS, skip_subjects=["P2"], skip_stimuli=["calm"])
    assert [trial.name for trial in lab.load().trials] == ["P1/sad_film", "P10/sad_film"]


def test_named_columns_ready_tracks_and_extractors(lab):
    lab.sessions()
    for subject in SUBJECTS:
        lab.change(
            f"signals/{subject}.csv", lambda f: f.rename(columns={"gsr": "Channel 3"}).assign(pupil_mm=f.time / 1e4)
        )
    lab.define(*SESSIONS, '[targets]\narousal = [-1, 1]\n[sensors]\neda = "Channel 3"', ready_tracks=["pupil_mm"])
    clock = Extractor("clock", "gsr", {"clock_s": "s"}, lambda signals, time_ms: {"clock_s": time_ms / 1000})
    require_aligned(data := lab.load(channels=["gsr"], extractors=[clock]))
    inputs = data.trials[1].inputs
    assert data.sensors == ("gsr",) and inputs.names[-2:] == ("pupil_mm", "clock_s")
    np.testing.assert_allclose(inputs["pupil_mm"], inputs["clock_s"] / 10, atol=0.02)
    assert lab.load(channels=["pupil_mm"]).trials[0].inputs.names == ("pupil_mm",)


def test_ready_tracks_need_no_sensor(lab):
    frames = {s: lab.session(s).rename(columns={"gsr": "pupil_mm"}).drop(columns="skt") for s in SUBJECTS}
    data = Study.from_frames(frames, lab.answers(), TARGETS, time_unit="ms", ready_tracks=["pupil_mm"]).load()
    assert (len(data.trials), data.sensors, data.trials[0].inputs.names) == (6, (), ("pupil_mm",))


def test_digests_follow_the_content_and_not_the_place(lab, tmp_path):
    lab.sessions()
    before = lab.load().digests
    lab.folder = shutil.move(lab.folder, tmp_path / "moved")
    lab.change("ratings/P2.csv", lambda frame: frame.assign(arousal=frame.arousal.mask(frame.index == 0, 0)))
    assert [name for name, digest in lab.load().digests.items() if digest != before[name]] == ["the ratings of P2/calm"]


def ratings(change):
    return lambda lab: lab.change("ratings/P2.csv", change)


def signals(change):
    return lambda lab: lab.change("signals/P2.csv", change)


def table(change):
    return lambda lab: lab.trial_files() and lab.change("ratings.csv", change)


BREAKAGES = {
    r"P2.csv, line 5: arousal is 5, outside its scale from -1 to 1": ratings(
        lambda f: f.assign(arousal=f.arousal.mask(f.index == 3, 5))
    ),
    r"P2.csv: no column for the target arousal": ratings(lambda f: f.rename(columns={"arousal": "valence"})),
    r"P2.csv, line 3: the rating has no time": ratings(lambda f: f.assign(time=f.time.mask(f.index == 1))),
    r"P2.csv, line 62: time runs backwards": ratings(lambda f: f.drop(columns="stimulus").assign(time=f.time % 40_000)),
    r"many ratings share their time": ratings(lambda f: pd.concat([f, f.assign(arousal=0)]).sort_values("time")),
    r"the ratings of P2/calm run from 0.01 to": ratings(lambda f: f.assign(time=f.time / 1000)),
    r"names calm in one row only": signals(lambda f: f.assign(stimulus=f.stimulus.where(f.time % 40_000 == 10_000))),
    r'P2.csv: .* gsr = "kohm" under \[units\]': signals(lambda f: f.assign(gsr=f.gsr * 1000)),
    r"The gsr of subject P2 .* another unit": signals(lambda f: f.assign(gsr=f.gsr / 200)),
    r"P1/calm .* P2/calm .* the same recording": lambda lab: lab.write("signals/P2.csv", lab.session("P1")),
    r"P1/calm fits both": lambda lab: (
        [lab.write(f"{s}/{day}.csv", lab.session(s).drop(columns="stimulus")) for s in SUBJECTS for day in "ab"]
        and lab.define("{subject}/*.csv", SESSIONS[1], skip_subjects=["signals", "ratings"])
    ),
    r"nothing fits recordings": lambda lab: shutil.rmtree(lab.folder / "signals"),
    r"no recording has pupil_mm": lambda lab: lab.define(*SESSIONS, ready_tracks=["pupil_mm"]),
    r"ratings.csv: nothing names the subject": table(lambda f: f.rename(columns={"subject": "who"})),
    r"ratings.csv, line 4: the rating has no stimulus": table(
        lambda f: f.assign(stimulus=f.stimulus.mask(f.index == 2))
    ),
    r"ratings.csv, line 4: the rating has no subject": table(lambda f: f.assign(subject=f.subject.mask(f.index == 2))),
    r"'P1' of the recordings is 'P01' in the ratings": table(lambda f: f.replace("P1", "P01")),
    r"'P2' of the recordings is 'p2'": table(lambda f: f.assign(subject=f.subject.mask(f.index == 2, "p2"))),
    r"P1 has 2 ratings and 1 recordings of calm": table(lambda f: pd.concat([f, f[:1].assign(arousal=1)])),
    r"could be 'group' or 'group_P1'": lambda lab: (
        lab.trial_files("group_{subject}_{stimulus}.csv") and lab.define("{subject}_{stimulus}.csv", "ratings.csv")
    ),
}


@pytest.mark.parametrize("message", BREAKAGES)
def test_a_fault_names_its_cause(lab, message):
    path = lab.sessions()
    BREAKAGES[message](lab)
    faults = epic_kit.survey(path).faults
    assert re.search(message, faults[0]), faults
    assert not re.search(r"EPiC|competition|scenario|--(time-unit|rate|sensor|unit)", " ".join(faults))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recordings = data", "is not TOML"),
        ("recording = 'a'", "unknown key recording. Is it recordings?"),
        ("[targets]\narousal = [9, 1]", "must rise"),
        ("[targets]\narousal = 9", "the lowest and the highest"),
        ("[targets]\narousal = [1, 9]\ntime_unit = 's'", "Move it above"),
        ("ready_tracks = ['arousal']\n[targets]\narousal = [1, 9]", "give away the answer"),
        ("recordings = '{participant}.csv'", "may hold only"),
        ("time_unit = 'weeks'", "Unknown time unit"),
    ],
)
def test_a_study_file_is_checked(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(EpicError, match=re.escape(message)):
        Study.open(tmp_path / "study.toml")


def test_check_summarises_a_study_and_lists_all_its_faults(lab):
    command = ["check", "--data", str(lab.sessions())]
    clean = CliRunner().invoke(app, command)
    assert clean.exit_code == 0
    for told in (
        "trials: 6, rated continuously",
        "3 (P1, P2, P10)",
        "from 0.1 to 0.795",
        "gsr (0.0% gaps)",
        "no faults",
    ):
        assert told in clean.stdout
    lab.change("ratings/P1.csv", lambda frame: frame.assign(arousal=2))
    (lab.folder / "signals/P2.csv").write_text("")
    broken = CliRunner().invoke(app, command)
    assert broken.exit_code == 1 and "2 faults" in broken.stdout and "Warning" not in broken.stdout
    with pytest.raises(EpicError, match="first of 2 faults"):
        lab.load()


def test_the_real_sessions_pass(real_data, tmp_path):
    found = epic_kit.survey(epic_kit.init(real_data / "sessions", tmp_path / "study.toml"))
    assert (found.trials, len(found.subjects), found.faults, found.warnings) == (240, 30, [], [])
    assert [(target.name, target.scale) for target in found.targets] == [
        ("valence", (0.5, 9.5)),
        ("arousal", (0.5, 9.5)),
    ]
