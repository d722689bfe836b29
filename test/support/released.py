"""The files and the `--json` keys of release 0ed8356, and access to the `ugvseg` command."""

import json
import shutil
from pathlib import Path

from typer.testing import CliRunner

from ugvseg_cli.main import app

RELEASE_DIRECTORY = Path(__file__).parent.parent / "released" / "0ed8356"
LIST_ITEMS = "[]"
"""In a key tree, the entry that holds the keys of a list's items."""


def read_expected_json(file_name):
    return json.loads((RELEASE_DIRECTORY / file_name).read_text())


def copy_release_files(destination):
    """Copy the fixtures to `destination`, so that a command cannot modify the tracked files."""
    return shutil.copytree(RELEASE_DIRECTORY, destination, symlinks=True)


def run_json_command(*arguments):
    """Run `ugvseg ARGUMENTS --json` in this process, and return its parsed standard output."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_released_keys(command, output, *, allow_empty=True):
    """Assert that `output`, the parsed JSON of a `command` such as "dial status", has every key of the release.

    Additional keys are accepted. With `allow_empty`, a null or an empty list may replace an object or a list of them.
    """
    key_tree = read_expected_json("expected_json_keys.json")[command]
    missing_keys = list(find_missing_keys(key_tree, output, "", allow_empty))
    assert not missing_keys, f"`ugvseg {command} --json` lacks the released keys {missing_keys}"


def find_missing_keys(key_tree, value, path, allow_empty):
    """Yield the path of each key of `key_tree` that `value` lacks. Every item of a list is checked."""
    if allow_empty and path and value in (None, []):
        return
    for key, subtree in key_tree.items():
        key_path = f"{path}.{key}"
        if key == LIST_ITEMS and isinstance(value, list) and value:
            # Only the last item must be populated: a project's first model has a null `retraining`.
            for item in value[:-1]:
                yield from find_missing_keys(subtree, item, key_path, allow_empty=True)
            yield from find_missing_keys(subtree, value[-1], key_path, allow_empty)
        elif isinstance(value, dict) and key in value:
            yield from find_missing_keys(subtree, value[key], key_path, allow_empty)
        else:
            yield key_path
