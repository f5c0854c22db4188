"""The docs' examples run, their links lead somewhere, and their tables say what the code does.

A block that is fenced `python` or `bash` is run, and one that is fenced `py` or `sh` is not.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import epic_kit
from epic_kit.cli import app
from epic_kit.core.settings import PRESETS, resolve_settings

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "submissions/README.md"]


def text(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def scripts(page):
    """A block that imports epic_kit starts from nothing, and the others go on from the one before."""
    found = []
    for block in blocks(page, "python"):
        found.append(block if "import epic_kit\n" in block or not found else found.pop() + block)
    return found


def commands(page, language):
    lines = (line for block in blocks(page, language) for line in block.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("epic ")]


def write_wristband_exports(folder):
    """The folders that the page on studies describes."""
    rng, first, rows = np.random.default_rng(0), pd.Timestamp("2024-03-05 09:14:00"), []
    for subject, place in [*((f"P0{n}", "films/e4") for n in range(1, 6)), ("P31", "new")]:
        (export := folder / "unpacked" / subject).mkdir(parents=True)
        for name, level in (("EDA", 2), ("TEMP", 32)):
            values = level + rng.normal(0, 0.005, 800).cumsum()
            np.savetxt(export / f"{name}.csv", [first.timestamp(), 4, *values], "%.6f")
        shutil.make_archive(folder / place / subject, "zip", export)
        for film, start_s, ratings in (("forest", 2, (7, 2)), ("chase", 100, (3, 8))) if place != "new" else ():
            span = first + pd.to_timedelta([start_s, start_s + 90], "s")
            rows.append((subject, film, *span, *(ratings + rng.integers(-1, 2, 2))))
    columns = ["participant", "film", "start", "end", "valence", "arousal"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "films/ratings.csv", index=False)


@pytest.mark.parametrize(
    "script", [pytest.param(each, id=f"{page.name}-{n}") for page in PAGES for n, each in enumerate(scripts(page))]
)
def test_examples_run_as_a_script(script, tmp_path):
    (tmp_path / "example.py").write_text(script, encoding="utf-8")
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_pipeline_and_a_module_each_get_a_scored_zip_in_under_15_lines():
    pipeline, module, *_ = blocks(ROOT / "docs/own-model.md", "python")
    for block, model in ((pipeline, "make_pipeline("), (module, "(nn.")):
        assert len(block.splitlines()) < 15
        assert all(step in block for step in ("import epic_kit\n", model, ".simulate(", ".submit(", ".score("))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "bash")], ids=lambda page: page.name)
def test_commands_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "study.md":
        write_wristband_exports(tmp_path)
    for arguments in commands(page, "bash"):
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == 0, (arguments, done.output)
    if page.name == "study.md":
        drafted = tomllib.loads((tmp_path / "films/study.toml").read_text(encoding="utf-8"))
        assert {key: value for key, value in drafted.items() if value} == tomllib.loads(blocks(page, "toml")[0])


def test_commands_that_are_not_run_have_the_right_options():
    group = typer.main.get_command(app)
    for name, *arguments in (each for page in PAGES for each in commands(page, "sh")):
        group.commands[name].make_context(name, arguments)
    assert [name for name in group.commands if f"`epic {name}`" not in text("commands.md")] == []


def test_links_lead_to_files_and_headings():
    def headings(page):
        found = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in found]

    links = [
        (page.parent / target if target else page, heading)
        for page in PAGES
        for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [(file, at) for file, at in links if not file.exists() or (at and at not in headings(file))] == []


def test_every_setting_is_documented_with_each_presets_value():
    def shown(value):
        if isinstance(value, tuple):
            return ", ".join(map(shown, value)) or "all"
        return f"{value:g}" if isinstance(value, float) else str(value).lower()

    presets = [resolve_settings(name) for name in PRESETS]
    rows = [[f"`{key}`", *(shown(getattr(each, key)) for each in presets)] for key in epic_kit.Settings.model_fields]
    assert [line for row in rows if (line := f"| {' | '.join(row)} |") not in text("commands.md")] == []


def test_every_public_name_is_documented():
    assert [name for name in epic_kit.__all__ if not re.search(rf"[`.]{name}\b", text("python.md"))] == []
