"""What holds for every learner, built in or a user's own."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

import epic_kit
from epic_kit import EpicError
from epic_kit.models import neural, plain
from epic_kit.models.transformer.step import Stepper

FILE, TASK = Path(__file__).with_name("own_models.py"), "scenario_4/fold_0"
BUILT_IN = ["transformer", "ridge", "trees", "boosting", "lstm"]
OWN = ["pipeline", "lightgbm", "forest", "search", "lambdas", "stack", "joint", "LeastSquares", "Shrunk"]
OWN += ["Convolution", "Recurrent", "Projected"]
PLAIN = ["pipeline", "forest", "joint"]  # made of scikit-learn's estimators alone


@pytest.fixture(scope="module")
def train(simulated, quick):
    def run(folder, model, fold=0, **settings):
        return epic_kit.train(simulated / "data", folder, model=model, scenario=4, fold=fold, settings=quick | settings)

    return run


@pytest.fixture(scope="module")
def recording(simulated):
    return pd.read_csv(min((simulated / "data" / TASK / "test/physiology").iterdir()))


@pytest.mark.parametrize("name", BUILT_IN + OWN)
def test_a_learner_trains_resumes_submits_reports_and_predicts(
    name, train, simulated, assert_same, tmp_path, monkeypatch, caplog
):
    model, folder = name if name in BUILT_IN else f"{FILE}:{name}", tmp_path / "run"
    settings = {"steps": 40, "batch": 16, "learning_rate": 0.01}
    train(folder, model, **settings)
    run = epic_kit.open_run(folder)
    alone = epic_kit.score(run.predictions("physiology"), simulated / "labels", 4, 0)
    assert alone.rmse < 0.9 * alone.constant_rmse

    with monkeypatch.context() as patch:  # stop at the second file that follows the two records
        patch.setattr(neural, "CHECKPOINT_S", 0)
        flushes = iter(range(3))
        patch.setattr(os, "fsync", lambda _: next(flushes, None) is not None or sys.exit())
        with pytest.raises(SystemExit):
            train(tmp_path / "stopped", model, **settings)
    train(tmp_path / "stopped", model, **settings)
    assert ("Resuming" in caplog.text) == (run.learners[0].kind != "regressor")
    assert_same(tmp_path / "stopped", folder)

    submitted = epic_kit.score(epic_kit.submit(folder, tmp_path).path, simulated / "labels", 4, 0)
    assert epic_kit.report(tmp_path / "report.html", folder, simulated / "labels").score.rmse == pytest.approx(
        submitted.rmse, abs=1e-3
    )

    # Given one subject's files, scaled as in training, the stored members say what the trained ones said.
    subject = run.outcome(TASK).test.subjects[0]
    files = sorted((simulated / "data" / TASK).glob(f"*/physiology/sub_{subject}_*"))
    if name not in BUILT_IN + PLAIN:
        with pytest.raises(EpicError, match="Give the model again"):
            epic_kit.predict(files, folder)
    frames = epic_kit.predict(files, folder, model=None if name in BUILT_IN + PLAIN else model).frames
    for (_, video), stored in run.predictions("physiology").query("subject == @subject").groupby(["task", "stimulus"]):
        anew = frames[simulated / "data" / TASK / f"test/physiology/sub_{subject}_vid_{video}.csv"].set_index("time")
        assert np.abs(anew.arousal[stored.time].to_numpy() - stored.arousal).mean() < 0.05
    assert np.ptp([frame.arousal.mean() for frame in frames.values()]) > 0.2
    assert "not quite the one" not in caplog.text


def test_workers_give_the_predictions_of_one_process(train, assert_same, recording, tmp_path, monkeypatch):
    objects = runpy.run_path(str(FILE), run_name="a_notebook")  # which no other process can import
    models = ["transformer", "boosting", f"{FILE}:Recurrent"]
    models += [objects[name] for name in ("lambdas", "lightgbm", "forest", "Shrunk", "Convolution")]
    train(tmp_path / "one", models, fold=None)
    monkeypatch.setenv("EPIC_WORKERS", "2")
    monkeypatch.setattr(Stepper, "step", None)  # nothing is trained in this process
    train(tmp_path / "two", models, fold=None)
    assert_same(tmp_path / "two", tmp_path / "one")
    (tmp_path / "two" / TASK / "outcome.safetensors").unlink()
    (tmp_path / "two/scenario_4/fold_1/outcome.safetensors").unlink()
    train(tmp_path / "two", models, fold=None)
    assert_same(tmp_path / "two", tmp_path / "one")
    one, two = (epic_kit.open_run(tmp_path / name).predict(recording, model=models) for name in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


SCRIPT = """
import sys
import epic_kit
import torch
from sklearn.linear_model import Ridge

class Doubled(Ridge):
    def predict(self, features):
        return 2 * super().predict(features)

class Net(torch.nn.Linear):
    def forward(self, windows):
        assert not self.training or torch.get_num_threads() == 1
        return super().forward(windows.mean(1))

