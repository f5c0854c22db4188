import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission import metric
from epic_kit.competition.submission.score import compare, score, score_predictions
from epic_kit.core import metrics
from epic_kit.core.errors import EpicError

LEVELS = ("files_level", "folds_level", "scenarios_level", "dimensions_level")
SHIFTS = {FoldId(1): (1, 0), FoldId(2, 0): (0.2, 0), FoldId(2, 1): (-0.6, 0)}


def leaves(tree):
    return pd.json_normalize(tree).iloc[0].to_dict()


def test_folds_and_scenarios_weigh_the_same_whatever_their_size(contest):
    result = score_predictions(contest.shifted(lambda fold_id, _: SHIFTS[fold_id]), contest.labels)
    assert result.rmse == pytest.approx((1 + (0.2 + 0.6) / 2) / 2 / 2)
    assert metric.official_mean(result.files) == result.rmse
    valence = [(row.files, row.rmse, row.std) for row in result.summary if row.dimension == "valence"]
    np.testing.assert_allclose(valence, [(14, 1, 0), (14, 0.4, 0.2)], atol=1e-12)


def test_the_constant_is_the_score_of_answering_five(contest):
    fives = {key: (time_ms, np.full_like(values, 5)) for key, (time_ms, values) in contest.labels.items()}
    result = score_predictions(fives, contest.labels)
    assert result.rmse == result.constant_rmse > 1 and result.ccc == pytest.approx(0)
    assert result.summary[0].std == pytest.approx(result.files.query("scenario == 1").rmse[::2].std(ddof=0))


def test_one_folds_deviation_is_over_its_files(contest):
    fives = contest.zip(contest.files({key: (time, 0 * own + 5) for key, (time, own) in contest.labels.items()}))
    result = score(fives, contest.folder, 2, fold=1)
    assert result.summary[0].std == pytest.approx(result.files.rmse[::2].std(ddof=0))
    assert result.summary[0].std > 0


def test_ccc():
    true = np.array([[1.0, 1, 1, 5], [3, 3, 3, 5]])
    predicted = np.array([[1.0, 3, 2, 5], [3, 1, 4, 5]])
    np.testing.assert_allclose(metrics.ccc(predicted, true), [1, -1, 2 / 3, 1])


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    seed=st.integers(0, 2**32),
    style=st.sampled_from([{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "index": True, "lineterminator": "\r\n"}]),
    top=st.sampled_from(["results/", "", "entry/results/"]),
)
def test_written_predictions_score_as_plain_pandas_would(contest, seed, style, top):
    rng = np.random.default_rng(seed)
    predictions = contest.shifted(lambda *_: rng.uniform(-1, 1, (8, 2)))
    files = {name.replace("results/", top): text for name, text in contest.files(predictions, **style).items()}
    result = score(contest.zip(files), contest.folder)
    errors = pd.DataFrame(
        (key[0].scenario, key[0].path, *np.sqrt(((predictions[key][1] - true) ** 2).mean(axis=0)))
        for key, (_, true) in contest.labels.items()
    )
    assert result.rmse == pytest.approx(errors.groupby([0, 1]).mean().groupby(level=0).mean().mean().mean(), abs=1e-12)
    assert result.rmse == pytest.approx(score_predictions(predictions, contest.labels).rmse, abs=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: None, "missing"),
        (lambda text: text.rsplit("\n", 2)[0], "7 rows"),
        (lambda text: text.rsplit(",", 1)[0] + ",nan\n", "finite"),
        (lambda text: text.rsplit(",", 1)[0] + ",1e300\n", "no finite error"),
        (lambda text: text.replace("10050", "10060"), "time is 10060"),
    ],
)
def test_there_is_no_partial_mean(contest, change, message):
    files = contest.files(contest.labels)
    name, text = files.popitem()
    path = contest.zip(files | ({name: change(text)} if change(text) else {}))
    with pytest.raises(EpicError, match=f"{name}.*{message}"):
        score(path, contest.folder)
    assert score(path, contest.folder, scenario=1).rmse == 0


def test_only_the_labelled_files_are_scored(contest):
    path = contest.zip(contest.files(contest.labels))
    next(contest.folder.rglob("*.csv")).unlink()
    assert score(path, contest.folder).file_count == 27


def test_json_is_all_that_is_printed_even_with_a_warning(contest, epic):
    path = contest.zip(contest.files(contest.shifted(lambda *_: 20)))
    done = epic("score", path, "--labels", contest.folder, "--json")
    printed = json.loads(done.stdout)
    assert printed["rmse"] == pytest.approx(20) and "off the scale" in done.stderr
    assert [len(leaves(printed[level])) for level in LEVELS] == [56, 6, 4, 2]
    assert printed["files_level"]["scenario_2"]["fold_1"]["sub_2_vid_4"]["arousal"] == pytest.approx(20)


