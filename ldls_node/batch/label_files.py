"""Writing a log's labels to a directory."""

import json
import logging
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ldls_node.result import Segmentation
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import create_directory, write_atomically
from ugvseg.frame import Frame
from ugvseg.logs import LabelledBag, Log
from ugvseg.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)
OUTPUT_NAMES = ("labels", "sources", "classes.json", "bag")
MANIFEST_NAME = ".segmented"
"""Lists the signatures of the files that a run wrote, and that a later run may therefore replace."""


@dataclass
class LabelCounts:
    frame_count: int = 0
    point_count: int = 0
    labelled_count: int = 0
    source_counts: Counter[int] = field(default_factory=Counter)
    """Points by `Source` value. Empty without surround labels."""

    def add_frame(self, result: Segmentation) -> None:
        self.frame_count += 1
        self.point_count += len(result.labels)
        self.labelled_count += int(np.count_nonzero(result.labels))
        if result.source is not None:
            self.source_counts.update(dict(enumerate(np.bincount(result.source).tolist())))


def write_labels(
    log: Log,
    label_frame: Callable[[Frame], Segmentation],
    classes: ClassTable,
    output_directory: Path,
    write_bag: bool = False,
    progress: Progress = ignore_progress,
) -> LabelCounts:
    """Write `labels/FRAME.label`, `classes.json` and, with `write_bag`, a bag of labelled clouds.

    Surround labels add `sources/FRAME.source`, with one byte per point. The outputs replace those of an earlier run
    only after all frames are written. Files that no run wrote, or that were modified since, are never replaced.
    """
    create_directory(output_directory)
    _require_unmodified_outputs(output_directory)
    if log.path.resolve().is_relative_to((output_directory / "bag").resolve()):
        raise UgvsegError(f"{output_directory} contains the input log; choose another --out")
    if (output_directory / "velodyne").is_dir():
        message = "%s is a sequence: `evaluate` and `model train` will read these labels as its ground truth"
        logger.warning(message, output_directory)
    with TemporaryDirectory(prefix=".partial-", dir=output_directory) as temporary_directory:
        counts = _write_outputs(log, label_frame, classes, Path(temporary_directory), write_bag, progress)
        _require_unmodified_outputs(output_directory)  # A user may have corrected a label file during a long run.
        _replace_outputs(Path(temporary_directory), output_directory)
    return counts


def _write_outputs(
    log: Log,
    label_frame: Callable[[Frame], Segmentation],
    classes: ClassTable,
    directory: Path,
    write_bag: bool,
    progress: Progress,
) -> LabelCounts:
    (directory / "labels").mkdir()
    (directory / "classes.json").write_text(json.dumps(dict(enumerate(classes.names)), indent=1) + "\n")
    counts = LabelCounts()
    with ExitStack() as stack:
        bag = stack.enter_context(LabelledBag(directory / "bag", classes.names)) if write_bag else None
        inputs = log.read_frames_and_clouds() if write_bag else ((frame, None) for frame in log.frames())
        for frame, cloud in progress(inputs, "Segmenting"):
            result = label_frame(frame)
            result.labels.astype("<u4", copy=False).tofile(directory / "labels" / f"{frame.name}.label")
            if result.source is not None:
                (directory / "sources").mkdir(exist_ok=True)
                result.source.tofile(directory / "sources" / f"{frame.name}.source")
            if bag:
                bag.write_cloud(cloud, result.labels, result.confidence, result.source)
            counts.add_frame(result)
    return counts


def _replace_outputs(source_directory: Path, output_directory: Path) -> None:
    # The manifest lists the old and the new files, so that it remains valid if the replacement is interrupted.
    signatures = [*_read_signatures(output_directory).values(), *_read_signatures(source_directory).values()]
    with write_atomically(output_directory / MANIFEST_NAME) as manifest_path:
        manifest_path.write_text(json.dumps(signatures))
    for name in OUTPUT_NAMES:
        if (output_directory / name).is_dir():
            shutil.rmtree(output_directory / name)
        if (source_directory / name).exists():
            (source_directory / name).replace(output_directory / name)


def _require_unmodified_outputs(output_directory: Path) -> None:
    try:
        manifest = set(json.loads((output_directory / MANIFEST_NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        manifest = set()
    for path, signature in _read_signatures(output_directory).items():
        if signature not in manifest:
            raise UgvsegError(
                f"{path} was modified, or not written by `ugvseg segment`, and will not be replaced; "
                "choose another --out"
            )


def _read_signatures(directory: Path) -> dict[Path, str]:
    """Return the relative path, size and modification time of each output file and symbolic link.

    Testing for a newer modification time would not suffice, because moving or extracting a file preserves it.
    """
    signatures = {}
    for name in OUTPUT_NAMES:
        for path in (directory / name, *(directory / name).rglob("*")):
            if path.is_symlink() or path.is_file():
                status = path.lstat()
                signatures[path] = f"{path.relative_to(directory)} {status.st_size} {status.st_mtime_ns}"
    return signatures
