"""Parses text files of numbers. It accepts any line ending, a BOM, blank lines, comments and commas."""

import codecs
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError

MAX_TEXT_BYTES = 512 << 20


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The line number and text of each line that is not blank or a comment."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UgvsegError(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MB; check the path")
        data = path.read_bytes()
    except OSError as error:
        raise UgvsegError(f"cannot read {path}: {error.strerror}") from error
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    raw_lines = data.decode(encoding, "replace").splitlines()
    lines = (line.partition("#")[0].strip() for line in raw_lines)
    return [(line_number, line) for line_number, line in enumerate(lines, start=1) if line]


def parse_numbers(text: str, valid_counts: tuple[int, ...], location: str) -> NDArray[np.float64]:
    """Parse finite numbers, whose count must be in `valid_counts`. `location` prefixes the error message."""
    try:
        numbers = np.array(text.replace(",", " ").split(), np.float64)
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) not in valid_counts or not (np.abs(numbers) < 1e19).all():
        expected = " or ".join(map(str, valid_counts))
        suggestion = "; put # before a header line" if text[:1].isalpha() else ""
        raise UgvsegError(f"{location}: expected {expected} finite numbers, found {text[:80]!r}{suggestion}")
    return numbers


def read_table(path: Path, column_counts: tuple[int, ...]) -> NDArray[np.float64]:
    """Read a 2D array. The first line may have any of `column_counts`, and all other lines must have the same."""
    rows = []
    for line_number, line in read_lines(path):
        rows.append(parse_numbers(line, column_counts, f"{path}, line {line_number}"))
        column_counts = (len(rows[0]),)
    if not rows:
        raise UgvsegError(f"{path} is empty")
    return np.array(rows)
