import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sklearn.linear_model import Ridge

import epic_kit
from epic_kit import EpicError
from epic_kit.cli.common import print_table
from epic_kit.evaluation.comparison import differences, paired
from epic_kit.evaluation.summary import Gain
from epic_kit.models.learners import choose_learners
from epic_kit.reporting import tables
from epic_kit.reporting.comparison import Entry, Row, RunComparison
from epic_kit.reporting.runs import open_runs

FORMAT_1 = Path(__file__).parent.parent / "evaluation/format_1"


def test_validation_is_the_default_and_only_shared_trials_count(pair, command):
    a, b = pair
    table = epic_kit.compare_runs([b, a]).set_index("run")
    own = epic_kit.open_run(a).summary().rmse[4]
    assert list(table.index) == ["constant", "anchor", "b", "a"]
    assert table.rmse["a"] == pytest.approx(own["cohort"]) and table.rmse["constant"] == pytest.approx(own["constant"])
    assert table.physiology_rmse["a"] == pytest.approx(own["physiology"])
    np.testing.assert_allclose(table.difference, table.rmse - table.rmse["b"], atol=1e-12)
    assert table.low["a"] < table.difference["a"] < table.high["a"]
    assert (table.channels["b"], table.members["b"], "width" in table) == ("gsr", 3, False)
    printed = command("compare", a, b)
    assert "members = 3 (not 2)" in printed and "Left out 10 trials" in printed
    assert "The run b has channels without ecg+bvp+rsp+" in printed


def test_the_finding_names_the_best_run_and_the_worst():
    def row(name, change):
        entry = Entry(1 + change, Gain(change, (change - 0.05, change + 0.05)))
        return Row(name, Path(name), entry, entry, {}, {})

    rows = [row("a", 0), row("b", -0.1), row("c", 0.2), row("d", 0.3), row("e", -0.04)]
    assert RunComparison(rows, "RMSE", "in validation", 9, 0).findings()[0] == (
        "In validation, b beats a by 0.100 (95% interval 0.050 to 0.150); "
        "d, the worst of 2 such runs, trails it by 0.300 (95% interval 0.250 to 0.350)."
    )


def test_with_labels_it_gives_the_submissions_scores(pair, simulated, tmp_path, command):
    printed = json.loads(command("compare", *pair, "--labels", simulated / "labels", "--json"))
    scores = [epic_kit.score(epic_kit.submit(run, tmp_path).path, simulated / "labels", 4) for run in pair]
    constant, _, a, b = printed["rows"]
    expected = [scores[0].constant_rmse, scores[0].rmse, scores[1].rmse]
    assert [constant["rmse"], a["rmse"], b["rmse"]] == pytest.approx(expected, abs=1e-4)
    assert printed["differing"] == ["channels", "members"]
    with pytest.raises(EpicError, match="--labels"):
        epic_kit.compare_runs(pair, test=True)


def test_the_interval_is_paired(pair):
    table = epic_kit.compare_runs([pair[0], pair[0]])
    assert table.iloc[-1][["run", "difference", "low", "high"]].tolist() == ["a (2)", 0, 0, 0]


def test_runs_are_paired_on_the_span_that_all_predicted(pair):
    whole = open_runs(pair[:1])[0].validation
    shorter = whole.at({key: time_ms[10::2] for key, (time_ms, _) in reversed(whole.traces(whole.truth).items())})
    first, second = paired([whole, shorter])
    assert first.keys == second.keys == whole.keys
    assert (first.time_ms[first.starts] >= whole.time_ms[whole.starts + 10] - 1000).all()
    np.testing.assert_allclose(first.rmse("cohort"), second.rmse("cohort"), atol=0.03)


def test_a_studys_outer_folds_must_be_asked_for(lab_sweep, tmp_path):
    run = epic_kit.open_run(lab_sweep.runs[0])
    validation, test = (epic_kit.compare_runs(lab_sweep.runs, test=test).iloc[2] for test in (False, True))
    assert test.rmse == pytest.approx(run.summary().rmse["subjects"]["cohort"]) != validation.rmse
    assert test.rmse == pytest.approx((test.rmse_stress + 50 * test.rmse_liking) / 2)  # in % of 0 to 100 and -1 to 1
    with pytest.raises(EpicError, match="--test"):
        epic_kit.compare_runs(lab_sweep.runs, tmp_path)


