import pytest

from image_helpers import enter_empty_directory


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    enter_empty_directory(tmp_path, monkeypatch)
