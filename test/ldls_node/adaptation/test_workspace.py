import pytest

from ldls_node.adaptation.workspace import open_workspace
from ugvseg.errors import UgvsegError


def write_checkpoint_and_interrupt(directory, run_fingerprint):
    with pytest.raises(KeyboardInterrupt), open_workspace(directory, run_fingerprint) as workspace:  # noqa: PT012
        workspace.checkpoint_path.touch()
        (workspace.staging_directory / "stale").touch()
        raise KeyboardInterrupt


def test_checkpoint_of_another_run_is_not_resumed_and_its_staged_files_are_not_published(tmp_path, caplog):
    write_checkpoint_and_interrupt(tmp_path, "first")
    with open_workspace(tmp_path, "second") as workspace:
        assert not workspace.checkpoint_path.exists()
        (workspace.staging_directory / "card.yaml").touch()
    assert "Starting from step 0" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["card.yaml"]


def test_second_writer_is_rejected(tmp_path):
    with (
        open_workspace(tmp_path, "run"),
        pytest.raises(UgvsegError, match="another process is writing"),
        open_workspace(tmp_path, "run"),
    ):
        pass