def test_runs_of_other_data_are_refused(pair, lab_sweep, tmp_path):
    with pytest.raises(EpicError, match="other folds"):
        epic_kit.compare_runs([pair[0], lab_sweep.runs[0]])
    path = shutil.copytree(pair[1], tmp_path / "other") / "scenario_4/fold_1/data.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"hashes": record["hashes"] | {min(record["hashes"]): "changed"}}))
    with pytest.raises(EpicError, match="other data"):
        epic_kit.compare_runs([pair[0], tmp_path / "other"])


def test_a_folder_stands_for_the_runs_in_it(pair):
    assert epic_kit.compare_runs(pair[0].parent).run[2:].tolist() == ["a", "b"]
    assert epic_kit.compare_runs([pair[1], pair[0].parent]).run[2:].tolist() == ["b", "a"]
    with pytest.raises(EpicError, match="by its folder"):
        epic_kit.compare_runs([pair[0], 3])


def test_models_of_one_name_are_told_apart(pair):
    run = epic_kit.open_run(pair[0])
    runs = [replace(run, learners=choose_learners(Ridge(alpha), run.settings)) for alpha in (2, 30)]
    assert differences(runs) == [{"model": "Ridge: Ridge(alpha=2)"}, {"model": "Ridge: Ridge(alpha=30)"}]


def test_names_stay_text_in_every_format(pair, tmp_path):
    name = "=A1 & 50%_{x} | *y* <b> [z](u)"
    runs = [pair[0], shutil.copytree(pair[1], tmp_path / name)]
    for ending in ("json", "csv", "md", "tex"):
        epic_kit.compare_runs(runs, out=tmp_path / f"table.{ending}")
    written = {path.suffix: path.read_text() for path in tmp_path.glob("table.*")}
    assert json.loads(written[".json"])["rows"][-1]["run"] == name
    last = list(csv.DictReader(written[".csv"].splitlines()))[-1]
    assert last["run"] == f"'{name}" and float(last["difference"])
    page = MarkdownIt().enable("table").render(written[".md"])
    assert ">=A1 &amp; 50%_{x} | *y* &lt;b&gt; [z](u)</td>" in page and "<em>" not in page and "<a " not in page
    assert r"=A1 \& 50\%\_\{x\} \textbar{} {*}y{*} \textless{}b\textgreater{} {[}z](u) & " in written[".tex"]
    assert all(rule in written[".tex"] for rule in (r"\toprule", r"\midrule", r"\bottomrule"))


def test_no_cell_breaks_out_of_its_table():
    assert tables.as_csv(["@a"], [["\t=b"], ["c;-d"], [-1.5]]) == "'@a\n' =b\nc;'-d\n-1.5\n"
    latex = tables.as_latex(["a"], [["\\input{b}\n^--"], ["-0.5"]], ["c\n\\d"])
    assert r"\textbackslash{}input\{b\} \textasciicircum{}-{}- \\" in latex
    assert "$-$0.5" in latex and "% c \\d\n" in latex


def test_a_narrow_window_breaks_no_number(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "44"}.items():
        monkeypatch.setenv(name, value)
    print_table("", ["Run", "95% interval", "CCC within trials"], [["Physiology alone", "0.752 to 0.939", "0.061"]])
    assert "Physiology alone  0.752 to 0.939" in capsys.readouterr().out


def test_out_keeps_what_it_did_not_write(pair, tmp_path):
    (out := tmp_path / "table.csv").write_text("mine")
    with pytest.raises(EpicError, match="--force"):
        epic_kit.compare_runs(pair, out=out)
    with pytest.raises(EpicError, match="is an input"):
        epic_kit.compare_runs(pair, out=pair[0] / "run.json", force=True)
    with pytest.raises(EpicError, match=r"\.tex"):
        epic_kit.compare_runs(pair, out=tmp_path / "table.xlsx")
    assert out.read_text() == "mine"
    epic_kit.compare_runs(pair, out=out, force=True)
    assert out.read_text().startswith("run,rmse,difference")


def test_a_run_of_format_1_is_compared_and_reported_without_torch(tmp_path):
    code = (
        "import sys, epic_kit as e; print(*e.compare_runs(sys.argv[1]).run); e.report('page.html', sys.argv[1]); "
        "print('torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, FORMAT_1], cwd=tmp_path, text=True)
    assert printed.split() == ["constant", "anchor", "format_1", "False"]
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "did not record its sensors" in page and "has no control" in page and "beats a control" not in page
