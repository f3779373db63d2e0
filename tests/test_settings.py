import pytest

from mgscale.errors import InputError
from mgscale.settings import Settings, load_settings


def test_options_override_the_file_which_overrides_the_preset(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text('\ufeffpreset = "paper"\nseed = 1\n[train]\nepochs = 7\n', encoding="utf-8")
    settings = load_settings(path, preset=None, seed=2, split={"by": None, "label_fraction": 0.4})
    assert (settings.seed, settings.train.epochs, settings.train.network) == (2, 7, "mmgcn")
    assert (settings.split.by, settings.split.label_fraction) == ("patient", 0.4)
    path.write_text(settings.to_toml())
    assert load_settings(path) == settings


def test_a_stores_settings_fill_in_only_what_is_not_stated():
    settings = Settings(train={"epochs": 3}).over({"preset": "paper", "ingest": {"tile_mm": 8}})
    assert (settings.train.epochs, settings.train.network, settings.ingest.tile_mm) == (3, "mmgcn", 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nepoch = 3", "train.epoch: no such setting"),
        ("[train]\nlearning_rate = nan", "train.learning_rate"),
        ("train = 3", "train"),
        ('preset = "best"', "preset"),
        ("[train", "Cannot read the settings"),
        ('[graph]\nedges = ["similar"]', "train.batches must be"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path / "config.toml")
