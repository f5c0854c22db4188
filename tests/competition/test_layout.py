import shutil

import pytest

from epic_kit.competition.layout import FoldId, find_folds, find_label_folds, parse_name
from epic_kit.core.errors import EpicError

ALL = ["scenario_1", "scenario_4/fold_0", "scenario_4/fold_1"]


def paths(folds):
    return [fold.id.path for fold in folds]


def test_fold_ids_parse_and_sort():
    ordered = ["scenario_1", "scenario_1/fold_0", "scenario_2/fold_2", "scenario_2/fold_10"]
    assert [fold_id.path for fold_id in sorted(map(FoldId.parse, reversed(ordered)))] == ordered
    with pytest.raises(EpicError, match="does not name a fold"):
        FoldId.parse("scenario_2/../x")


def test_names():
    assert parse_name("sub_0_vid_21.csv") == parse_name("sub_0_vid_21") == (0, 21)
    assert parse_name("sub_0_vid_21 (1).csv") is None


def test_selection(data):
    assert paths(find_folds(data)) == ALL
    assert paths(find_folds(data, 4)) == paths(find_folds(data / "scenario_4")) == ALL[1:]
    assert paths(find_folds(data, 4, 1)) == ALL[2:]
    with pytest.raises(EpicError, match=r"no scenario_4/fold_7\. It has scenario_1, scenario_4/fold_0"):
        find_folds(data, 4, 7)


@pytest.mark.parametrize("name", [".", "absent"])
def test_without_data_the_error_says_how_to_get_some(tmp_path, name):
    with pytest.raises(EpicError, match=r"epic fetch.*epic simulate"):
        find_folds(tmp_path / name)


def test_wrappers_of_any_depth_and_clutter(data):
    shutil.copytree(data / "scenario_1", data / "__MACOSX/scenario_1")
    (data / "scenario_4").rename(data / "moved")
    (data / "scenario_4").mkdir()
    (data / "moved").rename(data / "scenario_4/scenario_4")
    assert paths(find_folds(data.parent)) == ALL


def test_data_and_labels_side_by_side_are_told_apart(data):
    shutil.copytree(data, data.parent / "labels", ignore=shutil.ignore_patterns("physiology", "train"))
    assert all(fold.test.is_relative_to(data) for fold in find_folds(data.parent))
    assert all(fold.test.is_relative_to(data.parent / "labels") for fold in find_label_folds(data.parent))


def test_two_data_sets_are_ambiguous(data):
    shutil.copytree(data, data.parent / "copy")
    with pytest.raises(EpicError, match="holds scenario_1 twice"):
        find_folds(data.parent)
