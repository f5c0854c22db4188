import shutil
import tomllib

import pytest
from typer.testing import CliRunner

import epic_kit
from epic_kit import EpicError
from epic_kit.cli import app
from epic_kit.study.patterns import pattern_of


def drafted(folder, **options):
    return tomllib.loads(epic_kit.init(folder, **options).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("form", "known", "pattern"),
    [
        ("raw/sub_{s}.csv", [], "raw/sub_{subject}.csv"),
        ("vid_{n}/sub_{s}.csv", [], "vid_{stimulus}/sub_{subject}.csv"),
        ("P{s}_{v}.edf", [], "{subject}_{stimulus}.edf"),
        ("{v}/P{s}.acq", [], "{stimulus}/{subject}.acq"),
        ("S{s}/15{s}99_A0{s}.zip", [], "{subject}/*_*.zip"),
        ("S{s}_ecg.csv", ["01", "02"], "S{subject}_ecg.csv"),
        ("sub-{s}/sub-{s}_task-{n}_physio.tsv", [], "sub-{subject}/sub-{subject}_task-{stimulus}_physio.tsv"),
        ("data/ctl-{s}.csv", ["ctl-01"], "data/{subject}.csv"),
    ],
)
def test_a_pattern_is_found(form, known, pattern):
    paths = {form.format(s=s, v=v, n=n) for s in ("01", "02", "10") for n, v in enumerate(("calm", "sad_film"))}
    assert pattern_of(sorted(paths), known) == pattern


def test_a_sensor_is_no_stimulus():
    assert pattern_of([f"S{n}/{sensor}.csv" for n in range(3) for sensor in ("ECG", "EDA")]) == "{subject}/*.csv"


@pytest.mark.parametrize("layout", ["sessions", "trial_files", "wristbands"])
def test_the_draft_finds_the_study(lab, layout):
    path = getattr(lab, layout)()
    expected = tomllib.loads(path.read_text())
    path.unlink()
    (lab.folder / "README.txt").write_text("Recorded in spring.\n")
    draft = drafted(lab.folder)
    assert (draft["recordings"], draft["ratings"], draft["targets"]) == (
        expected["recordings"],
        expected["ratings"],
        {"arousal": [0, 1]},
    )
    path.write_text(path.read_text().replace('# time_unit = "s"', 'time_unit = "ms"'))
    assert len(lab.load().trials) == 6


def test_zipped_wristbands_with_a_questionnaire_of_its_own_names(lab, tmp_path):
    lab.wristbands("{subject}/export").unlink()
    for place, folder in enumerate(sorted(lab.folder.glob("*/export"))):
        shutil.make_archive(folder.with_name(f"17000{place}_A0{place}"), "zip", folder)
        shutil.rmtree(folder)
    names = {
        "subject": "Participant ID",
        "stimulus": "Clip",
        "start": "Start time",
        "end": "Stop",
        "arousal": "SAM arousal",
    }
    lab.change("ratings.csv", lambda f: f.assign(arousal=1 + 16 * f.arousal, age=30, note="ok").rename(columns=names))
    path = epic_kit.init(lab.folder, tmp_path / "elsewhere/mine.toml")
    found = epic_kit.survey(path)
    assert (found.trials, found.faults) == (6, [])
    assert [(target.name, target.scale) for target in found.targets] == [("SAM arousal", (1, 9))]


def test_it_replaces_only_its_own_draft(lab):
    path = lab.sessions()
    mine = path.read_text()
    with pytest.raises(EpicError, match="--force"):
        epic_kit.init(lab.folder)
    with pytest.raises(EpicError, match="is an input"):
        epic_kit.init(lab.folder, lab.folder / "signals/P1.csv", force=True)
    assert path.read_text() == mine
    assert "epic check" in CliRunner().invoke(app, ["init", str(lab.folder), "--force"]).stdout
    assert drafted(lab.folder)["recordings"] == "signals/{subject}.csv"


def test_a_folder_without_recordings_is_refused(tmp_path):
    with pytest.raises(EpicError, match="no recordings"):
        epic_kit.init(tmp_path)
