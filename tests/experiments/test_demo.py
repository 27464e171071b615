import json

import pytest

from hdcn.errors import EngineError, OutputExistsError
from helpers import TINY, get_cli_error


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.setattr("hdcn.experiments.demo.DEMO", TINY)
    return ["demo", "--engine=torch", "--out", tmp_path]


@pytest.mark.parametrize("name", ["bench.json", "before-after.png"])
def test_demo_keeps_a_foreign_file(demo, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert get_cli_error(OutputExistsError, *demo).value == tmp_path / name
    assert not (tmp_path / "run").exists()


def test_demo_fails_without_a_gain_and_replaces_its_own_outputs(demo, tmp_path):
    for _ in range(2):
        assert get_cli_error(EngineError, *demo).parameter == "gain"
    assert {row["set"] for row in json.loads((tmp_path / "bench.json").read_text())} == {"samples"}
