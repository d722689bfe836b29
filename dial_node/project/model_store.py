"""A project's models. Each is published by one rename and is immutable; a symbolic link selects the current one.

models/000/                 a copy of the base model of the first retraining
models/001/                 a model directory, with `version.yaml` (`ModelV1`)
models/current              a link to one of them, for `--model` and for ldls_node
models/holdout/LOG_ID.npy   float64 (scans, 4, 4): the fixed poses that define the held-out tiles
models/.training-DIGEST/    the workspace of a running or interrupted retraining
"""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from dial_node.project.archives import write_array
from dial_node.project.directory import Project, get_numbered_directory, list_numbered_directories, lock_project
from dial_node.project.model_records import ModelRecord, RetrainingRecord
from dial_node.project.schemas import ModelV1
from dial_node.project.serialization import decode_model_record, encode_model_record
from ugvseg.errors import UgvsegError
from ugvseg.files import read_yaml, write_yaml
from ugvseg.networks.model import Model, load_model
from ugvseg.sensors.geometry import Matrix
from ugvseg.training.network_transfer import copy_camera, copy_lidar

_RECORD_FILE = "version.yaml"
_WORKSPACE_PREFIX = ".training-"


@dataclass(frozen=True)
class ModelHistory:
    records: tuple[ModelRecord, ...]
    """Oldest first. Empty until a retraining is promoted."""
    current_number: int | None


@dataclass(frozen=True)
class TrainingWorkspace:
    """The temporary files of one retraining. It is inside `models/`, so that promotion is a rename."""

    _directory: Path

    @property
    def checkpoint_path(self) -> Path:
        return self._directory / "checkpoint.safetensors"

    @property
    def model_directory(self) -> Path:
        """The staged model, which `promote_model` publishes."""
        return self.get_scratch_directory("model")

    def get_scratch_directory(self, name: str) -> Path:
        return self._directory / name

    def remove_scratch_directories(self) -> None:
        for path in list(self._directory.glob("*")):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)


def get_current_model_path(project: Project) -> Path:
    return _get_models_directory(project) / "current"


def load_current_model(project: Project) -> Model:
    """Load the promoted model, or else the model of the latest round that specified one, or else the starter."""
    link = get_current_model_path(project)
    if os.path.lexists(link):
        if not link.exists():
            raise UgvsegError(f"{link} links to a missing model; select another with `ugvseg dial rollback --to`")
        return load_model(link.resolve())
    requested_paths = [round_.request.model for round_ in project.rounds if round_.request.model]
    if not requested_paths:
        return load_model()
    if not requested_paths[-1].is_dir():
        raise UgvsegError(f"the project's model {requested_paths[-1]} is missing; restore it, or specify --model")
    return load_model(requested_paths[-1])


def read_model_history(project: Project) -> ModelHistory:
    directories = list_numbered_directories(_get_models_directory(project))
    records = tuple(_read_model_record(directory) for _, directory in directories)
    link = get_current_model_path(project)
    current_number = _read_model_record(link).number if link.exists() else None
    return ModelHistory(records, current_number)


@contextmanager
def open_training_workspace(project: Project, input_digest: str) -> Iterator[TrainingWorkspace]:
    """Yield a workspace that is empty, except for the checkpoint of an interrupted run with the same `input_digest`.

    If the block raises, only the checkpoint is retained. The caller must hold the lock.
    """
    directory = _get_models_directory(project) / f"{_WORKSPACE_PREFIX}{input_digest}"
    for other_directory in list(directory.parent.glob(f"{_WORKSPACE_PREFIX}*")):
        if other_directory != directory and other_directory.is_dir():
            shutil.rmtree(other_directory)
    workspace = TrainingWorkspace(directory)
    workspace.remove_scratch_directories()
    try:
        yield workspace
        workspace.checkpoint_path.unlink(missing_ok=True)
    finally:
        workspace.remove_scratch_directories()
        if not workspace.checkpoint_path.exists():
            shutil.rmtree(directory, ignore_errors=True)


