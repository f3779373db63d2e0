"""The manual's examples run, its links lead somewhere, and it names every setting."""

import re
import shutil
from pathlib import Path

import pytest
import speed_page
import torch
from commands import mgscale

from mgscale import api
from mgscale.settings import Record

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_python_examples_run(finished_run, collection, tmp_path, monkeypatch):
    shutil.copytree(collection.parent, tmp_path / "data")
    shutil.copytree(finished_run, tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(ROOT / "docs" / "python.md", "python"):
        exec(block, names)
    assert names["best"].kind == "mass_malignant"
    assert names["loss"] < 1
    assert names["metrics"]["tile"]["lesion"]["auc"]["value"] > 0.6
    assert list((tmp_path / "own-run" / "tensorboard" / "train").glob("events.*"))

    image, encoder = "data/synthetic-000-L-CC.dcm", names["encoder"]
    torch.nn.init.zeros_(encoder[0].weight)
    (again,) = api.predict("own-run", image, "again", encoder=encoder)
    assert again.findings == names["results"][0].findings
    assert "encoder of your own" in mgscale("predict", "own-run", image, "--out", "none").err
    with pytest.raises(api.InputError, match="weights have changed"):
        api.ingest("data", "own-run/store", encoder=encoder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_commands_have_their_options(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for command, rest in re.findall(r"^mgscale (\w+)([^#\n]*)", "".join(blocks(page, "sh")), re.MULTILINE):
        usage = mgscale(command, "--help")
        assert usage.status == 0
        assert all(option in usage.out for option in re.findall(r"--[\w-]+", rest)), rest


def test_the_speed_page_shows_the_saved_results():
    page = speed_page.PAGE.read_text()
    assert speed_page.rewritten(page) == page


def test_the_settings_page_has_a_valid_example_and_every_setting(tmp_path):
    page = ROOT / "docs" / "settings.md"
    (tmp_path / "example.toml").write_text(blocks(page, "toml")[0])
    assert api.load_settings(tmp_path / "example.toml") != api.Settings()
    for section, values in api.Settings():
        for name in [f"{section}.{key}" for key, _ in values] if isinstance(values, Record) else [section]:
            assert f"`{name}`" in page.read_text()
