"""Listing the storage files of a bag, and detecting the format of each."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ugvseg.errors import UgvsegError
from ugvseg.files import read_yaml
from ugvseg.logs.storage import mcap_file, ros1_file, sqlite_file
from ugvseg.logs.storage.blocks import PARSE_ERRORS, TARGET_BLOCK_BYTES, FileIndex, read_range, zstd

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_COMPRESSION_RATIO = 2_000
_FILE_NAME = re.compile(r"(?P<bag>[^.].*?)(_(?P<split>\d{1,9}))?\.(?P<format>mcap|db3|bag)(\.zstd|\.active)?")
_ROS1_DATE = re.compile(r"\d{4}(-\d\d){5}$")
"""`rosbag record --split` includes each file's own start time in its name."""
_INDEX_FUNCTIONS = {
    mcap_file.MAGIC: mcap_file.index_mcap_file,
    ros1_file.MAGIC: ros1_file.index_ros1_file,
    sqlite_file.MAGIC: sqlite_file.index_sqlite_file,
}


class _BagInformation(BaseModel):
    relative_file_paths: list[str]


class _Metadata(BaseModel):
    """Only the file list is read. The other keys can disagree with the files, and a power failure loses them."""

    rosbag2_bagfile_information: _BagInformation


def is_bag_directory(path: Path) -> bool:
    has_metadata = (path / "metadata.yaml").is_file()
    return has_metadata or any(_FILE_NAME.fullmatch(child.name) for child in path.glob("*"))


def list_storage_files(path: Path, warnings: list[str]) -> list[Path]:
    """Return the storage files of a bag in recording order, and append any inconsistency to `warnings`."""
    if not path.is_dir():
        return [path]
    # In reverse order an uncompressed file follows its compressed copy, and so replaces it in the dictionary.
    name_matches = (_FILE_NAME.fullmatch(child.name) for child in sorted(path.iterdir(), reverse=True))
    existing = {match[0].removesuffix(".zstd"): match for match in name_matches if match}
    try:
        listed_paths = read_yaml(_Metadata, path / "metadata.yaml").rosbag2_bagfile_information.relative_file_paths
    except UgvsegError:
        listed_paths = []
        if any(match["format"] != "bag" for match in existing.values()):
            warnings.append("metadata.yaml is missing or unreadable; the recording may have been interrupted")
    listed_names = [Path(name).name.removesuffix(".zstd") for name in listed_paths]
    selected = [existing[name] for name in dict.fromkeys(listed_names) if name in existing]
    if selected:
        missing_names = [name for name in listed_names if name not in existing]
        warnings.extend(f"{name} is listed in metadata.yaml but missing" for name in missing_names[:5])
    else:
        selected = _sort_splits(path, list(existing.values()))
    return [path / match[0] for match in selected]


def _sort_splits(directory: Path, name_matches: list[re.Match[str]]) -> list[re.Match[str]]:
    """Order the files of a bag without metadata by their split number, and check that they form one bag."""
    if not name_matches:
        raise UgvsegError(f"{directory} has a metadata.yaml but no .mcap or .db3 file")
    splits = sorted(name_matches, key=lambda match: int(match["split"] or 0))
    bags = {(_ROS1_DATE.sub("", match["bag"]), match["format"]) for match in splits}
    split_numbers = {int(match["split"] or 0) for match in splits}
    if len(bags) > 1 or len(split_numbers) < len(splits):
        raise UgvsegError(f"{directory} contains several bags; specify one, such as {directory / splits[0][0]}")
    return splits


def is_compressed(path: Path) -> bool:
    return read_range(path, 0, len(ZSTD_MAGIC)) == ZSTD_MAGIC


def decompress_file(path: Path, output_path: Path) -> None:
    """Decompress a zstd file. If it is truncated or corrupt, write the part that can be decoded."""
    free_bytes = shutil.disk_usage(output_path.parent).free
    max_bytes = min(free_bytes * 0.9, MAX_COMPRESSION_RATIO * path.stat().st_size + (1 << 26))
    with zstd.open(path) as source, output_path.open("wb") as output, suppress(EOFError, zstd.ZstdError):
        while data := source.read1(TARGET_BLOCK_BYTES):
            if output.tell() > max_bytes:
                raise UgvsegError(
                    f"{path} decompresses to more than {max_bytes / 1e9:.1f} GB in {output_path.parent.parent}; "
                    "decompress it with `zstd -d`, or set TMPDIR to a larger disk"
                )
            output.write(data)


def index_file(path: Path) -> FileIndex:
    """The format is detected from the magic bytes, because file extensions are often wrong."""
    first_bytes = read_range(path, 0, 16)
    for magic, index_function in _INDEX_FUNCTIONS.items():
        if first_bytes.startswith(magic):
            try:
                return index_function(path)
            except PARSE_ERRORS as error:
                raise UgvsegError(f"{path.name} is damaged, or is not a bag: {error}") from error
    reason = f"starts with {first_bytes!r}" if first_bytes else "is empty"
    raise UgvsegError(f"{path.name} is not an MCAP, SQLite or ROS 1 bag: it {reason}")