def test_the_interval_covers_the_population_though_subjects_recur_under_shuffled_ids():
    rng = np.random.default_rng(0)
    files = {"scenario": np.repeat([1, 3], 120), "fold": np.zeros(240), "dimension": np.zeros(240)}
    covered, widths = [], []
    for _ in range(100):
        errors = np.tile(np.repeat(rng.normal(1, 0.3, 30), 4), 2) + rng.normal(0, 0.05, 240)
        subjects = np.repeat([rng.permutation(30), rng.permutation(30)], 4)
        low, high = metric.interval(files | {"subject": subjects}, errors)
        covered.append(low < 1 < high)
        widths.append(high - low)
    assert np.mean(covered) >= 0.88
    assert np.mean(widths) == pytest.approx(2 * 1.96 * 0.3 / 30**0.5, rel=0.1)
    assert metric.interval(files | {"subject": np.zeros(240)}, errors) is None


def test_comparison_is_paired(contest, epic):
    def entry(name, extra):
        shifted = contest.shifted(lambda _, trial: 0.2 + int(trial[4]) / 6 + extra(int(trial[4])))
        return contest.zip(contest.files(shifted), name)

    base, worse = entry("a.zip", lambda _: 0), entry("b.zip", lambda _: 0.01)
    mixed = entry("c.zip", lambda subject: 0.1 * (-1) ** subject)
    result = compare(base, worse, contest.folder)
    assert result.overall.differs and result.overall.difference == pytest.approx(-0.01)
    assert result.score.interval[1] > result.against.interval[0]
    assert json.loads(result.to_json())["comparison"]["differs"] is True
    assert not compare(base, base, contest.folder).overall.differs
    assert "A is better by 0.010" in epic("score", base, "--against", worse, "--labels", contest.folder).stdout
    assert "No clear difference" in epic("score", base, "--against", mixed, "--labels", contest.folder).stdout


def test_the_papers_entry_gets_the_organisers_scores(real_data):
    ours = json.loads(score(real_data / "EPiC23_VSL_Attempt_3.zip", real_data / "labels").to_json())
    theirs = json.loads((real_data / "EPiC23_VSL_Attempt_3.public_scores.json").read_text())
    assert ours["rmse"] == pytest.approx(1.431364, abs=1e-6)
    assert ours["constant_rmse"] == pytest.approx(1.338, abs=5e-4)
    for level in LEVELS:
        assert leaves(ours[level]) == pytest.approx(leaves(theirs[level]), abs=1e-6)


def as_frame(ratings):
    frames = [
        pd.DataFrame(values, columns=["valence", "arousal"]).assign(
            task=str(fold_id), subject=name.split("_")[1], stimulus=name.split("_")[3], time=time_ms
        )
        for (fold_id, name), (time_ms, values) in ratings.items()
    ]
    return pd.concat(frames).sample(frac=1, random_state=0)


def test_data_frames_score_as_files_do(contest):
    predictions = contest.shifted(lambda fold_id, _: SHIFTS[fold_id])
    path, frame, labels = contest.zip(contest.files(predictions)), as_frame(predictions), as_frame(contest.labels)
    for scored, truth in ((frame, str(contest.folder)), (frame, labels), (str(path), labels)):
        assert score(scored, truth).rmse == pytest.approx(0.35)
        assert score(scored, truth, 2, fold=1).rmse == pytest.approx(0.3)
    assert score(path, contest.folder, 2, fold=0).rmse == pytest.approx(0.1)
    bare, bare_labels = (each[each.task != "scenario_1"].drop(columns="task") for each in (frame, labels))
    assert score(bare, contest.folder, 2).rmse == score(frame, bare_labels, 2).rmse == pytest.approx(0.2)
    assert score(bare, bare_labels).rmse == pytest.approx((2 * 0.2 + 5 * 0.6) / 7 / 2)
    for message, broken in {
        "in both scenario_1 and scenario_2/fold_0": bare,
        "more than once": frame.drop(columns="task"),
        "no column stimulus": frame.drop(columns="stimulus"),
        "no prediction for": frame[frame.subject != "3"],
        "other times": frame[1:],
        "must hold numbers": frame.assign(valence="high"),
    }.items():
        with pytest.raises(EpicError, match=message):
            score(broken, contest.folder)
