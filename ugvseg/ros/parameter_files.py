"""Detection of parameter files that have no section for this node. ROS ignores such files silently."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import RootModel

from ugvseg.errors import UgvsegError
from ugvseg.files import read_yaml

WILDCARD_PATTERNS = {"*": r"/\w+", "**": r"(/\w+)*"}


def describe_ignored_files(arguments: Sequence[str], node_name: str) -> list[str]:
    """Return a message for each `--params-file` in which no section matches the fully qualified `node_name`."""
    paths = [Path(value) for flag, value in pairwise(arguments) if flag == "--params-file"]
    messages = []
    for path in paths:
        try:
            document = read_yaml(RootModel[Any], path).root
        except UgvsegError:
            continue  # ROS has already parsed the file, so a stricter parser must not reject it.
        sections = list(_iterate_sections(document))
        if sections and not any(_matches_node(section, node_name) for section in sections):
            messages.append(
                f"{path} is ignored: its sections are {', '.join(sections)}, and none matches {node_name}; "
                "use the top-level key `/**:`"
            )
    return messages


def _iterate_sections(document: object, parent_name: str = "") -> Iterator[str]:
    """Yield the node name pattern of each `ros__parameters` mapping."""
    if not isinstance(document, dict):
        return
    for key, child in document.items():
        if key == "ros__parameters":
            yield parent_name
        else:
            yield from _iterate_sections(child, f"{parent_name}/{str(key).strip('/')}")


def _matches_node(section: str, node_name: str) -> bool:
    tokens = [token for token in section.split("/") if token]
    pattern = "".join(WILDCARD_PATTERNS.get(token, "/" + re.escape(token)) for token in tokens)
    return re.fullmatch(pattern, node_name) is not None
