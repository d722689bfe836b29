"""Reading and validating YAML files, and writing files and directories atomically."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import platformdirs
from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ugvseg.errors import UgvsegError

MAX_YAML_BYTES = 4 << 20
MAX_YAML_VALUES = 1_000_000
MAX_REPORTED_ERRORS = 5


class Record(BaseModel):
    """The base of everything stored as YAML or JSON. It is immutable, and rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


RecordT = TypeVar("RecordT", bound=BaseModel)


def validate_record(record_type: type[RecordT], values: object, source: object) -> RecordT:
    """Build a `record_type` from plain values, or raise a one-line error that names `source` and the invalid values."""
    try:
        return record_type.model_validate(values)
    except ValidationError as error:
        details = error.errors()
        # pydantic also reports a list whose entries are all invalid as too short, which is misleading.
        parents = {detail["loc"][:depth] for detail in details for depth in range(len(detail["loc"]))}
        relevant = [detail for detail in details if detail["type"] != "too_short" or detail["loc"] not in parents]
        messages = map(_format_validation_error, relevant[:MAX_REPORTED_ERRORS])
        raise UgvsegError(f"{source}: {'; '.join(messages)}") from error


def _format_validation_error(detail: Mapping[str, Any]) -> str:
    message: str = detail["msg"].removeprefix("Value error, ")
    message = message.replace("a valid tuple", "a list, such as [a] or [a, b]")
    if isinstance(detail["input"], str | int | float | None):
        message += f" (got {detail['input']!r:.60})"
    location = ".".join(str(part) for part in detail["loc"])
    return f"{location}: {message}" if location else message


def read_yaml(record_type: type[RecordT], path: Path) -> RecordT:
    """Read a YAML 1.2 file as a `record_type`: `no` is a string, `1e3` is a number, and duplicate keys are errors."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise UgvsegError(f"{path} is larger than the limit of {MAX_YAML_BYTES >> 20} MB for YAML; check the path")
        values = YAML(typ="safe", pure=True).load(path.read_bytes())
    except OSError as error:
        raise UgvsegError(f"cannot read {path}: {error.strerror}") from error
    except (YAMLError, RecursionError, ValueError) as error:
        raise UgvsegError(f"{path} is not valid YAML: {_format_yaml_error(error)}") from error
    if values is None:
        raise UgvsegError(f"{path} is empty")
    _check_expanded_size(values, path)
    return validate_record(record_type, values, path)


def _format_yaml_error(error: Exception) -> str:
    """Quote the failing line and the previous one with `repr`, which makes a tab or a no-break space visible."""
    if not isinstance(error, MarkedYAMLError) or not error.problem_mark:
        return " ".join(str(error).split())
    mark = error.problem_mark
    message = f"line {mark.line + 1}: {error.problem}"
    all_lines = (mark.buffer or "").rstrip("\0").splitlines()
    start_index = max(0, mark.line - 1)
    lines = all_lines[start_index : mark.line + 1]
    return f"{message}, near {lines!r:.200}" if lines else message


def _check_expanded_size(values: Any, path: Path) -> None:
    """Nested or recursive YAML aliases can expand a small file without bound."""
    pending = [values]
    for _ in range(MAX_YAML_VALUES):
        if not pending:
            return
        value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
    raise UgvsegError(f"{path} expands to more than {MAX_YAML_VALUES:,} values")


def write_yaml(record: BaseModel, path: Path) -> None:
    """Write `record` atomically, with the keys in the order of its fields."""
    yaml = YAML(typ="safe", pure=True)
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 120
    with write_atomically(path) as temporary_path:
        yaml.dump(record.model_dump(mode="json", exclude_none=True), temporary_path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. On success, flush that file to disk and rename it to `path`."""
    if path.is_dir():
        raise UgvsegError(f"{path} is a directory; specify a file name")
    create_directory(path.parent)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """Yield a nonexistent temporary path. On success, rename the file or directory created there to `path`."""
    require_unused_path(path)
    path = path.resolve()  # Preserves a symbolic link to an empty directory.
    create_directory(path.parent)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        require_unused_path(path)
        temporary_path.rename(path)


def require_unused_path(path: Path) -> None:
    """Raise unless `path` is nonexistent or an empty directory."""
    if not os.path.lexists(path):
        return
    is_empty_directory = path.is_dir() and not any(path.iterdir())
    if not is_empty_directory:
        raise UgvsegError(f"{path} already exists; specify a new path, or delete it first")


def create_directory(path: Path) -> None:
    """Create an output directory if it does not exist, and check that it is writable."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise UgvsegError(f"{path} or one of its parents is not a directory; specify another path") from error
    except OSError as error:
        raise UgvsegError(f"cannot create the directory {path}: {error.strerror}; specify another path") from error
    if not os.access(path, os.W_OK):
        raise UgvsegError(f"the directory {path} is read-only; specify another path")


def expand_user_path(path: Path | str) -> Path:
    """Expand `~` in a path from a file or a parameter, which no shell has processed."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path.expanduser raises on a name such as ~data.


def get_cache_directory() -> Path:
    """Return the directory for derived files, which are rebuilt if deleted. It follows XDG_CACHE_HOME."""
    return platformdirs.user_cache_path("ugvseg", ensure_exists=True)
