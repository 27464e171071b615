import pytest

from helpers import TINY, make_recipe_options, run_cli_successfully


@pytest.fixture(scope="session")
def ablation(shards, validation, tmp_path_factory):
    """The directory of an ablation of the paper's claims, with two seeds."""
    directory = tmp_path_factory.mktemp("ablation")
    paths = ["--data", shards.directory, "--validation", validation, "--sets", validation, "--out", directory]
    run_cli_successfully("ablation", *make_recipe_options(TINY), "--engine=torch", *paths)
    return directory
