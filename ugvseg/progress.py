"""The callback through which a long computation reports progress to its caller."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    """Wraps an iterable, and displays the progress of its iteration."""

    def __call__(self, items: Iterable[T], description: str, /) -> Iterable[T]: ...


def ignore_progress(items: Iterable[T], description: str, /) -> Iterable[T]:
    """The `Progress` that displays nothing."""
    return items
