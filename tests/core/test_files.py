import pytest

from epic_kit.core.errors import EpicError
from epic_kit.core.files import output


def write(path, text="time,heart_rate\n0,60\n", **options):
    with output(path, **options) as scratch:
        scratch.write_text(text)


def test_only_an_untouched_output_is_replaced_without_force(tmp_path):
    write(out := tmp_path / "new/out.csv")
    write(str(out), "second")
    assert out.read_text() == "second"
    (copy := tmp_path / "copy.csv").write_text("second")
    out.write_text("edited")
    for path, text in ((out, "edited"), (copy, "second")):
        with pytest.raises(EpicError, match="--force"):
            write(path)
        assert path.read_text() == text
        write(path, "forced", force=True)
        assert path.read_text() == "forced"


@pytest.mark.parametrize("name", ["in/raw.csv", "in/../in/raw.csv", "soft.csv", "hard.csv"])
@pytest.mark.parametrize("source", ["in/raw.csv", "in", "soft.csv"])
def test_an_input_is_never_replaced(tmp_path, name, source):
    (tmp_path / "in").mkdir()
    (raw := tmp_path / "in/raw.csv").write_text("raw")
    (tmp_path / "soft.csv").symlink_to(raw)
    (tmp_path / "hard.csv").hardlink_to(raw)
    with pytest.raises(EpicError, match="is an input"):
        write(tmp_path / name, inputs=[tmp_path / source], force=True)
    assert raw.read_text() == "raw"


def test_an_output_may_lie_in_a_folder_of_inputs_but_not_be_its_own_input(tmp_path):
    for text in ("first", "second"):
        write(out := tmp_path / "out.csv", text, inputs=[tmp_path])
    with pytest.raises(EpicError, match="is an input"):
        write(out, inputs=[out])
    assert out.read_text() == "second"


def test_a_place_that_cannot_hold_a_file_is_named(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(EpicError, match="is a folder"):
        write(tmp_path, force=True)
    with pytest.raises(EpicError, match="is not a folder"):
        write(tmp_path / "file/out.csv")