if __name__ == "__main__":
    settings = {"steps": 3, "members": 2, "examples": 64}
    for folder, fold in (("alone", 0), ("pooled", None)):
        epic_kit.train(sys.argv[1], folder, model=[Doubled(), Net], scenario=4, fold=fold, settings=settings)
    predicting = set()
    torch.nn.modules.module.register_module_forward_hook(lambda *_: predicting.add(torch.get_num_threads()))
    epic_kit.predict(sys.argv[2], "pooled", model=[Doubled(), Net])
    print(*predicting, torch.get_num_threads())
"""


def test_a_scripts_own_classes_run_on_one_thread_and_can_be_named_later(
    simulated, assert_same, recording, tmp_path, caplog
):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    threads = {"EPIC_WORKERS": "2", "OMP_NUM_THREADS": "2", "MKL_DYNAMIC": "false", "MKL_NUM_THREADS": "2"}
    command = [sys.executable, script, simulated / "data", min(simulated.glob("data/**/test/physiology/*.csv"))]
    assert subprocess.check_output(command, cwd=tmp_path, env=os.environ | threads, text=True).strip() == "1 2"
    assert_same(tmp_path / "alone", tmp_path / "pooled")
    ratings = epic_kit.open_run(tmp_path / "pooled").predict(recording, model=[f"{script}:Net", f"{script}:Doubled"])
    assert ratings.arousal.std() > 0


class Giving(BaseEstimator):
    def __init__(self, give):
        self.give = give

    def fit(self, features, targets):
        return self

    def predict(self, features):
        return self.give(features)


class Net(nn.Linear):
    def forward(self, windows):
        return super().forward(windows.mean(1))


class Rooted(Net):
    def forward(self, windows):
        return (-1 - super().forward(windows) ** 2).sqrt()


class Noted(Net):
    def get_extra_state(self):
        return {"version": 2}


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Giving(lambda x: np.full(len(x), np.nan)), "Giving predicts nan"),
        (Giving(lambda x: x[:, :3]), r"must predict the shape \[\d+\] from \[\d+, \d+\], not \[\d+, 3\]"),
        (Giving(lambda x: x[1:, 0]), "must predict the shape"),
        (Giving(lambda x: ["high"] * len(x)), "Giving failed: ValueError"),
        (Ridge(alpha=-1), "Ridge failed: InvalidParameterError"),
        (Giving, "Give an instance of Giving"),
        (nn.Linear, r"must turn \[2, \d+, \d+\] into \[2, 4\], not \[2, \d+, 4\]"),
        (nn.LSTM, "not a tuple"),
        (lambda inputs: Net(inputs, 4), r"made from \(\d+, 4\).*TypeError"),
        (Rooted, "Rooted gives outputs that are not finite"),
        (Noted, "_extra_state in its state is no tensor"),
        (Net(3, 4), "give the class and not an instance"),
        (42, "must be a scikit-learn regressor"),
        ("forest", "Unknown model 'forest'"),
        (["ridge", "ridge"], "named twice"),
        ([], "at least one model"),
        ("nowhere.py:Net", "does not exist"),
        (f"{FILE}:Missing", "defines no 'Missing'"),
    ],
)
def test_a_mistake_in_a_model_is_named_and_does_not_bind_the_folder(train, tmp_path, model, cause):
    with pytest.raises(EpicError, match=cause):
        train(tmp_path, model)
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".skops", ".safetensors")]


@pytest.mark.parametrize("text", ["def (", "import no_such_package", "raise SystemExit(2)"])
def test_a_file_that_cannot_be_imported_is_named(train, tmp_path, text):
    (tmp_path / "net.py").write_text(text)
    with pytest.raises(EpicError, match=r"net\.py failed as it was imported"):
        train(tmp_path / "run", f"{tmp_path}/net.py:Net")


def test_a_mended_model_takes_the_folder_and_a_changed_one_is_refused(train, tmp_path):
    def cell(width, function):
        """As typed in a notebook, where there is no source to read."""
        code = f"class Mine(Net):\n def __init__(s, i, o): Net.__init__(s, i, o, bias={width})\nfunction = {function}"
        exec(code, names := {"Net": Net, "__name__": "__notebook__"})
        return [names["Mine"], make_pipeline(FunctionTransformer(names["function"]), Ridge())]

    with pytest.raises(EpicError, match="not finite"):
        train(tmp_path, Rooted)
    for _ in range(2):
        train(tmp_path, cell(True, "lambda x: x + 1"))
    with pytest.raises(EpicError, match="the model Mine is"):
        train(tmp_path, cell(False, "lambda x: x + 1"))
    with pytest.raises(EpicError, match="the model Pipeline is"):
        train(tmp_path, cell(True, "lambda x: x + 2"))


class Locked:
    """Neither another process nor a file can take it."""

    def __getstate__(self):
        raise TypeError("it holds a connection")

    def __deepcopy__(self, memo):
        return Locked()

    def fit(self, features, targets):
        self.ridge = Ridge().fit(features, targets)

    def predict(self, features):
        return self.ridge.predict(features)


def test_a_model_that_cannot_be_stored_or_sent_still_gives_its_results(train, recording, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EPIC_WORKERS", "2")
    train(tmp_path / "run", Locked(), fold=None)
    assert "uses one core" in caplog.text and "cannot be stored" in caplog.text
    assert epic_kit.submit(tmp_path / "run", tmp_path).files == 40
    with pytest.raises(EpicError, match="cannot predict new recordings"):
        epic_kit.predict(recording, tmp_path / "run", model=Locked())


def test_a_models_name_costs_it_no_file(train, recording, tmp_path):
    def checkpoint(inputs, outputs):
        return Net(inputs, outputs)

    assert epic_kit.open_run(train(tmp_path, checkpoint)).predict(recording, model=checkpoint).arousal.notna().all()


def test_training_leaves_the_callers_random_numbers_alone(train, tmp_path):
    before = torch.get_rng_state(), np.random.get_state()
    train(tmp_path, ["transformer", f"{FILE}:Projected", f"{FILE}:Shrunk"])
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_equal(np.random.get_state(), before[1])


def test_validation_splits_are_the_same_for_every_model_preset_and_seed(simulated, quick, train, tmp_path):
    def splits(name):
        return [held.names.tolist() for held in epic_kit.open_run(tmp_path / name).outcome(TASK).held]

    train(tmp_path / "first", "ridge")
    train(tmp_path / "seed", "lstm", seed=7, members=5)
    train(tmp_path / "preset", "transformer", preset="paper-small", window=128, channels="gsr")
    train(tmp_path / "split", "ridge", split_seed=1)
    assert splits("first") == splits("seed")[:2] == splits("preset") != splits("split")


@pytest.mark.parametrize("outputs", [(), (3,)])
@pytest.mark.parametrize("regressor", [Ridge(), ExtraTreesRegressor(5, min_samples_leaf=3)], ids=["ridge", "trees"])
def test_plain_arrays_predict_what_scikit_learn_does(regressor, outputs):
    rng = np.random.default_rng(0)
    regressor.fit(rng.normal(size=(300, 7)), rng.normal(size=(300, *outputs)))
    features = rng.normal(size=(2500, 7))
    expected = regressor.predict(features).reshape(2500, -1)
    np.testing.assert_allclose(plain.outputs_from(plain.as_arrays(regressor), features), expected, atol=1e-6)


def test_a_stored_regressor_is_no_pickle_and_is_named_if_damaged(train, recording, tmp_path):
    train(tmp_path, Ridge())
    with zipfile.ZipFile(path := tmp_path / TASK / "Ridge_member_1.skops") as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".npy"}
    whole = path.read_bytes()
    for content in (whole[:-9], b"", whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]):
        path.write_bytes(content)
        for job in (lambda: train(tmp_path, Ridge()), lambda: epic_kit.predict(recording, tmp_path)):
            with pytest.raises(EpicError, match=f"{path.name} is damaged"):
                job()
    path.unlink()
    with pytest.raises(EpicError, match=f"{path.name} is missing"):
        epic_kit.predict(recording, tmp_path)
    train(tmp_path, Ridge())
    assert path.exists()


@pytest.mark.parametrize("named", ["planted.Ridge", "numpy.load", "sklearn.base.copy"])
def test_opening_a_run_never_runs_code_that_it_names(train, recording, tmp_path, monkeypatch, named):
    (tmp_path / "planted.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w')\nfrom sklearn.linear_model import Ridge"
    )
    monkeypatch.syspath_prepend(tmp_path)
    train(folder := tmp_path / "run", Ridge())
    record = json.loads((folder / "run.json").read_text())
    record["settings"]["model"] = [f"{tmp_path}/planted.py:Ridge"]
    record["learners"][0] |= {"recipe": "planted.Ridge()", "settings": record["settings"]}
    (folder / "run.json").write_text(json.dumps(record))
    member = next((folder / TASK).glob("*_member_0.skops"))
    with zipfile.ZipFile(member) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    schema = json.loads(parts["schema.json"])
    schema["content"][0] |= dict(zip(("__module__", "__class__"), named.rsplit(".", 1), strict=True))
    with zipfile.ZipFile(member, "w") as archive:
        for name, content in (parts | {"schema.json": json.dumps(schema)}).items():
            archive.writestr(name, content)

    epic_kit.submit(folder, tmp_path)
    epic_kit.blend([folder, shutil.copytree(folder, tmp_path / "copy")], tmp_path / "both")
    if named == "planted.Ridge":
        epic_kit.report(tmp_path / "report.html", folder)
    for model in (None, Ridge()):
        with pytest.raises(EpicError, match=r"no part of the model|Give the model again"):
            epic_kit.predict(recording, folder, model=model)
    assert not (tmp_path / "ran").exists()
