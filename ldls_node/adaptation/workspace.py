"""The output directory of an adaptation, which contains the unfinished run's state until the model is complete.

.adaptation/lock                       held with flock by the only writer
.adaptation/FINGERPRINT.safetensors    the camera network's checkpoint
.adaptation/scratch/                   cleared by every run
"""

import fcntl
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ugvseg.errors import UgvsegError
from ugvseg.files import create_directory, require_unused_path
from ugvseg.networks.model import CARD_FILE

logger = logging.getLogger(__name__)

STATE_DIRECTORY = ".adaptation"


@dataclass(frozen=True)
class Workspace:
    checkpoint_path: Path
    scratch_directory: Path

    @property
    def staging_directory(self) -> Path:
        """Its files are moved to the output directory when the run succeeds."""
        return self.scratch_directory / "staged"


def check_output_directory(directory: Path) -> None:
    """Raise unless `directory` is nonexistent, empty, or that of an unfinished adaptation."""
    if (directory / CARD_FILE).exists():
        raise UgvsegError(f"{directory} already contains a model; choose another directory, or delete this one")
    if not (directory / STATE_DIRECTORY).is_dir():
        require_unused_path(directory)


@contextmanager
def open_workspace(output_directory: Path, run_fingerprint: str) -> Iterator[Workspace]:
    """On success, publish the staged files and delete the state. On an exception, keep the checkpoint."""
    check_output_directory(output_directory)
    state_directory = output_directory / STATE_DIRECTORY
    create_directory(state_directory)
    with (state_directory / "lock").open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UgvsegError(f"another process is writing to {output_directory}; wait until it exits") from error
        check_output_directory(output_directory)  # Another process may have finished before the lock was acquired.
        workspace = Workspace(state_directory / f"{run_fingerprint}.safetensors", state_directory / "scratch")
        if workspace.checkpoint_path.exists():
            logger.info("Resuming the interrupted adaptation in %s", output_directory)
        elif any(state_directory.glob("[!.]*.safetensors")):
            logger.warning("Starting from step 0: the checkpoint in %s is for other logs or options", output_directory)
        shutil.rmtree(workspace.scratch_directory, ignore_errors=True)
        create_directory(workspace.staging_directory)
        yield workspace
        _publish_files(workspace.staging_directory, output_directory)
        shutil.rmtree(state_directory)


def _publish_files(staging_directory: Path, output_directory: Path) -> None:
    """The card is moved last, so `output_directory` is never an incomplete model."""
    for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == CARD_FILE):
        path.replace(output_directory / path.name)
