import pytest
from support.labelling_scene import add_round, write_scene_log

from dial_node.project.directory import lock_project, read_project
from dial_node.project.score_store import ScoreCacheEntry
from ugvseg.errors import UgvsegError


@pytest.fixture
def project_directory(tmp_path):
    return add_round(tmp_path / "project", [write_scene_log(tmp_path / "log", x_positions=(0,))], scan_index=0)


def test_failed_round_leaves_no_files_and_releases_the_lock(project_directory):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"), lock_project(project_directory) as project:
        project.add_round(project.rounds[0].model_copy(update={"number": 2}), {}, raise_disk_full)
    assert [path.name for path in (project_directory / "rounds").iterdir()] == ["001"]
    with lock_project(project_directory) as project:
        assert project.next_round_number == 2


def test_locking_removes_partial_directories_but_reading_does_not(project_directory):
    names = ("rounds/.partial", "rounds/.partial-a", "export/.partial-b", "returned/r1d1/.partial-c")
    for name in names:
        (project_directory / name).mkdir(parents=True)
    read_project(project_directory)
    assert len(list(project_directory.rglob(".partial*"))) == len(names)
    with lock_project(project_directory):
        assert not list(project_directory.rglob(".partial*"))


def test_locking_creates_a_project_only_on_request(tmp_path):
    with pytest.raises(UgvsegError, match="is not a project"), lock_project(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_score_cache_treats_a_corrupt_chunk_as_missing_and_removes_only_stale_digests(project_directory):
    project = read_project(project_directory)
    entries = [ScoreCacheEntry(project, *key) for key in (("log_a", "new"), ("log_a", "old"), ("log_b", "old"))]
    for entry in entries:
        entry.write_chunk(100, {"values": [1, 2]})
    entries[0].remove_stale_entries()
    assert [entry.read_chunk(100) is not None for entry in entries] == [True, False, True]
    assert entries[0].read_chunk(100)["values"].tolist() == [1, 2]
    (project_directory / "scores" / "log_a" / "new" / "00000100.npz").write_bytes(b"PK\x03\x04")
    assert entries[0].read_chunk(100) is None
