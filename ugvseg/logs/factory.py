"""Detects the format of a log and opens it."""

from pathlib import Path

from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg.logs.bags import BagLog
from ugvseg.logs.kitti import KittiLog
from ugvseg.logs.kitti_layouts import read_odometry_layout, read_raw_layout
from ugvseg.logs.log import Log
from ugvseg.logs.storage.files import is_bag_directory

MAX_SEARCH_DEPTH = 2
DEFAULT_OPTIONS = LogOptions()


def open_log(path: Path | str, options: LogOptions = DEFAULT_OPTIONS) -> Log:
    """Open a bag or a KITTI directory. `path` may also be one or two levels above the only log that it contains."""
    path = Path(path)
    if not path.exists():
        raise UgvsegError(f"there is no log at {path}")
    if path.is_file():
        return BagLog(path.parent if path.name == "metadata.yaml" else path, options)
    if not path.is_dir():
        raise UgvsegError(f"{path} is neither a file nor a directory; a log cannot be read from a pipe")
    directories = [path]
    for _ in range(MAX_SEARCH_DEPTH + 1):
        log_directories = [directory for directory in directories if _is_log_directory(directory)]
        if len(log_directories) > 1:
            raise UgvsegError(f"{path} contains {len(log_directories)} logs; specify one, such as {log_directories[0]}")
        if log_directories:
            return _open_directory(log_directories[0], options)
        directories = sorted(child for parent in directories for child in parent.glob("[!.]*") if child.is_dir())
    child_names = sorted(child.name for child in path.iterdir())
    contents = ", ".join(child_names[:8]) or "nothing"
    raise UgvsegError(f"{path} is not a bag, a KITTI raw drive or a KITTI sequence; it contains {contents}")


def _is_log_directory(path: Path) -> bool:
    return (path / "velodyne").is_dir() or (path / "velodyne_points").is_dir() or is_bag_directory(path)


def _open_directory(path: Path, options: LogOptions) -> Log:
    if (path / "velodyne").is_dir():
        return KittiLog(path, options, read_odometry_layout(path))
    if (path / "velodyne_points").is_dir():
        return KittiLog(path, options, read_raw_layout(path))
    return BagLog(path, options)
