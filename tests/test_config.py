import pytest

from epic_kit import EpicError
from epic_kit.core.settings import resolve_settings


def test_overrides_lie_over_the_file_and_the_file_over_the_preset(tmp_path):
    (path := tmp_path / "settings.toml").write_text('preset = "paper"\nsteps = 7\nbatch = 3\n', encoding="utf-8-sig")
    settings = resolve_settings(None, path, {"batch": "5", "channels": "GSR, ecg", "normalise": "false"})
    assert (settings.width, settings.steps, settings.batch) == (1024, 7, 5)
    assert (settings.channels, settings.normalise) == (("ecg", "gsr"), False)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(EpicError, match=r"none\.toml: cannot be read"):
        resolve_settings(None, tmp_path / "none.toml")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"stpes": 1}, "Unknown setting stpes"),
        ({"steps": "many"}, "steps: .*integer"),
        ({"steps": 0}, "steps: .*greater"),
        ({"learning_rate": "nan"}, "learning_rate: .*finite"),
        ({"heads": 5}, "multiple of heads"),
        ({"channels": "eeg"}, "unknown sensor eeg"),
        ({"preset": "huge"}, "Unknown preset"),
    ],
)
def test_a_bad_setting_is_named(overrides, cause):
    with pytest.raises(EpicError, match=cause):
        resolve_settings(overrides=overrides)
