import shutil

import pytest
from support.models import build_conv_graph, build_mixed_operator_graph

from dial_node.project import model_store
from dial_node.project.directory import lock_project, read_project
from dial_node.project.model_records import NetworkEvaluation, RetrainingRecord
from dial_node.project.model_store import (
    get_current_model_path,
    load_current_model,
    open_training_workspace,
    promote_model,
    read_model_history,
    roll_back_model,
)
from ugvseg.errors import UgvsegError
from ugvseg.networks.model import load_model

IMPROVEMENT = NetworkEvaluation(current_iou={"road": 50}, candidate_iou={"road": 60})
RETRAINING = RetrainingRecord(disc_names=("r1d1",), camera=IMPROVEMENT, lidar=IMPROVEMENT)


@pytest.fixture
def base_model(tmp_path):
    return build_conv_graph().save_model(tmp_path / "base_model")


def promote_new_model(project_directory, base_model, name):
    with lock_project(project_directory, create=True) as project, open_training_workspace(project, name) as workspace:
        build_mixed_operator_graph().save_model(workspace.model_directory, name=name)
        return promote_model(project, workspace, base_model, RETRAINING).number


def roll_back_once(project_directory):
    record, _ = roll_back_model(project_directory)
    return record.number


def read_current_name(project_directory):
    return load_current_model(read_project(project_directory)).card.name


def test_rollback_follows_parents_and_does_not_need_the_original_base_model(tmp_path, base_model):
    directory = tmp_path / "project"
    assert [promote_new_model(directory, base_model, name) for name in ("first", "second")] == [1, 2]
    assert roll_back_once(directory) == 1
    assert promote_new_model(directory, base_model, "third") == 3
    shutil.rmtree(tmp_path / "base_model")
    directory = directory.rename(tmp_path / "moved")
    assert read_current_name(directory) == "third"
    assert [roll_back_once(directory) for _ in range(2)] == [1, 0]
    assert load_model(get_current_model_path(read_project(directory))).fingerprint == base_model.fingerprint
    with pytest.raises(UgvsegError, match="no earlier model; select one of 0, 1, 2, 3"):
        roll_back_model(directory)
    roll_back_model(directory, 2)
    assert read_model_history(read_project(directory)).current_number == 2
    assert read_current_name(directory) == "second"


def test_interrupted_promotion_does_not_change_the_current_model(tmp_path, base_model, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    directory = tmp_path / "project"
    promote_new_model(directory, base_model, "first")
    with monkeypatch.context() as patch:
        patch.setattr(model_store, "_set_current_model", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            promote_new_model(directory, base_model, "second")
    assert read_current_name(directory) == "first"
    assert promote_new_model(directory, base_model, "third") == 3


def test_missing_current_model_is_reported_and_can_be_replaced(tmp_path, base_model):
    directory = tmp_path / "project"
    promote_new_model(directory, base_model, "first")
    shutil.rmtree(directory / "models" / "001")
    with pytest.raises(UgvsegError, match="links to a missing model"):
        load_current_model(read_project(directory))
    roll_back_model(directory, 0)
    assert load_current_model(read_project(directory)).fingerprint == base_model.fingerprint


def test_project_copied_with_a_dereferenced_link_remains_usable(tmp_path, base_model):
    promote_new_model(tmp_path / "project", base_model, "first")
    copy_directory = shutil.copytree(tmp_path / "project", tmp_path / "copy")
    assert promote_new_model(copy_directory, base_model, "second") == 2
    assert roll_back_once(copy_directory) == 1
    assert read_current_name(copy_directory) == "first"


def test_failed_training_retains_only_a_checkpoint_for_the_same_inputs(tmp_path):
    def fail_training(project, input_digest, *, write_checkpoint):
        with open_training_workspace(project, input_digest) as workspace:
            workspace.model_directory.mkdir(parents=True)
            if write_checkpoint:
                workspace.checkpoint_path.touch()
            raise MemoryError

    def list_model_files():
        models_directory = tmp_path / "models"
        return sorted(str(path.relative_to(models_directory)) for path in models_directory.rglob("*"))

    with lock_project(tmp_path, create=True) as project:
        for input_digest in ("old", "new"):
            with pytest.raises(MemoryError):
                fail_training(project, input_digest, write_checkpoint=True)
        assert list_model_files() == [".training-new", ".training-new/checkpoint.safetensors"]
        with open_training_workspace(project, "new") as workspace:
            assert workspace.checkpoint_path.exists()
        assert list_model_files() == []
        with pytest.raises(MemoryError):
            fail_training(project, "new", write_checkpoint=False)
        assert list_model_files() == []
