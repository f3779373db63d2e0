"""Commands in processes of their own, to be disturbed, and the undisturbed run that they must end as."""

import pytest
from disturbing import Command

from mgscale.datasets.synthetic import write_collection


@pytest.fixture(scope="session")
def small_job(weights, tmp_path_factory):
    """The arguments of a run, but for --out."""
    folder = tmp_path_factory.mktemp("job")
    write_collection(folder / "manifest.csv", patients=15, spacing_mm=0.5)
    (folder / "short.toml").write_text("[train]\nepochs = 4\nsteps_per_epoch = 32\n")
    return ["run", folder / "manifest.csv", "--preset", "fast", "--config", folder / "short.toml"]


@pytest.fixture(scope="session")
def undisturbed(small_job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed") / "run"
    with Command(*small_job, "--out", folder) as command:
        assert command.finish() == 0, command.err
    return folder
