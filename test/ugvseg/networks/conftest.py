import pytest


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """The directory of cached graphs and engines, which is empty at the start of each test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ugvseg" / "networks"
