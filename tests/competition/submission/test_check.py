import re
import zipfile

import pytest

from epic_kit.competition.submission import archive
from epic_kit.competition.submission.archive import name_faults, submission_name
from epic_kit.competition.submission.check import check, check_contents
from epic_kit.core.errors import EpicError

FIRST = "results/scenario_1/test/annotations/sub_0_vid_0.csv"


@pytest.fixture
def files(contest):
    return contest.files(contest.labels)


def with_line(files, number, text, name=FIRST):
    lines = files[name].splitlines()
    lines[number - 1 : number] = [text] if text else []
    return files | {name: "\n".join(lines) + "\n"}


def renamed(files, old, new):
    return {name.replace(old, new): text for name, text in files.items()}


@pytest.mark.parametrize("team", ["", "a_b", "a.b", "a/b", "..", "a\\b", "a:b", "-a", "a ", "a\n", "x" * 101])
def test_bad_team_names(team):
    with pytest.raises(EpicError, match="team name"):
        submission_name(team, 1)


@pytest.mark.parametrize("team", ["VSL", "epic-kit", "Équipe 7"])
def test_good_team_names(team):
    assert submission_name(team, 12) == f"EPiC23_{team}_Attempt_12.zip"
    assert not name_faults(submission_name(team, 12))


def test_a_zip_and_its_folders_pass(contest, files):
    path = contest.zip(files | {"notes.csv": "x", "results/README.md": "x", f"__MACOSX/{FIRST}": "x"})
    zipfile.ZipFile(path).extractall(folder := contest.root / "unpacked")
    for submission in (path, folder, folder / "results"):
        result = check(submission, contest.folder)
        assert (result.faults, result.warnings, result.files, result.scenarios) == ([], [], 28, (1, 2))


@pytest.mark.parametrize("name", ["EPIC23_a_Attempt_1.zip", "EPiC23_a_b_Attempt_1.zip", "EPiC23_a_Attempt_1.zip.zip"])
def test_the_name_is_checked_apart_from_the_contents(contest, files, name):
    path = contest.zip(files, name)
    assert ["name must be" in fault for fault in check(path, contest.folder).faults] == [True]
    assert check_contents(path, {key: time_ms for key, (time_ms, _) in contest.labels.items()}).ok


MISTAKES = [
    (lambda f: renamed(f, "results/", ""), ["at the top; they belong in a top-level folder results/"]),
    (lambda f: renamed(f, "results/", "mine/results/"), ["under 'mine/results/'"]),
    (lambda f: renamed(f, "/", "\\"), ["backslashes"]),
    (
        lambda f: renamed(f, "scenario_1/", "scenario_1/fold_0/"),
        [f"scenario_1/fold_0/test/annotations: 14 unknown files.* Was {FIRST} meant", "scenario_1: missing"],
    ),
    (
        lambda f: renamed(f, "1/test/annotations/sub_0_vid_0", "1/test/annotation/sub_0_vid_0"),
        ["annotation/sub_0_vid_0.csv: unknown file", f"{FIRST}: missing"],
    ),
    (lambda f: f | {"results/summary.csv": "a"}, ["results/summary.csv: unknown file"]),
    (lambda f: with_line(f, 9, ""), [f"{FIRST}: it has 7 rows; the template has 8"]),
    (lambda f: with_line(f, 4, "10101,5,5"), [f"{FIRST}, line 4: time is 10101; the template has 10100"]),
    (lambda f: with_line(f, 4, "10100,,5"), ["line 4: valence is empty, but every prediction must be a finite"]),
    (lambda f: with_line(f, 4, "10100,16221,inf"), ["line 4: arousal is inf", "line 4: valence is 16221, outside"]),
    (lambda f: with_line(f, 4, "10100,5,tensor(5)"), ["line 4: arousal holds the text"]),
    (lambda f: with_line(f, 1, "time,valence,arrousal"), ["line 1: no arousal column"]),
    (lambda f: f | {FIRST: ""}, [f"{FIRST}: the file is empty"]),
]


@pytest.mark.parametrize(("mistake", "messages"), MISTAKES, ids=[messages[0][-30:] for _, messages in MISTAKES])
def test_each_mistake_is_named(contest, files, mistake, messages):
    faults = check(contest.zip(mistake(files)), contest.folder).faults
    assert len(faults) == len(messages), faults
    assert all(map(re.search, messages, faults)), faults


def test_the_command_lists_every_fault_at_once(contest, files, epic):
    assert "valid, 28 files" in epic("check", contest.zip(files), "--data", contest.folder).stdout
    files = with_line(with_line(files, 2, "10000,0,5"), 3, "", name=list(files)[1])
    files.popitem()
    listed = epic("check", contest.zip(files, "mine.zip"), "--data", contest.folder, status=1).stdout
    assert all(part in listed for part in ("name must be", "missing", "7 rows", "outside the range", "4 faults"))


def test_one_scenario_can_be_checked_alone(contest, files):
    assert check(contest.zip(files), contest.folder, scenario=1).ok
    partial = contest.zip({name: text for name, text in files.items() if "scenario_1" in name})
    assert check(partial, contest.folder, scenario=1).ok
    (fault,) = check(partial, contest.folder).faults
    assert "scenario_2: missing, with all its 14 files" in fault


def test_what_only_the_organisers_scorer_would_stumble_on_is_a_warning(contest):
    files = contest.files(contest.labels, sep=";", decimal=",") | {FIRST.replace("sub", "._sub"): "\0"}
    result = check(contest.zip(files), contest.folder)
    assert result.ok and "may not read 28" in result.warnings[0] and "._sub_0_vid_0.csv" in result.warnings[1]


def test_a_file_held_twice(contest, files):
    with zipfile.ZipFile(path := contest.zip(files), "a") as again, pytest.warns(UserWarning, match="Duplicate"):
        again.writestr(FIRST, files[FIRST])
    assert check(path, contest.folder).faults == [f"{FIRST}: the zip holds it more than once."]


def test_damaged_zips(contest, files):
    path = contest.zip(files, method=zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"10050", b"10051", 1))
    assert [fault.startswith(f"{FIRST}: damaged") for fault in check(path, contest.folder).faults] == [True]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(EpicError, match="not a zip file, or a damaged one"):
        check(path, contest.folder)
    assert "deflate" in check(contest.zip(files, method=zipfile.ZIP_BZIP2), contest.folder).faults[0]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_ENTRIES", 28, "it has 29 entries"),
        ("MAX_FILE_BYTES", 50_000, "'results/big.csv' has 100,000 bytes"),
        ("MAX_TOTAL_BYTES", 50_000, "its CSV files have"),
        ("MAX_TOTAL_BYTES", 1000, "it has [0-9,]+ bytes"),
    ],
)
def test_limits_refuse_before_anything_is_unpacked(contest, files, monkeypatch, limit, value, message):
    path = contest.zip(files | {"results/big.csv": "0" * 100_000})
    monkeypatch.setattr(archive, limit, value)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(EpicError, match=f"{message}.*the limit is {value:,}"):
        check(path, contest.folder)


def test_one_fold_is_checked_alone(contest, files):
    path = contest.zip({name: text for name, text in files.items() if "fold_0/test/annotations/sub_0" not in name})
    assert check(path, contest.folder, 2, fold=1).ok and len(check(path, contest.folder, 2, fold=0).faults) == 2


def test_a_huge_directory_is_refused_before_it_is_parsed(contest, files, monkeypatch):
    monkeypatch.setattr(archive, "MAX_FILE_BYTES", 1000)
    with pytest.raises(EpicError, match="its directory has"):
        check(contest.zip(files), contest.folder)
