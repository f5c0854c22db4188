import numpy as np
import pandas as pd
import pytest

from epic_kit import Study

SUBJECTS, STIMULI = ("P1", "P2", "P10"), ("calm", "sad_film")
START = 1_700_000_000  # of every wristband's session, in seconds since 1970


class Lab:
    """Writes a study's files. Each subject sees each stimulus for 30 s, from 10 s and from 50 s of a 90 s session."""

    def __init__(self, folder):
        self.folder = folder

    def session(self, subject):
        rng, time_s = np.random.default_rng(SUBJECTS.index(subject)), np.arange(90 * 8) / 8
        shown = np.select([(time_s >= 10) & (time_s < 40), (time_s >= 50) & (time_s < 80)], STIMULI, "")
        gsr = 3 + time_s / 30 + np.convolve(rng.normal(0, 0.002, len(time_s)), np.ones(8), "same")
        skt = 31 + rng.normal(0, 0.004, len(time_s)).cumsum()
        return pd.DataFrame({"time": 1000 * time_s, "gsr": gsr.round(5), "skt": skt.round(4), "stimulus": shown})

    def traces(self, subject):
        """Ratings at 2 Hz, whose arousal is a hundredth of the session's time in seconds."""
        frame = self.session(subject)[::4].query("stimulus != ''")[["time", "stimulus"]]
        return frame.assign(arousal=frame.time / 100_000).reset_index(drop=True)

    def answers(self):
        """One rating for each trial: a tenth of its place in the table."""
        rows = [(subject, stimulus) for subject in SUBJECTS for stimulus in STIMULI]
        return pd.DataFrame(rows, columns=["subject", "stimulus"]).assign(arousal=np.arange(6) / 10)

    def write(self, name, frame, **options):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(path, index=False, **options)
        return path

    def sessions(self):
        for subject in SUBJECTS:
            self.write(f"signals/{subject}.csv", self.session(subject))
            self.write(f"ratings/{subject}.csv", self.traces(subject))
        return self.define("signals/{subject}.csv", "ratings/{subject}.csv")

    def trial_files(self, pattern="signals/{subject}_{stimulus}.csv"):
        for subject in SUBJECTS:
            for stimulus, trial in self.session(subject).query("stimulus != ''").groupby("stimulus"):
                trial = trial.drop(columns="stimulus").assign(time=trial.time - trial.time.min())
                self.write(pattern.format(subject=subject, stimulus=stimulus), trial)
        self.write("ratings.csv", self.answers())
        return self.define(pattern, "ratings.csv")

    def wristbands(self, pattern="e4/{subject}"):
        """Empatica E4 exports, and a table of trials that gives their start and end as dates."""
        for subject in SUBJECTS:
            (folder := self.folder / pattern.format(subject=subject)).mkdir(parents=True)
            for name, column in (("EDA", "gsr"), ("TEMP", "skt")):
                np.savetxt(folder / f"{name}.csv", [START, 4, *self.session(subject)[column][::2]], "%.6f")
            (folder / "tags.csv").touch()
        start = pd.to_datetime(START + np.tile([10, 50], 3), unit="s")
        self.write("ratings.csv", self.answers().assign(start=start, end=start + pd.Timedelta("30s")))
        return self.define(pattern, "ratings.csv", time_unit=None)

    def define(self, recordings, ratings, tables="[targets]\narousal = [-1, 1]", time_unit="ms", **keys):
        keys = {"recordings": recordings, "ratings": ratings, "time_unit": time_unit, **keys}
        lines = [f"{key} = {value!r}" for key, value in keys.items() if value is not None]
        (path := self.folder / "study.toml").write_text("\n".join([*lines, tables]), encoding="utf-8")
        return path

    def load(self, **options):
        return Study.open(self.folder / "study.toml").load(**options)

    def change(self, name, change):
        self.write(name, change(pd.read_csv(self.folder / name)))


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "my study [1]")
