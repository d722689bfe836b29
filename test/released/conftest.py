import pytest
from support.released import copy_release_files


@pytest.fixture
def release_copy(tmp_path, monkeypatch):
    """A writable copy of the release's files, which is also the working directory."""
    directory = copy_release_files(tmp_path / "release")
    monkeypatch.chdir(directory)
    return directory