def promote_model(
    project: Project, workspace: TrainingWorkspace, base_model: Model, retraining: RetrainingRecord
) -> ModelRecord:
    """Publish the workspace's staged model and make it current. The caller must hold the lock."""
    parent_number = read_model_history(project).current_number
    if parent_number is None:
        # Rollback needs a copy: the starter changes between releases, and the user's model directory may move.
        copy_directory = workspace.get_scratch_directory("base_model")
        copy_camera(base_model, copy_directory)
        copy_lidar(base_model, copy_directory)
        parent_number = _publish_model(project, copy_directory, copied_from=str(base_model.directory)).number
    return _publish_model(project, workspace.model_directory, parent_number=parent_number, retraining=retraining)


def roll_back_model(directory: Path, number: int | None = None) -> tuple[ModelRecord, Path]:
    """Make model `number` current, by default the current model's parent. Return its record and the link's path.

    No model is deleted, so a rollback is reversible.
    """
    with lock_project(directory) as project:
        history = read_model_history(project)
        records_by_number = {record.number: record for record in history.records}
        if not records_by_number:
            raise UgvsegError(f"{directory} has no retrained model to roll back")
        if number is None and history.current_number in records_by_number:
            number = records_by_number[history.current_number].parent_number
        if number not in records_by_number:
            problem = "no earlier model" if number is None else f"no model {number}"
            valid_numbers = ", ".join(map(str, records_by_number))
            raise UgvsegError(f"{directory} has {problem}; select one of {valid_numbers} with --to")
        load_model(_get_model_directory(project, number))  # An invalid model must not become current.
        _set_current_model(project, number)
        return records_by_number[number], get_current_model_path(project)


def read_holdout_poses(project: Project) -> dict[str, Matrix]:
    """Return the stored poses by log id."""
    poses_by_log_id = {}
    for path in sorted(_get_holdout_directory(project).glob("[!.]*.npy")):
        try:
            poses_by_log_id[path.stem] = np.asarray(np.load(path, allow_pickle=False), np.float64).reshape(-1, 4, 4)
        except (OSError, EOFError, ValueError) as error:
            raise UgvsegError(f"cannot read the held-out poses {path}: {error}; restore it from a backup") from error
    return poses_by_log_id


def write_holdout_poses(project: Project, log_id: str, poses: Matrix) -> None:
    """The caller must hold the lock."""
    write_array(poses, _get_holdout_directory(project) / f"{log_id}.npy")


def _publish_model(
    project: Project,
    staged_directory: Path,
    *,
    parent_number: int | None = None,
    copied_from: str | None = None,
    retraining: RetrainingRecord | None = None,
) -> ModelRecord:
    number = max((record.number + 1 for record in read_model_history(project).records), default=0)
    created = datetime.now(timezone.utc).replace(microsecond=0)
    record = ModelRecord(number, created, parent_number, copied_from, retraining)
    write_yaml(encode_model_record(record), staged_directory / _RECORD_FILE)
    staged_directory.rename(_get_model_directory(project, number))
    _set_current_model(project, number)
    return record


def _set_current_model(project: Project, number: int) -> None:
    link = get_current_model_path(project)
    temporary_link = link.with_name(".current")
    _free_link_path(temporary_link)
    temporary_link.symlink_to(_get_model_directory(project, number).name)
    if not link.is_symlink():
        _free_link_path(link)
    temporary_link.replace(link)


def _free_link_path(path: Path) -> None:
    """Some copy tools replace a link by a directory. It is renamed, not deleted, as the user may have modified it."""
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        path.rename(path.with_name(f"was-current-{uuid.uuid4().hex[:6]}"))


def _read_model_record(model_directory: Path) -> ModelRecord:
    return decode_model_record(read_yaml(ModelV1, model_directory / _RECORD_FILE))


def _get_models_directory(project: Project) -> Path:
    return project.directory / "models"


def _get_model_directory(project: Project, number: int) -> Path:
    return get_numbered_directory(_get_models_directory(project), number)


def _get_holdout_directory(project: Project) -> Path:
    return _get_models_directory(project) / "holdout"
